"""The public Python API: one request at a time, as an iterator over token ids."""

import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import torch

from kogd_engine.backends.contract import never
from kogd_engine.core import CoreRequest, FinishReason, HealingState, Ids, Progress
from kogd_engine.native_core import NativeCore
from kogd_engine.scheduler import sequence
from kogd_engine.scheduler.scheduler import Scheduler


class Engine:
    """A model kept warm on one device. Make one with `Engine.load`, and use it from one thread at a time."""

    def __init__(self, core: NativeCore) -> None:
        info, self._core = core.info, core
        self.folder, self.device, self.dtype, self.quantization = (
            info.folder,
            info.device,
            info.dtype,
            info.quantization,
        )
        self.backend, self.backend_reason = info.backend, info.backend_reason
        self.context_tokens, self.vocabulary_size = info.context_tokens, info.vocabulary_size
        self._latest: Callable[[], Generation | None] = lambda: None

    @classmethod
    def load(
        cls,
        model: str | Path,
        device: str = "cpu",
        dtype: str = "float32",
        *,
        backend: str = "auto",
        quantize: str | None = None,
        kv_memory_bytes: int | None = None,
        stall_timeout_s: float = 10.0,
        progress: Progress | None = None,
    ) -> Self:
        """Loads a Hugging Face id or a folder. `progress` gets (stage, done, total), perhaps from another thread.

        `quantize` names the weight format to which a 16-bit model's layers are converted as they load.
        """
        options: dict[str, Any] = {"dtype": str(dtype).removeprefix("torch."), "quantize": quantize, "backend": backend}
        options |= {"kv_memory_bytes": kv_memory_bytes, "stall_timeout_s": stall_timeout_s, "progress": progress}
        return cls(NativeCore.load(model, str(device), **options))

    def logits(self, ids: Ids) -> torch.Tensor:
        """float32 `[len(ids), vocabulary]`, from plain PyTorch whatever the back end. The KV cache is not touched."""
        return self._core.logits(ids)

    def generate(
        self,
        ids: Ids,
        max_tokens: int = 256,
        *,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
        stop_ids: Iterable[int] = (),
        healing: Sequence[HealingState] = (),
        id_limit: int | None = None,
        user: str = "",
        cancelled: Callable[[], bool] | None = None,
        draft: bool = False,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
        presence_penalty: float = 0.0,
        frequency_penalty: float = 0.0,
    ) -> "Generation":
        """Yields the ids that follow `ids`, greedily by default. It closes the previous generation.

        A stop id ends the output and is not yielded; the context limit ends it too. Ids from `id_limit` up are never
        chosen. Each `user` has a prefix cache of their own. `cancelled` is polled between prefill chunks and tokens.
        `draft` turns on speculative decoding, which is faster where the output repeats earlier text.
        """
        sampling = (temperature, top_k, top_p, seed)
        penalties = (repetition_penalty, presence_penalty, frequency_penalty)
        seq = self._core.new_sequence(
            CoreRequest(ids, max_tokens, *sampling, stop_ids, healing, id_limit, user, draft, min_p, *penalties)
        )
        if (latest := self._latest()) is not None:
            latest.close()
        generation = Generation(self._core.scheduler, seq, cancelled or never)
        self._latest = weakref.ref(generation)
        return generation


class Generation:
    """An iterator of token ids, made by `Engine.generate`. Work begins at the first `next`; `close` cancels it."""

    def __init__(self, scheduler: Scheduler, seq: sequence.Sequence, cancelled: Callable[[], bool]) -> None:
        # The generator holds no reference to this object, so dropping this object closes the generator at once.
        self._seq = seq
        self._tokens = _tokens(scheduler, seq, cancelled)

    @property
    def cached_tokens(self) -> int:
        """How much of the prompt came from the cache."""
        return self._seq.cached_tokens

    @property
    def finish_reason(self) -> FinishReason:
        """Why the iterator ended."""
        return self._seq.finish_reason

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        return next(self._tokens)

    def close(self) -> None:
        self._tokens.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _tokens(scheduler: Scheduler, seq: sequence.Sequence, cancelled: Callable[[], bool]) -> Generator[int, None, None]:
    scheduler.add(seq)
    is_whole = False
    try:
        scheduler.admit()
        if cancelled():
            return
        while not seq.has_ended:
            step = scheduler.step()
            if seq.error is not None:
                raise seq.error
            for token in step.tokens.get(seq, ()):
                yield token
                if cancelled():
                    return
            if not step.rows and cancelled():
                return
        is_whole = True
    finally:
        scheduler.abort(seq)
        while not scheduler.is_idle:
            scheduler.step()
        if not is_whole:  # The sequence may have finished before the caller read all of its tokens.
            seq.finish_reason = "cancelled"

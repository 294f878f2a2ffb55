"""The engine's public face."""

import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from kogd_comm.collectives import Group
from kogd_engine.backends.contract import Backend, never
from kogd_engine.backends.selection import BackendRequest, start_backend
from kogd_engine.backends.torch.backend import plain_logits
from kogd_engine.decoding.healing import HealingState, healing_table
from kogd_engine.decoding.proposer import NgramProposer
from kogd_engine.decoding.sampling import Sampler, SamplingParams
from kogd_engine.distributed.broadcast import Leader
from kogd_engine.errors import EngineError
from kogd_engine.generation import Generation
from kogd_engine.kv_cache.prefix_cache import PrefixCache, TokenIds
from kogd_engine.loading.loader import LoadRequest, load_model
from kogd_engine.models.model import LoadedModel
from kogd_engine.progress import Progress, no_progress
from kogd_engine.scheduler.scheduler import Scheduler
from kogd_engine.scheduler.sequence import Sequence as Run
from kogd_engine.validation import Ids, checked_count, checked_ids


@dataclass(frozen=True)
class _Logits:
    ids: TokenIds

    def __call__(self, model: LoadedModel, backend: Backend) -> torch.Tensor:
        return plain_logits(model, self.ids)


class Engine:
    """A model kept warm on one device. Make one with `Engine.load`, and use it from one thread at a time."""

    def __init__(self, folder: Path, model: LoadedModel, request: BackendRequest, progress: Progress) -> None:
        self.folder = folder
        self.device = str(model.device)
        self.dtype = str(model.dtype).removeprefix("torch.")
        self.quantization = "fp8" if model.config.is_fp8 else None
        self.context_tokens = model.context_tokens
        self.vocabulary_size = model.config.vocabulary_size
        backend, self.backend, self.backend_reason = start_backend(model, request, progress)
        self._leader = Leader(model, backend, request.stall_timeout_s)
        self._model, self._cache = model, PrefixCache(self._leader.model)
        self._backend = self._leader.backend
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

        `quantize="fp8"` converts a 16-bit model's layers as they load.
        """
        progress = progress or no_progress
        dtype = str(dtype).removeprefix("torch.")
        request = LoadRequest(model, dtype, BackendRequest(backend, stall_timeout_s), quantize, kv_memory_bytes)
        return cls(*load_model(request, str(device), Group(), progress), request.backend, progress)

    def logits(self, ids: Ids) -> torch.Tensor:
        """float32 `[len(ids), vocabulary]`, from plain PyTorch whatever the back end. The cache is not touched."""
        return self._leader.run(_Logits(self._checked_prompt(ids, self.context_tokens)))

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
    ) -> Generation:
        """Yields the ids that follow `ids`, greedily by default. It closes the previous generation.

        A stop id ends the output and is not yielded; the context limit ends it too. Ids from `id_limit` up are never
        chosen. Each `user` has a prefix cache of their own. `cancelled` is asked between prefill chunks and tokens.
        `draft` checks several tokens in a pass where the output repeats earlier text, and changes none of them.
        """
        run = self._prepare(
            ids,
            max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            stop_ids=stop_ids,
            healing=healing,
            id_limit=id_limit,
            user=user,
            draft=draft,
        )
        if (latest := self._latest()) is not None:
            latest.close()
        generation = Generation(self._batch, run, cancelled or never)
        self._latest = weakref.ref(generation)
        return generation

    def _start(self, ids: Ids, max_tokens: int = 256, **options: Any) -> Run:
        """Adds a request to `_batch`, for the caller to step. The options are `_prepare`'s."""
        run = self._prepare(ids, max_tokens, **options)
        self._batch.add(run)
        return run

    def _prepare(
        self,
        ids: Ids,
        max_tokens: int,
        *,
        stop_ids: Iterable[int] = (),
        healing: Sequence[HealingState] = (),
        id_limit: int | None = None,
        user: str = "",
        draft: bool = False,
        is_urgent: bool = False,
        resume_points: Iterable[int] = (),
        forced_ids: Sequence[int] = (),
        **sampling: Any,
    ) -> Run:
        """Checks everything first, so that a bad request never reaches the batch.

        Prompts are likely to come back to the first n ids, for each n of `resume_points`. `forced_ids` are for the
        benchmarks' replays: they replace the sampled ids.
        """
        prompt = self._checked_prompt(ids, self.context_tokens - 1)
        max_tokens = min(checked_count(max_tokens, 0, "max_tokens"), self.context_tokens - len(prompt))
        id_limit = self.vocabulary_size if id_limit is None else checked_count(id_limit, 1, "id_limit")
        id_limit = min(id_limit, self.vocabulary_size)
        stop_ids = list(stop_ids) if isinstance(stop_ids, Iterable) else stop_ids
        sampler = Sampler(
            SamplingParams(**sampling),
            id_limit,
            frozenset(checked_ids(stop_ids, self.vocabulary_size, "Stop ids").tolist()),
            forced_ids=checked_ids(forced_ids, self.vocabulary_size, "Forced ids").tolist(),
        )
        if healing:
            sampler.healing, sampler.healing_state = healing_table(healing, self.vocabulary_size, id_limit), 0
        if not isinstance(user, Hashable):
            raise EngineError(f"The user must be a name, not {user!r}.")
        points = [checked_count(point, 0, "A resume point") for point in resume_points]
        proposer = None
        if draft and max_tokens > 1:
            proposer = NgramProposer.for_prompt(prompt, self._model.config, self._model.device.type)
        return Run(prompt, max_tokens, sampler, proposer, user=user, is_urgent=is_urgent, resume_points=points)

    @property
    def _backend(self) -> Backend:
        return self._batch.backend

    @_backend.setter
    def _backend(self, backend: Backend) -> None:
        self._batch = Scheduler(self._model, backend, self._cache)

    def _checked_prompt(self, ids: Ids, max_tokens: int) -> TokenIds:
        prompt = checked_ids(ids, self.vocabulary_size, "Token ids")
        if not len(prompt):
            raise EngineError("The prompt is empty. Give at least one token.")
        if (excess := len(prompt) - max_tokens) > 0:
            fits_the_model = self.context_tokens + excess <= self._model.config.context_tokens
            raise EngineError(
                f"The prompt has {len(prompt)} tokens, and the limit is {max_tokens}. "
                f"Shorten it{', or raise --kv-memory' if fits_the_model else ''}."
            )
        return prompt

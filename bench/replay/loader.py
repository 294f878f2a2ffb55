"""Runs in the worker in place of `Engine.load`: random weights, forced tokens, and a record of each generation."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self, cast

import torch

from kogd_engine import Engine, HealingState
from random_model import random_engine
from replay.mailbox import Mailbox, Record


def load(model: str, *, progress: object, stall_timeout_s: float, **options: Any) -> Engine:
    engine = random_engine(Path(model), **options)
    return cast(Engine, _ReplayEngine(engine))


class _ReplayEngine:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def generate(self, ids: Sequence[int], **options: Any) -> "_RecordedGeneration":
        return _RecordedGeneration(self._engine, ids, options)


class _RecordedGeneration:
    """While tokens flow it only notes the time. The rest waits until the editor has its answer."""

    def __init__(self, engine: Engine, ids: Sequence[int], options: dict[str, Any]) -> None:
        self._started_at_s = time.perf_counter()
        self._engine, self._mailbox = engine, Mailbox(engine.folder)
        self._prompt_tokens, self._healing = len(ids), options.get("healing", ())
        self._output_ids: list[int] = []
        self._token_times_s: list[float] = []
        engine._forced_ids = self._mailbox.forced_ids()
        self._generation = engine.generate(ids, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generation, name)

    def __iter__(self) -> Iterator[int]:
        for token in self._generation:
            self._token_times_s.append(time.perf_counter())
            self._output_ids.append(token)
            yield token

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._generation.close()
        device = self._engine.device
        on_gpu = device.startswith("cuda")
        record = Record(
            prompt_tokens=self._prompt_tokens,
            cached_tokens=self._generation.cached_tokens,
            output_ids=self._output_ids,
            obeyed_healing=obeys_healing(self._output_ids, self._healing),
            started_at_s=self._started_at_s,
            token_times_s=self._token_times_s,
            card=torch.cuda.get_device_name(device) if on_gpu else device,
            gpu_memory_bytes=_gpu_memory_bytes(self._engine) if on_gpu else {},
        )
        self._mailbox.post_record(record)


def obeys_healing(ids: Sequence[int], states: Sequence[HealingState]) -> bool:
    """Whether a real model could have begun with these ids."""
    if not states:
        return True
    state = states[0]
    for token in ids:
        if token in state.finishing_ids:
            return True
        if token not in state.steps:
            break
        state = states[state.steps[token]]
    return False


def _gpu_memory_bytes(engine: Engine) -> dict[str, int]:
    storages = [tensor.untyped_storage() for _, tensor in engine._model.weights.named() if tensor is not None]
    free_bytes, total_bytes = torch.cuda.mem_get_info(engine.device)
    return {
        "weights": sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values()),  # some are tied
        "kv_cache": engine._model.kv.nbytes,
        "peak_reserved_by_torch": torch.cuda.max_memory_reserved(engine.device),
        "used_on_card": total_bytes - free_bytes,
    }

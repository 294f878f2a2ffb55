"""Replaces `NativeCore.load` in the worker: the real scheduler and KV cache, over a back end that only sleeps."""

import dataclasses
import json
import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bench.harness.core_wrapper import CoreWrapper
from bench.harness.random_model import random_core
from bench.harness.replay.mailbox import write_atomically
from kogd_engine.backends.contract import Pass, Passes, Row, never
from kogd_engine.core import CoreRequest, EngineCore, RequestState, StepOutput
from kogd_engine.native_core import NativeCore, scheduler_for
from kogd_kernels.layout import MAX_ROWS

_PLAIN_TOKEN = 1000
_ROW_COST = 0.05  # what each further sequence adds to a forward pass, as a share of a pass at batch 1


class _PacedBackend:
    """Generates a constant token at a set pace, without speculative decoding."""

    chunk_tokens, max_rows = 2048, MAX_ROWS

    def __init__(self, token_s: float, prompt_token_s: float) -> None:
        self._token_s, self._prompt_token_s = token_s, prompt_token_s

    def advance(self, rows: Sequence[Row], max_tokens: int, should_end: Callable[[], bool] = never) -> Passes:
        due_s = time.perf_counter() + sum(len(row.ids) for row in rows) * self._prompt_token_s
        _sleep_until(due_s)
        for _ in range(max_tokens):
            due_s += self._token_s * (1 + _ROW_COST * (len(rows) - 1))
            _sleep_until(due_s)
            for row in rows:
                row.accept([_PLAIN_TOKEN])
            yield Pass([[_PLAIN_TOKEN] for _ in rows], len(rows))
            if should_end():
                return


class _RecordingCore(CoreWrapper):
    """On SIGUSR1, writes record.json: each request's seconds in the engine, by its seed, and the KV page counts."""

    def __init__(self, core: NativeCore) -> None:
        super().__init__(core)
        self._seconds = defaultdict[int, float](float)
        self._started: dict[RequestState, tuple[int, float]] = {}
        self._is_asked = self._is_stepping = False
        signal.signal(signal.SIGUSR1, lambda *_: self._answer(is_asked=True))

    def add_request(self, request: CoreRequest) -> RequestState:
        started_at_s = time.perf_counter()
        state = self._core.add_request(request)
        self._started[state] = request.seed, started_at_s
        return state

    def step(self) -> StepOutput:
        self._is_stepping = True
        step = self._core.step()
        for state in step.ended:
            seed, started_at_s = self._started.pop(state)
            self._seconds[seed] += time.perf_counter() - started_at_s
        self._is_stepping = False
        self._answer(is_asked=self._is_asked)
        return step

    def _answer(self, *, is_asked: bool) -> None:
        """Writes only when idle, because a request's pages are freed one step after it ends."""
        self._is_asked = is_asked and (self._is_stepping or not self._core.is_idle)
        if is_asked and not self._is_asked:
            self._write()

    def _write(self) -> None:
        cache = self._core.cache
        cached = [node for tree in cache.trees.values() for node in tree.nodes if not node.leases]
        held_pages = self._core.model.page_count - len(cache.free_pages) - len(cached)
        record = {"seconds": self._seconds, "cached_pages": len(cached), "held_pages": held_pages}
        write_atomically(self.info.folder / "record.json", record)
        self._seconds.clear()


def load(model: str, *, progress: object, stall_timeout_s: float, **options: Any) -> EngineCore:
    core = random_core(Path(model), **options)
    core.model.kv.zero_()  # or its first use would look like a leak
    core.scheduler = scheduler_for(
        core.model, _PacedBackend(*json.loads(os.environ["BENCH_SECONDS_PER_TOKEN"])), core.cache
    )
    core.info = dataclasses.replace(core.info, max_rows=core.scheduler.max_rows)
    return _RecordingCore(core)


def _sleep_until(due_s: float) -> None:
    if (left_s := due_s - time.perf_counter()) > 0:
        time.sleep(left_s)

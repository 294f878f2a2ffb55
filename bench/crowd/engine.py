"""Runs in the worker for `Engine.load`: the real loop and prefix cache, over a back end that only takes time."""

import json
import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kogd_engine import Engine
from kogd_engine.backends.contract import Pass, Passes, Row, never
from kogd_engine.kv_cache.prefix_cache import TokenIds
from kogd_engine.scheduler.scheduler import StepOutput
from kogd_engine.scheduler.sequence import Sequence as Run
from kogd_kernels.layout import MAX_ROWS
from random_model import random_engine

_PLAIN_TOKEN = 1000
_ROW_COST = 0.05  # of each further row, as a share of a pass with one


class _PacedBackend:
    """It checks no drafts."""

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


class _Recorder:
    """On SIGUSR1, hands over each request's seconds in the engine, by its seed, and where the KV pages are."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._start, self._step = engine, engine._start, engine._batch.step
        self._seconds = defaultdict[int, float](float)
        self._started: dict[Run, tuple[int, float]] = {}
        self._is_asked = self._is_stepping = False
        signal.signal(signal.SIGUSR1, lambda *_: self._answer(is_asked=True))

    def start(self, ids: TokenIds, **options: Any) -> Run:
        started_at_s = time.perf_counter()
        run = self._start(ids, **options)
        self._started[run] = options["seed"], started_at_s
        return run

    def step(self) -> StepOutput:
        self._is_stepping = True
        step = self._step()
        for run in step.ended:
            seed, started_at_s = self._started.pop(run)
            self._seconds[seed] += time.perf_counter() - started_at_s
        self._is_stepping = False
        self._answer(is_asked=self._is_asked)
        return step

    def _answer(self, *, is_asked: bool) -> None:
        """The last request's pages come back a step after its end."""
        self._is_asked = is_asked and (self._is_stepping or not self._engine._batch.is_idle)
        if is_asked and not self._is_asked:
            self._write()

    def _write(self) -> None:
        cache = self._engine._cache
        cached = [node for tree in cache._trees.values() for node in tree.nodes if not node.leases]
        held_pages = self._engine._model.page_count - len(cache._free) - len(cached)
        draft = self._engine.folder / "record.part"
        draft.write_text(json.dumps({"seconds": self._seconds, "cached_pages": len(cached), "held_pages": held_pages}))
        draft.replace(draft.with_suffix(".json"))
        self._seconds.clear()


def load(model: str, *, progress: object, stall_timeout_s: float, **options: Any) -> Engine:
    engine = random_engine(Path(model), **options)
    engine._model.kv.zero_()  # or its first use would look like a leak
    engine._backend = _PacedBackend(*json.loads(os.environ["CROWD_PACE"]))
    recorder = _Recorder(engine)
    engine._start = recorder.start  # type: ignore[method-assign,assignment]
    engine._batch.step = recorder.step  # type: ignore[method-assign]
    return engine


def _sleep_until(due_s: float) -> None:
    if (left_s := due_s - time.perf_counter()) > 0:
        time.sleep(left_s)

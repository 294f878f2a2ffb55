"""Runs in the worker for `Engine.load`: the real loop and prefix cache, over a back end that only takes time."""

import json
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kogd_engine import Engine
from kogd_engine._backends import Passes, Row
from random_model import random_engine

_PLAIN_TOKEN = 1000


class _PacedBackend:
    chunk_tokens = 2048

    def __init__(self, token_s: float, prompt_token_s: float) -> None:
        self._token_s, self._prompt_token_s = token_s, prompt_token_s

    def advance(self, rows: Sequence[Row], passes: int) -> Passes:
        (row,) = rows
        due_s = time.perf_counter() + len(row.ids) * self._prompt_token_s
        _sleep_until(due_s)
        for number in range(1, passes + 1):
            _sleep_until(due_s + number * self._token_s)
            row.choice.accept(_PLAIN_TOKEN)
            yield [_PLAIN_TOKEN]


class _Recorder:
    """On SIGUSR1, hands over the engine's seconds for each request, by its seed, and where the KV pages are."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._generate = engine, engine.generate
        self._seconds = defaultdict[int, float](float)
        signal.signal(signal.SIGUSR1, lambda *_: self._write())

    @contextmanager
    def generate(self, ids: Sequence[int], **options: Any) -> Iterator[object]:
        started_at_s = time.perf_counter()
        with self._generate(ids, **options) as generation:
            yield generation
        self._seconds[options["seed"]] += time.perf_counter() - started_at_s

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
    engine.generate = _Recorder(engine).generate  # type: ignore[method-assign,assignment]
    return engine


def _sleep_until(due_s: float) -> None:
    if (left_s := due_s - time.perf_counter()) > 0:
        time.sleep(left_s)

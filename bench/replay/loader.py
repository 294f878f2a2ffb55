"""Runs in the worker in place of `Engine.load`: random weights, forced tokens, and a record of each generation."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kogd_engine import Engine, EngineError, HealingState
from kogd_engine.kv_cache.prefix_cache import TokenIds
from kogd_engine.scheduler.scheduler import StepOutput
from kogd_engine.scheduler.sequence import Sequence as Run
from random_model import random_engine
from replay.mailbox import Forced, Mailbox, Record


def load(model: str, *, progress: object, stall_timeout_s: float, **options: Any) -> Engine:
    engine = random_engine(Path(model), **options)
    replay = _Replay(engine)
    engine._start = replay.start  # type: ignore[method-assign,assignment]
    engine._batch.step = replay.step  # type: ignore[method-assign]
    return engine


@dataclass
class _User:
    mailbox: Mailbox
    answers: deque[Forced] = field(default_factory=deque)
    interrupted: dict[bytes, Forced] = field(default_factory=dict)  # what is left, by the ids that would resume it


@dataclass
class _Request:
    user: _User
    prompt: TokenIds
    forced: Forced
    healing: Sequence[HealingState]
    started_at_s: float
    output_ids: list[int] = field(default_factory=list)
    token_times_s: list[float] = field(default_factory=list)
    drafts: int = 0


class _Replay:
    """While tokens flow it only notes the time. The rest waits until the engine is idle."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._start, self._step = engine, engine._start, engine._batch.step
        self._users: dict[str, _User] = {}
        self._running: dict[Run, _Request] = {}
        self._ended: list[tuple[Run, _Request]] = []

    def start(self, ids: TokenIds, *, user: str, draft: bool, **options: Any) -> Run:
        started_at_s = time.perf_counter()
        if user not in self._users:
            self._users[user] = _User(Mailbox(self._engine.folder, user))
        forced = _next_answer(self._users[user], ids)
        run = self._start(ids, user=user, draft=draft and forced.draft, forced_ids=forced.ids, **options)
        self._running[run] = _Request(self._users[user], ids, forced, options["healing"], started_at_s)
        return run

    def step(self) -> StepOutput:
        step, now_s = self._step(), time.perf_counter()
        for run, tokens in step.tokens.items():
            request = self._running[run]
            request.output_ids += tokens
            request.token_times_s += [now_s] * len(tokens)
            request.drafts += step.drafts
        for run in step.ended:
            self._ended.append((run, request := self._running.pop(run)))
            if run.finish_reason == "cancelled":
                resuming = request.prompt.tobytes() + np.array(request.output_ids, dtype=np.int32).tobytes()
                rest = request.forced.ids[len(request.output_ids) :]
                request.user.interrupted[resuming] = Forced(rest, request.forced.draft)
        if self._engine._batch.is_idle:
            self._post_records()
        return step

    def _post_records(self) -> None:
        device = self._engine.device
        on_gpu = device.startswith("cuda")
        card = torch.cuda.get_device_name(device) if on_gpu else device
        gpu_memory_bytes = _gpu_memory_bytes(self._engine) if on_gpu else {}
        for run, request in self._ended:
            record = Record(
                prompt_tokens=len(request.prompt),
                cached_tokens=run.cached_tokens,
                output_ids=request.output_ids,
                obeyed_healing=obeys_healing(request.output_ids, request.healing),
                started_at_s=request.started_at_s,
                token_times_s=request.token_times_s,
                card=card,
                gpu_memory_bytes=gpu_memory_bytes,
                drafts=request.drafts,
                is_recurrent=self._engine._model.config.delta is not None,
            )
            request.user.mailbox.post_record(record)
        self._ended.clear()


def _next_answer(user: _User, ids: TokenIds) -> Forced:
    """A request that has yielded goes on with its own."""
    if (answers := user.mailbox.take_answers()) is not None:
        user.answers, user.interrupted = deque(answers), {}
    if user.interrupted and (rest := user.interrupted.pop(ids.tobytes(), None)) is not None:
        return rest
    if not user.answers:
        raise EngineError("The replay has no answer for this request. Post one for each.")
    return user.answers.popleft()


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
        "recurrent_states": engine._model.states.nbytes + engine._model.convolution_states.nbytes,
        "peak_reserved_by_torch": torch.cuda.max_memory_reserved(engine.device),
        "used_on_card": total_bytes - free_bytes,
    }

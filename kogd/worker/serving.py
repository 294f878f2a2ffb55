"""The worker's loop: load once, then take orders between the engine's steps."""

import gc
import logging
from collections.abc import Sequence

import msgspec
import numpy as np
import numpy.typing as npt

from kogd.worker.link import DaemonLink
from kogd.worker.loading import load_engine
from kogd_comm.wire.worker_messages import (
    Generate,
    HealingRow,
    Interrupt,
    Load,
    Order,
    Output,
    Refused,
    SetUrgency,
    Stepped,
    UseVocabulary,
)
from kogd_engine import DeviceFaultError, Engine, EngineError, HealingState, MemoryTakenError
from kogd_engine.diagnostics.inspection import config_of
from kogd_engine.scheduler.sequence import Sequence as Run


def serve(link: DaemonLink, load: Load) -> None:
    """Returns only when this process is of no more use."""
    try:
        engine, loaded = load_engine(load, link.send)
    except EngineError as error:
        link.send(_refusal(error, fatal=True))
        return
    if keys := config_of(engine).unrecognised_keys:
        logging.getLogger("kogd").warning("ignoring these keys of the model's config.json: %s", ", ".join(keys))
    is_recurrent = config_of(engine).delta is not None
    link.send(msgspec.structs.replace(loaded, max_rows=engine._batch.max_rows, is_recurrent=is_recurrent))
    gc.collect()
    gc.freeze()  # a full collection over torch's objects would stall a suggestion for tens of milliseconds

    vocabulary = link.receive()
    assert isinstance(vocabulary, UseVocabulary)
    requests = _RequestTable(engine, vocabulary, link)
    try:
        while True:
            while engine._batch.is_idle or link.has_order():
                requests.obey(link.receive())
            requests.step()
    except DeviceFaultError as error:
        link.send(_refusal(error, fatal=True))


def healing_states(table: Sequence[HealingRow], sorted_ids: npt.NDArray[np.int32]) -> list[HealingState]:
    return [HealingState(sorted_ids[slice(*row.finishing)], row.steps) for row in table]


class _RequestTable:
    """The engine's runs, under the daemon's numbers. Only a `DeviceFaultError` gets out."""

    def __init__(self, engine: Engine, vocabulary: UseVocabulary, link: DaemonLink) -> None:
        self._engine, self._link, self._id_limit = engine, link, vocabulary.id_limit
        self._sorted_ids = np.frombuffer(vocabulary.sorted_ids, dtype=np.int32)
        self._runs: dict[int, Run] = {}

    def obey(self, order: Order) -> None:
        if isinstance(order, Generate):
            try:
                self._runs[order.number] = self._start(order)
            except EngineError as error:
                self._refuse([order.number], error)
        elif isinstance(order, Interrupt) and order.number in self._runs:
            self._engine._batch.abort(self._runs[order.number])
        elif isinstance(order, SetUrgency) and order.number in self._runs:
            self._runs[order.number].is_urgent = order.is_urgent

    def step(self) -> None:
        try:
            step = self._engine._batch.step()
        except EngineError as error:
            self._refuse(list(self._runs), error)
            return
        outputs = []
        for number, run in list(self._runs.items()):
            tokens, prefilled_tokens, reason = step.tokens.get(run, []), step.prefilled.get(run, 0), None
            if run.error is not None:
                self._refuse([number], run.error)
                continue
            if run in step.ended:
                reason = self._runs.pop(number).finish_reason
            if tokens or prefilled_tokens or reason:
                outputs.append(Output(number, tokens, run.cached_tokens, prefilled_tokens, reason))
        if outputs:
            counts = {"rows": step.rows, "drafts": step.drafts, "accepted_drafts": step.accepted_drafts}
            self._link.send(Stepped(outputs=outputs, **counts))

    def _start(self, order: Generate) -> Run:
        return self._engine._start(
            np.frombuffer(order.ids, dtype=np.int32),
            max_tokens=order.max_tokens,
            temperature=order.temperature,
            top_k=order.top_k,
            top_p=order.top_p,
            seed=order.seed,
            stop_ids=order.stop_ids,
            healing=healing_states(order.healing, self._sorted_ids),
            id_limit=self._id_limit,
            user=order.user,
            draft=order.draft,
            is_urgent=order.is_urgent,
            resume_points=order.resume_points,
        )

    def _refuse(self, numbers: list[int], error: EngineError) -> None:
        if isinstance(error, DeviceFaultError):
            raise error
        for number in numbers:
            self._runs.pop(number, None)
            self._link.send(_refusal(error, number))


def _refusal(error: EngineError, number: int = 0, *, fatal: bool = False) -> Refused:
    return Refused(error=str(error), number=number, memory_taken=isinstance(error, MemoryTakenError), fatal=fatal)

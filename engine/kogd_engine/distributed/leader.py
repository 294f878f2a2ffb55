"""Rank 0 of tensor parallelism. It alone schedules, and broadcasts its calls for the followers to repeat."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import torch

from kogd_comm.collectives import RankLateError
from kogd_engine.backends.contract import Backend, Pass, Passes, Row, never
from kogd_engine.devices import working_on
from kogd_engine.errors import DeviceFaultError, first_line
from kogd_engine.models.model import LoadedModel

Result = TypeVar("Result")
# Work that every rank does on its own shard. It is broadcast, so it must be a dataclass of plain data.
RankTask = Callable[[LoadedModel, Backend], Result]


class Leader:
    """Stands in for rank 0's back end and cache storage, and broadcasts their calls. One rank alone bypasses it."""

    def __init__(self, model: LoadedModel, backend: Backend, deadline_s: float) -> None:
        self._model, self._backend = model, backend
        self.chunk_tokens, self.max_rows = backend.chunk_tokens, backend.max_rows
        self.page_count, self.state_slots = model.page_count, model.state_slots
        self._deferred: list[RankTask[Any]] = []
        self._finish_advance: Callable[[], None] = lambda: None
        self._fault: str | None = None
        if model.group.size > 1:
            model.group.collect(None)  # a barrier: followers may still be compiling, which has no deadline
            model.group.deadline_s = deadline_s

    def run(self, task: RankTask[Result]) -> Result:
        """Runs the task on every rank, and returns rank 0's result."""
        self._finish_advance()
        with working_on(self._model.device), self._in_lockstep():
            self._broadcast(task)
            return task(self._model, self._backend)

    def copy_page(self, source: int, target: int) -> None:
        self._run_deferring(_CacheOperation("copy_page", (source, target)))

    def copy_state(self, source: int, target: int) -> None:
        self._run_deferring(_CacheOperation("copy_state", (source, target)))

    def clear_state(self, slot: int) -> None:
        self._run_deferring(_CacheOperation("clear_state", (slot,)))

    def _run_deferring(self, task: RankTask[None]) -> None:
        """Runs the task here at once, but broadcasts it with the next one, which saves each request a message."""
        self._deferred.append(task)
        task(self._model, self._backend)

    def _broadcast(self, task: RankTask[Any]) -> None:
        tasks, self._deferred = [*self._deferred, task], []
        self._model.group.broadcast(tasks)

    def advance(self, rows: Sequence[Row], max_tokens: int, should_end: Callable[[], bool] = never) -> Passes:
        self._finish_advance()
        held: list[Pass] = []
        is_needed_elsewhere = False
        passes = self._backend.advance(rows, max_tokens, lambda: is_needed_elsewhere or should_end())

        def finish() -> None:
            """Drains this advance, so that another task can run while its caller is paused between two passes."""
            nonlocal is_needed_elsewhere
            is_needed_elsewhere, self._finish_advance = True, lambda: None
            with working_on(self._model.device), self._in_lockstep():
                held.extend(passes)

        with self._in_lockstep():
            self._broadcast(_Advance([_SentRow.of(row, max_tokens) for row in rows], max_tokens))
            self._finish_advance = finish
            try:
                yield from passes
            finally:
                if self._finish_advance is finish:
                    self._finish_advance = lambda: None
        yield from held

    @contextlib.contextmanager
    def _in_lockstep(self) -> Iterator[None]:
        """An error on rank 0 alone leaves the followers in the middle of a call, so it is a permanent fault."""
        if self._fault is not None:
            raise DeviceFaultError(self._fault)
        if self._model.group.size == 1:
            yield
            return
        try:
            yield
        except GeneratorExit:  # a back end that is closed tells the followers itself
            raise
        except BaseException as error:
            cure = "Load the model in new processes"
            if isinstance(error, RankLateError):
                cure = "If other work keeps them busy, raise the stall timeout"
            self._fault = f"The ranks cannot go on ({first_line(error).rstrip('.')}). {cure}."
            if isinstance(error, DeviceFaultError) or not isinstance(error, Exception):
                raise
            raise DeviceFaultError(self._fault) from error


@dataclass(frozen=True)
class _CacheOperation:
    method: Literal["copy_page", "copy_state", "clear_state"]
    numbers: tuple[int, ...]

    def __call__(self, model: LoadedModel, backend: Backend) -> None:
        getattr(model, self.method)(*self.numbers)


@dataclass(frozen=True)
class _SentRow:
    """A row as plain data: without tensors, and without the parts that this advance does not need."""

    row: Row
    logits_shape: tuple[int, ...] | None

    @classmethod
    def of(cls, row: Row, max_tokens: int) -> "_SentRow":
        table = row.sampler.healing if max_tokens and row.sampler.is_healing else None
        sampler, proposer = dataclasses.replace(row.sampler, healing=table), row.proposer if max_tokens else None
        return cls(
            dataclasses.replace(row, sampler=sampler, logits=None, proposer=proposer),
            None if row.logits is None else tuple(row.logits.shape),
        )

    def restored(self, device: torch.device) -> Row:
        logits = None if self.logits_shape is None else torch.empty(self.logits_shape, device=device)
        return dataclasses.replace(self.row, logits=logits)


@dataclass(frozen=True)
class _Advance:
    rows: list[_SentRow]
    max_tokens: int

    def __call__(self, model: LoadedModel, backend: Backend) -> None:
        list(backend.advance([row.restored(model.device) for row in self.rows], self.max_tokens))

"""A loaded worker, and the jobs in its rows."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from kogd.daemon.job import Job
from kogd.daemon.metrics import Metrics
from kogd.providers.local.decoding import Decoding
from kogd.providers.local.supervisor import Model
from kogd.providers.local.worker_process import WorkerEndedError, WorkerProcess
from kogd_comm.wire.worker_messages import Generate, Interrupt, Output, Refused, SetUrgency, Stepped

_YIELD_PATIENCE_S = 0.5  # past this, a worker that was told to stop is not worth waiting for
_FROZEN_S = 5.0  # of silence; a slow CPU's prefill may last as long, and the upstream is the better place then too


@dataclass
class _Turn:
    """A job's stay on the worker. It lasts until the worker confirms its end, even if it was answered early."""

    number: int
    job: Job
    decoding: Decoding
    is_urgent: bool
    has_begun: bool = False  # the worker has reported on it
    interrupted_at_s: float | None = None


class Lane:
    def __init__(
        self,
        worker: WorkerProcess,
        model: Model,
        metrics: Metrics,
        charge: Callable[[str, float], None],
        *,
        drafts: bool,
    ) -> None:
        self.model, self._worker, self._metrics, self._charge, self._drafts = model, worker, metrics, charge, drafts
        self._turns: dict[int, _Turn] = {}  # by number, the oldest first
        self._numbers = itertools.count(1)
        self._heard_at_s = 0.0

    @property
    def jobs(self) -> list[Job]:
        return [turn.job for turn in self._turns.values()]

    @property
    def staying(self) -> list[Job]:
        """Those that hold a row. The worker takes orders in turn, so an interrupted job's row is free at once."""
        return [turn.job for turn in self._turns.values() if turn.interrupted_at_s is None]

    @property
    def has_free_row(self) -> bool:
        return len(self.staying) < self.model.facts.max_rows and not self.is_stuck

    @property
    def is_frozen(self) -> bool:
        """The worker has work, and has long said nothing."""
        return bool(self._turns) and time.perf_counter() - self._heard_at_s > _FROZEN_S

    @property
    def is_stuck(self) -> bool:
        """It should get no more work for now."""
        due_s = time.perf_counter() - _YIELD_PATIENCE_S
        moments_s = (turn.interrupted_at_s for turn in self._turns.values())
        return self.is_frozen or any(moment_s is not None and moment_s <= due_s for moment_s in moments_s)

    def start(self, job: Job, *, is_urgent: bool) -> None:
        """Raises `RequestError` for a prompt that cannot be built."""
        request, name = job.request, self.model.facts.model
        job.begin_turn()
        if job.decoding is None or (job.decoding.model != name and not job.decoding.ids):
            started_at_s = time.perf_counter()
            try:
                job.decoding = Decoding.begin(request, job.user, self.model)
            finally:
                self._charge(job.user, time.perf_counter() - started_at_s)
        elif job.decoding.model != name:
            job.fail("the daemon changed its model in the middle of the answer; ask again", "unavailable")
            return
        decoding, number = job.decoding, next(self._numbers)
        job.prompt_tokens = len(decoding.prompt.ids)
        order = Generate(
            number=number,
            user=job.user,
            ids=decoding.prompt.ids.tobytes() + decoding.ids.tobytes(),
            max_tokens=request.max_tokens - len(decoding.ids),
            temperature=request.temperature,
            top_k=request.top_k,
            top_p=request.top_p,
            seed=request.seed,
            stop_ids=decoding.prompt.stop_ids,
            healing=decoding.healing,
            draft=self._drafts,
            is_urgent=is_urgent,
            resume_points=decoding.prompt.resume_points,
        )
        self._worker.send(order)
        if not self._turns:  # later arrivals must not put off the watchdog
            self._heard_at_s = time.perf_counter()
            self._worker.expect_events(self.model.patience_s)
        self._turns[number] = _Turn(number, job, decoding, is_urgent)

    def interrupt(self, job: Job) -> None:
        for turn in self._turns.values():
            if turn.job is job and turn.interrupted_at_s is None:
                turn.interrupted_at_s = time.perf_counter()
                self._worker.send(Interrupt(number=turn.number))

    def set_urgency(self, job: Job, *, is_urgent: bool) -> None:
        for turn in self._turns.values():
            if turn.job is job and turn.is_urgent != is_urgent:
                turn.is_urgent = is_urgent
                self._worker.send(SetUrgency(number=turn.number, is_urgent=is_urgent))

    def recall(self) -> list[Job]:
        """Takes back the jobs that the worker has not begun. The oldest stays, since it may be what takes so long."""
        turns = [turn for turn in list(self._turns.values())[1:] if not (turn.has_begun or turn.job.has_ended)]
        for turn in turns:
            self.interrupt(turn.job)
            del self._turns[turn.number]
        return [turn.job for turn in turns]

    async def serve(self, on_step: Callable[[list[Job]], None]) -> NoReturn:
        """Until the worker ends. `on_step` gets the jobs that have left; one that has not ended has yielded."""
        while True:
            self._worker.expect_events(self.model.patience_s if self._turns else None)
            event = await self._worker.receive()
            if isinstance(event, Stepped):
                on_step(self._on_stepped(event))
            elif isinstance(event, Refused):
                on_step(self._on_refused(event))

    def _on_stepped(self, step: Stepped) -> list[Job]:
        served = [(turn, output) for output in step.outputs if (turn := self._turns.get(output.number))]
        self._share_out_time(served)
        if step.rows:
            self._metrics.passed(step.rows, step.drafts, step.accepted_drafts)
        left = []
        for turn, output in served:
            if turn.number not in self._turns:  # a reply to an earlier one has led to its recall
                continue
            turn.has_begun = True
            if output.reason is not None:
                del self._turns[turn.number]  # first, so that ending the job sends no needless `Interrupt`
                left.append(turn.job)
            if not turn.job.has_ended:
                self._on_output(turn, output)
        return left

    def _on_output(self, turn: _Turn, output: Output) -> None:
        job, decoding = turn.job, turn.decoding
        has_worked = output.tokens or output.prefilled_tokens or output.reason != "cancelled"
        if has_worked and not decoding.has_counted_cache:  # a later turn finds what the job itself put there
            decoding.has_counted_cache, job.cached_tokens = True, output.cached_tokens
        texts = []
        for token in output.tokens:
            texts.append(decoding.advance(token))
            if decoding.output.stop_reason is not None:
                break
        if texts:
            job.add_tokens(texts)
        if decoding.output.stop_reason is not None:
            job.finish(decoding.output.stop_reason)
        elif output.reason == "cancelled" and turn.interrupted_at_s is not None:
            most_tokens = min(job.request.max_tokens, self.model.facts.context_tokens - job.prompt_tokens)
            if decoding.ids and len(decoding.ids) >= most_tokens:
                job.finish("length")
        elif output.reason is not None:
            job.finish(output.reason)

    def _on_refused(self, refusal: Refused) -> list[Job]:
        if refusal.fatal:
            raise WorkerEndedError(refusal.error.rstrip("."))
        if (turn := self._turns.pop(refusal.number, None)) is None:
            return []
        turn.job.fail(refusal.error, "unavailable" if refusal.memory_taken else "invalid")
        return [turn.job]

    def _share_out_time(self, served: list[tuple[_Turn, Output]]) -> None:
        """The requests of a pass pay equal shares, since drafts only take spare rows. A prefill is its owner's."""
        now_s = time.perf_counter()
        elapsed_s, self._heard_at_s = now_s - self._heard_at_s, now_s
        weights = [output.prefilled_tokens or bool(output.tokens) for _, output in served]
        total = sum(weights)
        for (turn, _), weight in zip(served, weights, strict=True):
            self._charge(turn.job.user, elapsed_s * (weight / total if total else 1 / len(served)))

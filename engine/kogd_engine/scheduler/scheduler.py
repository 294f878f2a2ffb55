"""The one loop. Requests join and leave between its steps, each of which is one pass or one prefill chunk."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from kogd_engine.backends.contract import Backend, Pass, Passes
from kogd_engine.decoding.proposer import pass_costs
from kogd_engine.devices import working_on
from kogd_engine.errors import EngineError, MemoryTakenError
from kogd_engine.kv_cache.prefix_cache import PrefixCache
from kogd_engine.models.model import Model
from kogd_engine.scheduler.admission import Admission
from kogd_engine.scheduler.pacing import SHORT_FEED_TOKENS, Pacing
from kogd_engine.scheduler.sequence import Run


@dataclass
class Step:
    tokens: dict[Run, list[int]] = field(default_factory=dict)  # without stop ids; no list is empty
    prefilled: dict[Run, int] = field(default_factory=dict)  # how many of each prompt's tokens it fed
    ended: list[Run] = field(default_factory=list)  # each run comes here once, with or after its last tokens
    rows: int = 0  # drafts included; none unless it was a pass
    drafts: int = 0
    accepted_drafts: int = 0


class Batch:
    """One `advance` spans many steps. It ends only when the requests change, or when a prefill chunk is due."""

    def __init__(
        self, model: Model, backend: Backend, cache: PrefixCache, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.backend, self.max_rows = backend, backend.max_rows
        self._cache, self._device, self._clock = cache, model.device, clock
        self._admission = Admission(cache, backend.max_rows)
        costs = pass_costs(model.device.type, has_experts=model.config.experts is not None)
        self._pacing = Pacing(backend.chunk_tokens, company_cost=costs[1])
        self._passes: Passes | None = None
        self._working: list[Run] = []  # in the advance that is under way
        self._urgencies: list[bool] = []  # of all runs, when that began
        self._ends_at = -math.inf
        self._feeds_left = self.max_rows  # before a pass is owed, however many are due

    @property
    def is_idle(self) -> bool:
        """A step follows the last run's end, to leave the device idle and to commit the run's pages."""
        return not self._admission.runs

    def join(self, run: Run) -> None:
        self._admission.runs.append(run)
        self._ends_at = -math.inf

    def cancel(self, run: Run) -> None:
        """It ends within a few steps. Until then it gets the tokens of passes that were already under way."""
        if not run.has_ended:
            run.is_cancelled, self._ends_at = True, -math.inf

    def admit(self) -> None:
        """Looks the prompts up in the cache, as the next step would. Only between advances."""
        assert self._passes is None
        with working_on(self._device):
            self._admission.admit()

    def step(self) -> Step:
        """Running out of memory ends the runs that were being fed, with an `error`. If it raises, all are dropped."""
        try:
            with working_on(self._device):
                return self._next_pass() or self._retire() or self._begin()
        except BaseException as error:
            if isinstance(error, MemoryTakenError) and self._working:
                return Step(ended=self._abandon(self._working, error))
            self._abandon(list(self._admission.runs), EngineError("The work was interrupted. Ask again."))
            raise

    def _next_pass(self) -> Step | None:
        if self._passes is not None and (done := next(self._passes, None)) is not None:
            return self._deliver(done)
        self._passes, self._working = None, []
        return None

    def _deliver(self, done: Pass) -> Step:
        self._pacing.note_pass()
        step = Step(rows=done.rows, drafts=done.rows - len(done.tokens))
        for run, tokens in zip(self._working, done.tokens, strict=True):
            step.accepted_drafts += len(tokens) - 1
            if output := run.note_pass(tokens):
                step.tokens[run] = output
            if run.has_ended:
                step.ended.append(run)
        return step

    def _retire(self) -> Step | None:
        """Before anyone is admitted, so that a keystroke finds what the request that it cancelled has written."""
        cancelled = [run for run in self._admission.runs if run.is_cancelled and not run.has_ended]
        for run in cancelled:
            run.end("cancelled")
        for run in [run for run in self._admission.runs if run.has_ended]:
            self._admission.remove(run)
        self._pacing.note_runs(self._admission.runs, self._clock())
        return Step(ended=cancelled) if cancelled else None

    def _begin(self) -> Step:
        self._admission.admit()
        admitted, now = self._admission.admitted, self._clock()
        if not admitted:
            return Step()
        # A prompt's last chunk goes with its first pass, which saves a wait. In company, long ones take turns.
        is_alone = len(self._admission.runs) == 1
        most_unfed_tokens = self._pacing.chunk_tokens(admitted[0], now, is_alone=is_alone)
        if not is_alone:
            most_unfed_tokens = 1 if self._admission.awaits_prefill else min(most_unfed_tokens, SHORT_FEED_TOKENS)
        ready = [run for run in admitted if run.can_decode(most_unfed_tokens)]
        budgets = self._admission.reserve(ready)
        prefilling = [run for run in self._admission.admitted if run not in ready]
        due_times = {run: self._pacing.due_at(run, list(budgets)) for run in prefilling}
        next_due = min(prefilling, key=lambda run: (due_times[run], run.fed_at), default=None)
        if next_due is not None and (not budgets or (due_times[next_due] <= now and self._feeds_left > 0)):
            return self._prefill(next_due, self._pacing.chunk_tokens(next_due, now, is_alone=is_alone))
        self._ends_at = math.inf if next_due is None else due_times[next_due]
        return self._launch(budgets)

    def _prefill(self, run: Run, chunk_tokens: int) -> Step:
        end, started_at = run.chunk_end(chunk_tokens), self._clock()
        step = Step(prefilled={run: end - run.written})
        self._working = [run]
        self._feeds_left = self._feeds_left - 1 if run.unfed_tokens <= SHORT_FEED_TOKENS else 0
        for _ in self.backend.advance([run.row(end)], 0):
            pass
        run.fed_at = self._clock()
        self._pacing.note_chunk(run, started_at)
        run.note_chunk(self._cache, end)
        self._working = []
        if run.has_ended:
            step.ended.append(run)
        return step

    def _launch(self, budgets: dict[Run, int]) -> Step:
        self._working, max_tokens = self._pacing.pick_rows(budgets)
        self._feeds_left = self.max_rows
        self._urgencies = [run.is_urgent for run in self._admission.runs]
        prefilled = {run: run.unfed_tokens - 1 for run in self._working if run.unfed_tokens > 1}
        rows = [run.row(run.known) for run in self._working]
        self._passes = self.backend.advance(rows, max_tokens, self._should_end)
        step = self._deliver(next(self._passes))
        step.prefilled = prefilled
        return step

    def _should_end(self) -> bool:
        return self._clock() >= self._ends_at or self._urgencies != [run.is_urgent for run in self._admission.runs]

    def _abandon(self, runs: list[Run], error: EngineError) -> list[Run]:
        """Gives those that had not ended yet. Their pages are kept as far as they are known to be right."""
        passes, self._passes, self._working = self._passes, None, []
        if passes is not None:
            with contextlib.suppress(EngineError), working_on(self._device):  # The first error is the one to report.
                passes.close()
        unfinished = [run for run in runs if not run.has_ended]
        for run in unfinished:
            run.error = error
            run.end("cancelled")
        for run in runs:
            self._admission.remove(run, is_state_right=False)
        return unfinished

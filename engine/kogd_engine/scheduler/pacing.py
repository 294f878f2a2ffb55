"""How requests share the time: when a prefill chunk may hold up the others, and who takes part in a pass."""

import math
from collections.abc import Sequence

from kogd_engine.scheduler.sequence import Run

SHORT_FEED_TOKENS = 64  # a keystroke's worth, which never waits

_URGENT_SHARE = 8  # times the other class's, where both want the device
_LATELY_S = 10.0
_FIRST_GUESS_S = 0.02  # of a chunk's duration
# Where a second request makes a pass dearer than this, the rest sit out most of the urgent ones' passes.
_CHEAP_COMPANY = 1.25
_PASSES_SAT_OUT, _TOKENS_JOINED = 96, 16


class Pacing:
    """After a chunk, passes of its own class get as long as it took. Urgent work gets more, and the rest less.

    Chunks are timed, so that this holds on any device.
    """

    def __init__(self, chunk_tokens: int, company_cost: float) -> None:
        """`company_cost` is the time of a pass with two rows, as a multiple of a lone row's."""
        self._chunk_tokens, self._is_company_cheap = chunk_tokens, company_cost <= _CHEAP_COMPANY
        self._passes_sat_out, self._is_sitting_out = 0, False
        self._last_chunks = dict.fromkeys((False, True), (-math.inf, _FIRST_GUESS_S))  # by urgency: end and duration
        self._urgent_since = self._urgent_until = -math.inf

    def note_runs(self, runs: Sequence[Run], now: float) -> None:
        """Told of all requests whenever they may have changed."""
        is_urgent, was_urgent = any(run.is_urgent for run in runs), self._urgent_until == math.inf
        if is_urgent and not was_urgent:
            self._urgent_since, self._urgent_until = now, math.inf
        elif was_urgent and not is_urgent:
            self._urgent_until = now

    def note_chunk(self, run: Run, started_at: float) -> None:
        """Before the run itself has taken note of the chunk."""
        if run.unfed_tokens > SHORT_FEED_TOKENS:
            self._last_chunks[run.is_urgent] = run.fed_at, run.fed_at - started_at

    def note_pass(self) -> None:
        self._passes_sat_out += self._is_sitting_out

    def pick_rows(self, budgets: dict[Run, int]) -> tuple[list[Run], int]:
        """Who takes part in the next advance, and for how many tokens at most."""
        urgent = [run for run in budgets if run.is_urgent]
        is_contested = not self._is_company_cheap and 0 < len(urgent) < len(budgets)
        self._is_sitting_out = is_contested and self._passes_sat_out < _PASSES_SAT_OUT
        if self._is_sitting_out:
            return urgent, min(_PASSES_SAT_OUT - self._passes_sat_out, *(budgets[run] for run in urgent))
        self._passes_sat_out, max_tokens = 0, min(budgets.values())
        return list(budgets), min(max_tokens, _TOKENS_JOINED) if is_contested else max_tokens

    def due_at(self, run: Run, decoding: Sequence[Run]) -> float:
        """When the run's next chunk goes before the passes of those that are decoding."""
        if run.unfed_tokens <= SHORT_FEED_TOKENS:
            return -math.inf
        ended_at, duration_s = self._last_chunks[run.is_urgent]
        if run.is_urgent:
            return ended_at + duration_s / (1 if any(other.is_urgent for other in decoding) else _URGENT_SHARE)
        if self._urgent_until == math.inf:
            return max(ended_at, self._urgent_since) + duration_s * _URGENT_SHARE
        return ended_at + duration_s

    def chunk_tokens(self, run: Run, now: float, *, is_alone: bool) -> int:
        """A keystroke has to wait for the chunk that it meets, so chunks are halved where one is likely to."""
        is_undisturbed = is_alone and (run.is_urgent or now > self._urgent_until + _LATELY_S)
        return self._chunk_tokens if is_undisturbed else max(self._chunk_tokens // 2, 1)

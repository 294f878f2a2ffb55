"""Which requests hold a row and pages, and which wait for them."""

from kogd_engine.kv_cache.prefix_cache import NoRoomError, PrefixCache, shared_length
from kogd_engine.scheduler.sequence import Run

# A request that has given way this often gives way no more, so nobody starves.
MOST_SETBACKS = 16
# Pages are reserved this far ahead, so that a short answer does not evict for a long `max_tokens`.
TOKENS_PER_ADVANCE = 256


class Admission:
    """Its methods use the cache, so no back end may be advancing meanwhile."""

    def __init__(self, cache: PrefixCache, max_rows: int) -> None:
        self._cache, self._max_rows = cache, max_rows
        self.runs: list[Run] = []  # oldest first
        self.awaits_prefill = False  # whether one waits only for another to write the prompt that they share

    @property
    def admitted(self) -> list[Run]:
        """Urgent ones first."""
        return sorted((run for run in self.runs if run.lease is not None), key=lambda run: not run.is_urgent)

    def remove(self, run: Run, *, is_state_right: bool = True) -> None:
        self.runs.remove(run)
        run.leave(self._cache, is_state_right=is_state_right)

    def admit(self) -> None:
        waiting, self.awaits_prefill = [run for run in self.runs if run.lease is None], False
        for run in sorted(waiting, key=lambda run: 0 if run.setbacks >= MOST_SETBACKS else 2 - run.is_urgent):
            if self._would_repeat_a_prefill(run):
                self.awaits_prefill = True
            elif self._enter(run):
                for other in waiting[: waiting.index(run)]:
                    other.setbacks += other.lease is None
            elif run.setbacks >= MOST_SETBACKS:
                return

    def reserve(self, ready: list[Run]) -> dict[Run, int]:
        """Those that have pages to go on with, and for how many tokens. The others wait for an end."""
        budgets: dict[Run, int] = {}
        for run in ready:
            while run.lease is not None:
                if budget := run.reserve(self._cache, TOKENS_PER_ADVANCE):
                    budgets[run] = budget
                if budget or not self._make_way_for(run):
                    break
        while not budgets and len(stuck := self.admitted) > 1 and set(stuck) <= set(ready):
            # All wait for each other. One alone always fits, since the context limit does.
            self._set_aside(max(reversed(stuck), key=lambda run: run.setbacks < MOST_SETBACKS))
            budgets = {run: budget for run in self.admitted if (budget := run.reserve(self._cache, TOKENS_PER_ADVANCE))}
        return budgets

    def _enter(self, run: Run) -> bool:
        while True:
            if len(self.admitted) < self._max_rows:
                self._publish_for(run)
                try:
                    run.enter(self._cache)
                except NoRoomError:
                    pass
                else:
                    return True
            if not self._make_way_for(run):
                return False

    def _would_repeat_a_prefill(self, run: Run) -> bool:
        """Whether another request is about to write some of its prompt. Of two such, the more urgent does it."""
        for other in self._siblings(run):
            if shared_length(run.reusable_ids, other.reusable_ids) > other.written:
                if other.is_urgent >= run.is_urgent:
                    return True
                if _gives_way(other, run):
                    self._set_aside(other)
        return False

    def _publish_for(self, run: Run) -> None:
        for other in self._siblings(run):
            assert other.lease is not None
            if length := shared_length(run.reusable_ids, other.written_ids):
                self._cache.publish(other.lease, other.written_ids, length)

    def _siblings(self, run: Run) -> list[Run]:
        return [other for other in self.runs if other.user == run.user and other.lease is not None]

    def _make_way_for(self, run: Run) -> bool:
        for other in reversed(self.admitted):
            if _gives_way(other, run):
                self._set_aside(other)
                return True
        return False

    def _set_aside(self, run: Run) -> None:
        run.setbacks += 1
        run.leave(self._cache)


def _gives_way(run: Run, newcomer: Run) -> bool:
    return newcomer.is_urgent and not run.is_urgent and run.setbacks < MOST_SETBACKS

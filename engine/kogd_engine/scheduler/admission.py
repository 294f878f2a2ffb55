"""Which requests hold a row and pages, and which wait for them."""

from kogd_engine.kv_cache.prefix_cache import NoRoomError, PrefixCache, common_prefix_length
from kogd_engine.scheduler.sequence import Sequence

# A request that has given way this often gives way no more, so nobody starves.
MAX_PREEMPTIONS = 16
# Pages are reserved this far ahead, so that a short answer does not evict for a long `max_tokens`.
TOKENS_PER_ADVANCE = 256


class Admission:
    """Its methods use the cache, so no back end may be advancing meanwhile."""

    def __init__(self, cache: PrefixCache, max_rows: int) -> None:
        self._cache, self._max_rows = cache, max_rows
        self.seqs: list[Sequence] = []  # oldest first
        self.awaits_prefill = False  # whether one waits only for another to write the prompt that they share

    @property
    def admitted(self) -> list[Sequence]:
        """Urgent ones first."""
        return sorted((seq for seq in self.seqs if seq.lease is not None), key=lambda seq: not seq.is_urgent)

    def remove(self, seq: Sequence, *, is_state_valid: bool = True) -> None:
        self.seqs.remove(seq)
        seq.release(self._cache, is_state_valid=is_state_valid)

    def admit(self) -> None:
        waiting, self.awaits_prefill = [seq for seq in self.seqs if seq.lease is None], False
        for seq in sorted(waiting, key=lambda seq: 0 if seq.preemptions >= MAX_PREEMPTIONS else 2 - seq.is_urgent):
            if self._would_repeat_a_prefill(seq):
                self.awaits_prefill = True
            elif self._try_admit(seq):
                for other in waiting[: waiting.index(seq)]:
                    other.preemptions += other.lease is None
            elif seq.preemptions >= MAX_PREEMPTIONS:
                return

    def reserve(self, ready: list[Sequence]) -> dict[Sequence, int]:
        """Those that have pages to go on with, and for how many tokens. The others wait for an end."""
        budgets: dict[Sequence, int] = {}
        for seq in ready:
            while seq.lease is not None:
                if budget := seq.reserve(self._cache, TOKENS_PER_ADVANCE):
                    budgets[seq] = budget
                if budget or not self._preempt_for(seq):
                    break
        while not budgets and len(stuck := self.admitted) > 1 and set(stuck) <= set(ready):
            # All wait for each other. One alone always fits, since the context limit does.
            self._preempt(max(reversed(stuck), key=lambda seq: seq.preemptions < MAX_PREEMPTIONS))
            budgets = {seq: budget for seq in self.admitted if (budget := seq.reserve(self._cache, TOKENS_PER_ADVANCE))}
        return budgets

    def _try_admit(self, seq: Sequence) -> bool:
        while True:
            if len(self.admitted) < self._max_rows:
                self._publish_for(seq)
                try:
                    seq.acquire(self._cache)
                except NoRoomError:
                    pass
                else:
                    return True
            if not self._preempt_for(seq):
                return False

    def _would_repeat_a_prefill(self, seq: Sequence) -> bool:
        """Whether another request is about to write some of its prompt. Of two such, the more urgent does it."""
        for other in self._siblings(seq):
            if common_prefix_length(seq.reusable_ids, other.reusable_ids) > other.computed_tokens:
                if other.is_urgent >= seq.is_urgent:
                    return True
                if _is_preemptible_by(other, seq):
                    self._preempt(other)
        return False

    def _publish_for(self, seq: Sequence) -> None:
        for other in self._siblings(seq):
            assert other.lease is not None
            if length := common_prefix_length(seq.reusable_ids, other.computed_ids):
                self._cache.publish(other.lease, other.computed_ids, length)

    def _siblings(self, seq: Sequence) -> list[Sequence]:
        return [other for other in self.seqs if other.user == seq.user and other.lease is not None]

    def _preempt_for(self, seq: Sequence) -> bool:
        for other in reversed(self.admitted):
            if _is_preemptible_by(other, seq):
                self._preempt(other)
                return True
        return False

    def _preempt(self, seq: Sequence) -> None:
        seq.preemptions += 1
        seq.release(self._cache)


def _is_preemptible_by(seq: Sequence, newcomer: Sequence) -> bool:
    return newcomer.is_urgent and not seq.is_urgent and seq.preemptions < MAX_PREEMPTIONS

"""Admission and preemption: which sequences hold a place in the batch and KV pages, and which wait for them."""

from kogd_engine.kv_cache.prefix_cache import NoRoomError, SequenceCache, common_prefix_length
from kogd_engine.scheduler.sequence import Sequence

# A sequence that has been preempted or overtaken this often is not preempted or overtaken again, so none starves.
MAX_PREEMPTIONS = 16
# Pages are reserved only this far ahead, so that a large `max_tokens` does not evict pages for a short answer.
TOKENS_PER_ADVANCE = 256


class Admission:
    """Its methods change the prefix cache, so they must not be called while a back end is advancing."""

    def __init__(self, cache: SequenceCache, max_rows: int) -> None:
        self._cache, self._max_rows = cache, max_rows
        self.seqs: list[Sequence] = []  # oldest first
        self.awaits_prefill = False  # whether a sequence is waiting for another to prefill the prefix that they share

    @property
    def admitted(self) -> list[Sequence]:
        """The sequences that hold pages, the urgent ones first."""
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
        """Returns the sequences that got pages to decode into, and for how many tokens. The others must wait."""
        budgets: dict[Sequence, int] = {}
        for seq in ready:
            while seq.lease is not None:
                if budget := seq.reserve(self._cache, TOKENS_PER_ADVANCE):
                    budgets[seq] = budget
                if budget or not self._preempt_for(seq):
                    break
        while not budgets and len(stuck := self.admitted) > 1 and set(stuck) <= set(ready):
            # Deadlock: all wait for each other's pages. One alone always fits, since the context limit does.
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
        """Whether another sequence is about to prefill part of this prompt. The more urgent of the two does it."""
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

"""The n-gram proposer where rows are dear: on a CPU, llama.cpp can take five times as long over eight as over one.

There the shared table seldom proposes anything, because it cannot tell a match of eight tokens from a long copy.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from kogd_engine.core import TokenIds
from kogd_engine.decoding.proposer import NgramProposer
from kogd_kernels.layout import MAX_ROWS

_LONG_COPY_TOKENS, _LONGEST_COPY_TOKENS = 16, 64
_ENDING_RATE = 0.5  # A copy that is n tokens long ends at the next with about this chance over n, in the tuning cases.
_RISKED_SHARE = 0.1  # of the time that a request would have taken without speculative decoding


@dataclass
class BudgetedProposer(NgramProposer):
    """Drafts further the longer a copy has lasted, and only as far as the request can afford to be wrong."""

    costs: tuple[float, ...] = (1.0,)  # of a pass with 1, 2, ... rows, in one-row passes
    budget: float = 0.0  # in one-row passes: what drafts have saved, and the risked share of the tokens so far
    _drafted: int = 0

    @classmethod
    def with_costs(cls, ids: Sequence[int] | TokenIds, costs: tuple[float, ...]) -> Self:
        proposer = super().with_costs(ids, costs[:MAX_ROWS])
        proposer.costs = costs
        return proposer

    def propose(self, most: int, *, is_batched: bool = False) -> list[int]:
        """The next `accept` is charged for what this returns."""
        most = min(most, sum(cost - 1 <= self.budget for cost in self.costs[1:]))
        count = len(super().propose(most, is_batched=is_batched))
        if not is_batched and (copied := self._copied_tokens()) >= _LONG_COPY_TOKENS:
            count = _best_count(self.costs[: most + 1], copied)
        self._drafted = count if self.costs[count] < count + 1 else 0  # or it would lose even if all were accepted
        return self.continuation(self._drafted)

    def accept(self, tokens: Sequence[int]) -> None:
        self.budget += len(tokens) * (1 + _RISKED_SHARE) - self.costs[self._drafted]
        self._drafted = 0
        super().accept(tokens)

    def _copied_tokens(self) -> int:
        earlier = self.text[max(self.source - _LONGEST_COPY_TOKENS, 0) : self.source]
        is_same = map(str.__eq__, reversed(earlier), reversed(self.text))
        return len([*itertools.takewhile(bool, is_same)])


@functools.cache
def _best_count(costs: tuple[float, ...], copied_tokens: int) -> int:
    chance = 1 - _ENDING_RATE / copied_tokens
    expected_tokens = [*itertools.accumulate(chance**count for count in range(len(costs)))]
    return max(range(len(costs)), key=lambda count: expected_tokens[count] / costs[count])

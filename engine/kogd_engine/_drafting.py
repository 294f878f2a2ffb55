"""Guesses a request's next tokens by finding its last few earlier in its own text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from kogd_engine._config import ModelConfig

MOST_DRAFTS = 7
LONGEST_MATCH = 8
WINDOW_TOKENS = 4096


@dataclass
class Drafter:
    history: list[int]  # the prompt, and every token since
    worth: tuple[int, ...]  # how many drafts to offer after a match of each length

    @classmethod
    def for_prompt(cls, ids: Sequence[int], config: ModelConfig, device_type: str) -> Self:
        """`device_type` is torch's: what a row costs depends on it."""
        rows_are_cheap = device_type == "cuda" and config.experts is None
        worth = [min(2 * length, MOST_DRAFTS) if rows_are_cheap else length // 2 for length in range(LONGEST_MATCH + 1)]
        return cls(list(ids), tuple(worth))

    def propose(self, most: int, *, has_company: bool = False) -> list[int]:
        """Up to `most` ids that may follow the history. It changes nothing."""
        window = np.array(self.history[-WINDOW_TOKENS:])
        lengths = np.zeros(len(window), dtype=np.int64)
        alive = np.ones(len(window), dtype=bool)
        for back in range(1, min(LONGEST_MATCH, len(window)) + 1):
            alive[:back] = False
            alive[back:] &= window[:-back] == window[-back]
            lengths += alive
        source = len(window) - 1 - int(lengths[::-1].argmax())
        return [int(token) for token in window[source : source + min(most, self.worth[lengths[source]])]]

    def accept(self, tokens: Sequence[int]) -> None:
        """Takes the tokens that one pass gave this request, whether or not it was asked for drafts."""
        self.history += tokens

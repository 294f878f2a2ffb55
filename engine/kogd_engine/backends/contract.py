"""What a back end is: one entry that advances rows."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch

from kogd_engine.core import TokenIds
from kogd_engine.decoding.proposer import NgramProposer
from kogd_engine.decoding.sampling import Sampler


@dataclass(frozen=True)
class Row:
    """One request's share of an `advance`."""

    ids: TokenIds  # not yet in the cache; at most the back end's `chunk_tokens`, and at least one
    position: int  # of `ids[0]`
    pages: Sequence[int]  # for every position that the passes may write
    sampler: Sampler
    logits: torch.Tensor | None = None  # float32 `[max_tokens, vocabulary]`, a line for each token yielded; for checks
    proposer: NgramProposer | None = None  # its history ends with `ids`
    state: int = 0  # the slot of its recurrent state, if the model has one

    def accept(self, tokens: Sequence[int]) -> None:
        """A back end calls this once for each pass, with the row's new tokens."""
        for token in tokens:
            self.sampler.accept(token)
        if self.proposer is not None:
            self.proposer.accept(tokens)


class Pass(NamedTuple):
    tokens: list[list[int]]  # each request's new tokens: its accepted drafts, and one more
    rows: int  # how many were fed, drafts included


Passes = Generator[Pass, None, None]


@dataclass(frozen=True)
class Segment:
    """Consecutive tokens of one request, in one pass."""

    ids: TokenIds
    position: int  # of `ids[0]`
    pages: Sequence[int]
    state: int = 0
    prompt_tokens: int = 0  # these first ids only fill the cache: they need no logits, and always stand


def never() -> bool:
    return False


class Backend(Protocol):
    chunk_tokens: int  # a prefill can be interrupted after this many
    max_rows: int  # in a pass, requests and drafts together

    def advance(self, rows: Sequence[Row], max_tokens: int, should_end: Callable[[], bool] = never) -> Passes:
        """Feeds each row's ids, then yields passes. With `max_tokens` 0 it only prefills.

        It ends after a pass in which a request gets a stop id, as its last token, or its `max_tokens`-th token. No
        position past that budget is written. `should_end` is asked after each pass; once it says yes, the device starts
        at most two more, though it may be ahead of a slow caller. Spare rows go to the drafters in the rows' order,
        but for those that are healing.

        A pass has been given to `Row.accept` before it is yielded, and all positions before each row's last token are
        in the cache. Run to its end, a row's recurrent state holds exactly those positions. Closing the generator
        leaves the device idle and the pages right, but not that state.
        """

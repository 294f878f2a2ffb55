"""What every back end provides: one method, `advance`, which prefills and decodes a batch of sequences."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from kogd_engine.core import TokenIds
from kogd_engine.decoding.proposer import NgramProposer
from kogd_engine.decoding.sampler import BaseSampler


@dataclass(frozen=True)
class Row:
    """One sequence's entry in the batch that is passed to `advance`."""

    ids: TokenIds  # the tokens that are not yet in the KV cache: from one up to the back end's `chunk_tokens`
    position: int  # of `ids[0]`
    pages: Sequence[int]  # the page table, which covers every position that may be written
    sampler: BaseSampler[Any]
    logits: Any = None  # for checks: a float32 tensor `[max_tokens, vocabulary]`, filled for each new token
    proposer: NgramProposer | None = None  # its history ends with `ids`
    state: int = 0  # the slot of its recurrent state, if the model has one
    snapshot: int | None = None  # only for `mono`: a slot that gets the recurrent state from before the last id

    def at_last_id(self) -> "Row":
        """The row once all its other ids have been prefilled."""
        return replace(self, ids=self.ids[-1:], position=self.position + len(self.ids) - 1, snapshot=None)

    def accept(self, tokens: Sequence[int], drafts: int = 0) -> None:
        """A back end calls this once for each pass, with the row's new tokens and how many drafts it verified."""
        for token in tokens:
            self.sampler.accept(token)
        if self.proposer is not None:
            self.proposer.accept(tokens, drafts)


class Pass(NamedTuple):
    tokens: list[list[int]]  # for each sequence, its accepted draft tokens and one sampled token
    rows: int  # how many tokens the forward pass computed, draft tokens included


Passes = Generator[Pass, None, None]


@dataclass(frozen=True)
class Segment:
    """Consecutive tokens of one sequence, within one forward pass."""

    ids: TokenIds
    position: int  # of `ids[0]`
    pages: Sequence[int]
    state: int = 0
    prompt_tokens: int = 0  # this many leading ids are prefill: they need no logits, and are never rejected


def never() -> bool:
    return False


class Backend(Protocol):
    chunk_tokens: int  # the chunk size of chunked prefill; a prefill can be interrupted only between chunks
    max_rows: int  # the most tokens in one decode pass, over all sequences, draft tokens included

    def advance(self, rows: Sequence[Row], max_tokens: int, should_end: Callable[[], bool] = never) -> Passes:
        """Prefills each row's ids, then yields one `Pass` for each decode pass. With `max_tokens` 0 it only prefills.

        It ends after the pass in which any sequence gets a stop id (always its last token) or its `max_tokens`-th
        token, and writes no position past that budget. `should_end` is polled during or after each pass. Once it is
        true the device starts at most one more, though it may already be ahead of a slow caller. Under a display's
        watchdog it may also end after any pass. Spare rows of a pass are filled with draft tokens, as
        `row_progress.next_segments` shares them out.

        When a pass is yielded, the KV cache holds every position before each row's last token. If the generator is
        exhausted, the recurrent states hold exactly those positions too, and `Row.accept` has had every pass. Closing
        it early leaves the device idle and the KV pages valid, but the states, samplers and proposers invalid.
        """

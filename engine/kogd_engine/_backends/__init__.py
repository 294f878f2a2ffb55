"""What a back end is: one entry that advances rows."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from kogd_engine._prefix_cache import TokenIds
from kogd_engine._sampling import Choice

Passes = Generator[list[int], None, None]


@dataclass(frozen=True)
class Row:
    """One sequence's share of an `advance`."""

    ids: TokenIds  # not yet in the cache; at most the back end's `chunk_tokens`, and at least one
    position: int  # of `ids[0]`
    pages: Sequence[int]  # for every position that the passes will write
    choice: Choice
    logits: torch.Tensor | None = None  # float32 `[passes, vocabulary]` that receives each pass's logits, for checks


class Backend(Protocol):
    chunk_tokens: int  # a prefill can be interrupted after this many

    def advance(self, rows: Sequence[Row], passes: int) -> Passes:
        """Feeds each row's ids, then yields every row's next token for each pass; with no passes it only prefills.

        It ends early after a row's stop id. Each yielded token has been given to its row's `choice.accept`, and all
        positions before that token's are in the cache. Closing the generator leaves the device idle.
        """

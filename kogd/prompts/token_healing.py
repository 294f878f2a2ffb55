"""Token healing: a prompt that may end in mid-token is cut back, and the output must begin with the cut bytes."""

import itertools
from dataclasses import dataclass

from kogd.prompts.vocabulary import Ids, Vocabulary
from kogd_comm.wire.worker_messages import HealingRow

_LOOK_BACK_TOKENS = 8  # the table has at most one row more, well within the engine's 64


@dataclass(frozen=True)
class Healing:
    cut_tokens: int = 0
    cut_bytes: bytes = b""
    table: tuple[HealingRow, ...] = ()


def heal(ids: Ids, vocabulary: Vocabulary) -> Healing:
    """Plans the healing of a prompt that ends in the text tokens `ids`."""
    spellings = [vocabulary.spellings[token] for token in ids[-_LOOK_BACK_TOKENS:].tolist()]
    cut_tokens = _unsafe_tokens(spellings, vocabulary)
    if not cut_tokens:
        return Healing()
    cut = spellings[-cut_tokens:]
    cut_bytes = b"".join(cut)
    return Healing(cut_tokens, cut_bytes, _table(_token_boundaries(cut), cut_bytes, vocabulary))


def _unsafe_tokens(spellings: list[bytes], vocabulary: Vocabulary) -> int:
    """How many of the last tokens the coming text could change."""
    for count in range(len(spellings), 0, -1):
        ending = b"".join(spellings[-count:])
        start, end = vocabulary.starting_with(ending)
        if end - start > 1 or (end > start and not vocabulary.spelled(ending)):
            return count
    return int(bool(spellings) and spellings[-1][-1:].isspace())  # the next word may take the last blank


def _token_boundaries(cut: list[bytes]) -> list[int]:
    """The offsets in the cut bytes at which a token may end: where one did, and before a last blank.

    Given every offset, a model that expected other text takes a likely short token, and must then finish it with
    pieces that it never saw together. That measured worse, and triples the table.
    """
    *offsets, length = itertools.accumulate(map(len, cut), initial=0)
    if len(cut[-1]) > 1 and cut[-1][-1:].isspace():
        offsets.append(length - 1)
    return offsets


def _table(offsets: list[int], cut_bytes: bytes, vocabulary: Vocabulary) -> tuple[HealingRow, ...]:
    """One row for each offset from which the rest can be spelled, so that the model never meets a dead end."""
    live: dict[int, tuple[tuple[int, int], dict[int, int]]] = {}
    for offset in reversed(offsets):
        start, end = vocabulary.starting_with(cut_bytes[offset:])
        steps = {token: later for later in live for token in vocabulary.spelled(cut_bytes[offset:later])}
        if steps or end > start:
            live[offset] = (start, end), steps
    row_of = {offset: row for row, offset in enumerate(sorted(live))}
    return tuple(
        HealingRow(finishing=finishing, steps={token: row_of[later] for token, later in steps.items()})
        for _, (finishing, steps) in sorted(live.items())
    )

"""The bytes that each token stands for, sorted so that the tokens with a given beginning form one range."""

import bisect
import re
from collections.abc import Container, Mapping

import numpy as np
import numpy.typing as npt

Ids = npt.NDArray[np.int32]

BLANK_MARKER = "\u2581"  # SentencePiece's spelling of a space
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


def _byte_level_alphabet() -> dict[int, int]:
    """Byte-level BPE writes printable bytes as themselves, and the others, in order, as U+0100 and up."""
    unprintable = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    return {0x100 + rank: byte for rank, byte in enumerate(unprintable)}


_BYTE_OF_CHARACTER = _byte_level_alphabet()


def byte_level_spelling(token: str) -> bytes:
    return token.translate(_BYTE_OF_CHARACTER).encode("latin-1")


def sentencepiece_spelling(token: str) -> bytes:
    if match := BYTE_TOKEN.fullmatch(token):
        return bytes.fromhex(match[1])
    return token.replace(BLANK_MARKER, " ").encode()


class Vocabulary:
    """Text tokens only: a control token has no spelling."""

    def __init__(self, spellings: Mapping[int, bytes], fallback_ids: Container[int] = ()) -> None:
        """A fallback byte that has a token of its own was never seen in training, so healing does not offer it."""
        self.spellings = spellings
        ordinary = {spelling for token, spelling in spellings.items() if token not in fallback_ids}
        usable = (token for token in spellings if token not in fallback_ids or spellings[token] not in ordinary)
        order = sorted(usable, key=spellings.__getitem__)
        self.sorted_ids: Ids = np.array(order, dtype=np.int32)
        self._sorted_spellings = [spellings[token] for token in order]

    def starting_with(self, beginning: bytes) -> tuple[int, int]:
        """The slice of `sorted_ids` whose tokens start with `beginning`, exact matches first."""
        start = bisect.bisect_left(self._sorted_spellings, beginning)
        # No UTF-8 text holds the byte 0xFF, so this sorts after every longer token.
        return start, bisect.bisect_left(self._sorted_spellings, beginning + b"\xff", start)

    def commonest_extensions(self, beginning: bytes, count: int) -> list[bytes]:
        """The spellings that go on from `beginning` and have the lowest ids. BPE learns the commonest tokens first."""
        start, end = self.starting_with(beginning)
        ids = self.sorted_ids[bisect.bisect_right(self._sorted_spellings, beginning, start, end) : end]
        lowest = np.partition(ids, count)[:count] if len(ids) > count else ids
        return [self.spellings[token] for token in lowest.tolist()]

    def spelled(self, spelling: bytes) -> list[int]:
        """Usually one token or none."""
        start = bisect.bisect_left(self._sorted_spellings, spelling)
        end = bisect.bisect_right(self._sorted_spellings, spelling, start)
        return [int(token) for token in self.sorted_ids[start:end]]

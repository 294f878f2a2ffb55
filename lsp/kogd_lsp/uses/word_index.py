"""Tells which of many texts may hold a word. Only hashes are kept, at four bytes for each distinct word of a text."""

import re
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence

_WORD = re.compile(rb"\w+")
_BUCKETS = 2**16


class WordIndex:
    def __init__(self, texts: Iterable[bytes]) -> None:
        self._ranks: dict[int, array[int]] = defaultdict(lambda: array("I"))
        self._count = 0
        for rank, text in enumerate(texts):
            self._count += 1
            for bucket in {zlib.crc32(word) % _BUCKETS for word in set(_WORD.findall(text))}:
                self._ranks[bucket].append(rank)

    def holding(self, name: bytes) -> Sequence[int]:
        """The ranks of the texts that hold a name, and of a few others. A name goes by its longest run of ASCII."""
        word = max(_WORD.findall(name), key=len, default=None)
        return range(self._count) if word is None else self._ranks.get(zlib.crc32(word) % _BUCKETS, ())

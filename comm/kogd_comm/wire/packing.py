"""Context that the daemon already holds travels as hashes.

A text goes as pieces, each either written out or named by its hash. Both ends remember every piece that was written
out, and every text that was joined from several. Pieces end at lines chosen by their content, so an edit changes only
the piece that it falls in, and text keeps its pieces when it moves between the prefix, the suffix and the files.
"""

import hashlib
import sys
import zlib
from collections import OrderedDict
from collections.abc import Iterator

import msgspec

from kogd_comm.wire.codec import MAX_MESSAGE_BYTES, WireError
from kogd_comm.wire.messages import Complete, ContextFile, Packed, PackedFile, Pieces

MAX_PIECES = 16_384  # in one message
_LEAST_CHARACTERS = 48  # shorter text is always written out, and not remembered
_MOST_PIECE_CHARACTERS = 384
_LINES_PER_PIECE = 4  # on average
_ENTRY_BYTES = 160  # a key, and its place in an `OrderedDict`
_CLIENT_MEMORY_BYTES = 2**20  # well under the daemon's, which a user's several editors share
_MOST_PACKED_CHARACTERS = 2**18  # more would push everything else out


class TextCache:
    """An LRU cache of texts by their hashes, which holds at most `capacity_bytes`."""

    def __init__(self, capacity_bytes: int) -> None:
        self._free_bytes = capacity_bytes
        self._texts: OrderedDict[int, str] = OrderedDict()

    def recall(self, name: int) -> str | None:
        if (text := self._texts.get(name)) is not None:
            self._texts.move_to_end(name)
        return text

    def remember(self, text: str) -> None:
        if len(text) < _LEAST_CHARACTERS or self.recall(name := hash_of(text)) is not None:
            return
        self._texts[name] = text
        self._free_bytes -= _cost_bytes(text)
        while self._free_bytes < 0:
            self._free_bytes += _cost_bytes(self._texts.popitem(last=False)[1])


class _SparseComplete(Complete, tag="Complete", frozen=True, omit_defaults=True):
    """Is read as a `Complete`, but leaves out the fields that have their default values, as most have."""


class Packer:
    """The client's side, which keeps track of what it has sent."""

    def __init__(self) -> None:
        self._sent = TextCache(_CLIENT_MEMORY_BYTES)

    def forget(self) -> None:
        self._sent = TextCache(_CLIENT_MEMORY_BYTES)

    def pack(self, request: Complete) -> Complete | Packed:
        texts = texts_of(request)
        if sum(map(len, texts)) > _MOST_PACKED_CHARACTERS or len(texts) > MAX_PIECES // 4:
            return request
        without_texts = msgspec.structs.replace(request, prefix=(), typed="", suffix="", files=())
        return Packed(
            id=request.id,
            request=_SparseComplete(**msgspec.structs.asdict(without_texts)),
            files=tuple(PackedFile(file.path, self._pieces(file.text)) for file in request.files),
            prefix=tuple(map(self._pieces, request.prefix)),
            suffix=self._pieces(request.suffix),
            typed=self._pieces(request.typed),
        )

    def _pieces(self, text: str) -> Pieces:
        if isinstance(whole := self._name_or_text(text), int):
            return (whole,)
        pieces: list[int | str] = []
        for piece in _cut(text):
            pieces.append(self._name_or_text(piece))
            self._sent.remember(piece)
        self._sent.remember(text)
        return tuple(pieces)

    def _name_or_text(self, text: str) -> int | str:
        return text if self._sent.recall(name := hash_of(text)) is None else name


def unpack(packed: Packed, memory: TextCache) -> Complete:
    """The daemon's side. It takes the texts in the order in which `Packer` does, since one may name an earlier one."""
    texts = [*(file.text for file in packed.files), *packed.prefix, packed.suffix, packed.typed]
    if sum(map(len, texts)) > MAX_PIECES:
        raise WireError(f"the message has over {MAX_PIECES:,} pieces; send larger ones", packed.id)
    characters = 0

    def join(pieces: Pieces) -> str:
        nonlocal characters
        found = []
        for piece in pieces:
            if isinstance(piece, str):
                memory.remember(text := piece)
            elif (held := memory.recall(piece)) is not None:
                text = held
            else:
                raise WireError("a hash names text that is not held; send the text", packed.id, "missing")
            found.append(text)
            characters += len(text)
            if characters > MAX_MESSAGE_BYTES:
                raise WireError(f"the text is over the limit of {MAX_MESSAGE_BYTES:,} characters; send less", packed.id)
        whole = "".join(found)
        if len(found) > 1:
            memory.remember(whole)
        return whole

    return msgspec.structs.replace(
        packed.request,
        id=packed.id,
        files=tuple(ContextFile(file.path, join(file.text)) for file in packed.files),
        prefix=tuple(map(join, packed.prefix)),
        suffix=join(packed.suffix),
        typed=join(packed.typed),
    )


def texts_of(request: Complete) -> list[str]:
    return [*request.prefix, request.typed, request.suffix, *(file.text for file in request.files)]


def hash_of(text: str) -> int:
    """64 bits are enough, because a hash is only ever looked up among a few thousand texts of one user's."""
    return int.from_bytes(hashlib.blake2b(_utf8(text), digest_size=8).digest())


def _cut(text: str) -> Iterator[str]:
    piece = ""
    for line in text.splitlines(keepends=True):
        for start in range(0, len(line), _MOST_PIECE_CHARACTERS):
            run = line[start : start + _MOST_PIECE_CHARACTERS]
            piece += run
            is_boundary = len(piece) >= _LEAST_CHARACTERS and zlib.crc32(_utf8(run)) % _LINES_PER_PIECE == 0
            if is_boundary or len(piece) >= _MOST_PIECE_CHARACTERS:
                yield piece
                piece = ""
    if piece:
        yield piece


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # the codec is what refuses half of a pair


def _cost_bytes(text: str) -> int:
    # Not `getsizeof(text)` alone, which grows when something caches the text's UTF-8.
    return _ENTRY_BYTES + sys.getsizeof("") + len(text) * (1 if text.isascii() else 4)

"""Parses the start of a GGUF file: its metadata and its table of tensors.

The gguf package's own reader needs the whole file on disk, takes many seconds over a large vocabulary, and believes
every length that a file states. This one reads a stream, so a model on the hub can be judged before it is downloaded.
"""

import itertools
import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import gguf
import msgspec

MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_MAX_HEADER_BYTES = 128 * 2**20  # the largest vocabularies take a tenth of this
_MAX_DIMENSIONS = 4
_STRING, _ARRAY = gguf.GGUFValueType.STRING, gguf.GGUFValueType.ARRAY
_SCALAR_CODES = dict(zip((*range(8), *range(10, 13)), "BbHhIif?Qqd", strict=True))  # for `struct`, by value type
_LENGTH = struct.Struct("<Q")


class GgufTensor(msgspec.Struct, frozen=True, array_like=True):
    type_id: int
    shape: tuple[int, ...]  # in PyTorch's order, which is the reverse of the file's
    offset: int  # from the start of its file
    size_bytes: int  # 0 for a type that is newer than the gguf package
    part: int = 0  # which file of a split model holds it

    @property
    def type_name(self) -> str:
        known = self.type_id in gguf.GGML_QUANT_SIZES
        return gguf.GGMLQuantizationType(self.type_id).name if known else f"type {self.type_id}"


class GgufHeader(NamedTuple):
    metadata: dict[str, Any]
    tensors: dict[str, GgufTensor]


def parse_header(chunks: Iterator[bytes], file_bytes: int, part: int = 0) -> GgufHeader:
    """Raises a `ValueError` unless every size in the header agrees with the others and with the file's own."""
    stream = _Stream(chunks, file_bytes)
    if file_bytes < len(MAGIC) or stream.unpack("4s") != (MAGIC,):
        raise ValueError("it does not begin as a GGUF file does")
    version, tensor_count, key_count = stream.unpack("IQQ")
    if version not in _VERSIONS:
        raise ValueError(f"it is of GGUF version {version}, and kogd reads the little-endian versions 2 and 3")
    metadata = {stream.string(): stream.value(*stream.unpack("I")) for _ in range(stream.plausible(key_count))}
    entries = [(stream.string(), *_tensor_entry(stream)) for _ in range(stream.plausible(tensor_count))]
    alignment = metadata.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
    if not isinstance(alignment, int) or alignment <= 0 or alignment.bit_count() != 1:
        raise ValueError(f"its alignment, {alignment!r}, is not a power of two")
    data_start = stream.position + -stream.position % alignment
    tensors = {
        name: GgufTensor(type_id, shape, data_start + offset, _size_bytes(name, type_id, shape), part)
        for name, shape, type_id, offset in entries
    }
    if len(tensors) < len(entries):
        raise ValueError("it lists a tensor twice")
    _check_extents(tensors, alignment, file_bytes)
    return GgufHeader(metadata, tensors)


def _tensor_entry(stream: "_Stream") -> tuple[tuple[int, ...], int, int]:
    (dimensions,) = stream.unpack("I")
    if not 0 < dimensions <= _MAX_DIMENSIONS:
        raise ValueError(f"it gives a tensor {dimensions} dimensions")
    *sizes, type_id, offset = stream.unpack(f"{dimensions}QIQ")
    return tuple(reversed(sizes)), type_id, offset


def _size_bytes(name: str, type_id: int, shape: tuple[int, ...]) -> int:
    if type_id not in gguf.GGML_QUANT_SIZES:
        return 0
    block_weights, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType(type_id)]
    if shape[-1] % block_weights:
        raise ValueError(f"the rows of {name} have {shape[-1]} weights, which do not fill blocks of {block_weights}")
    return math.prod(shape) // block_weights * block_bytes


def _check_extents(tensors: dict[str, GgufTensor], alignment: int, file_bytes: int) -> None:
    in_order = sorted(tensors.items(), key=lambda item: item[1].offset)
    for (name, tensor), (_, following) in itertools.pairwise(in_order):
        room_bytes = following.offset - tensor.offset
        if tensor.size_bytes and not 0 <= room_bytes - tensor.size_bytes < alignment:
            raise ValueError(
                f"{name}, as {tensor.type_name} {list(tensor.shape)}, takes {tensor.size_bytes:,} bytes, "
                f"but the next tensor begins after {room_bytes:,}"
            )
    if in_order and (end := in_order[-1][1].offset + in_order[-1][1].size_bytes) > file_bytes:
        raise ValueError(f"its tensors end at byte {end:,}, and it has only {file_bytes:,}")


class _Stream:
    def __init__(self, chunks: Iterator[bytes], file_bytes: int) -> None:
        self._chunks, self._limit = chunks, min(file_bytes, _MAX_HEADER_BYTES)
        self._buffer, self.position = bytearray(), 0

    def plausible(self, count: int) -> int:
        """Each item takes at least a byte, so a false count is refused before anything is allocated for it."""
        if self.position + count > self._limit:
            raise ValueError(f"at byte {self.position:,} its header calls for {count:,} more, which it cannot have")
        return count

    def unpack(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack_from(f"<{codes}", self._buffer, self._advance(struct.calcsize(f"<{codes}")))

    def string(self) -> str:
        start = self._advance(*_LENGTH.unpack_from(self._buffer, self._advance(_LENGTH.size)))
        return self._buffer[start : self.position].decode(errors="replace")

    def value(self, value_type: int) -> Any:
        if value_type != _ARRAY:
            return self._values(value_type, 1)[0]
        item_type, count = self.unpack("IQ")
        return self._values(item_type, self.plausible(count))

    def _values(self, value_type: int, count: int) -> list[Any]:
        if value_type == _STRING:
            return [self.string() for _ in range(count)]
        if value_type not in _SCALAR_CODES:
            raise ValueError(f"at byte {self.position:,} its header has a value of the unknown type {value_type}")
        return list(self.unpack(f"{count}{_SCALAR_CODES[value_type]}"))

    def _advance(self, size_bytes: int) -> int:
        """Buffers that many more bytes, and returns where they start."""
        start, end = self.position, self.position + size_bytes
        if end > len(self._buffer):
            self.plausible(size_bytes)
            while end > len(self._buffer):
                if (chunk := next(self._chunks, None)) is None:
                    raise ValueError(f"it ends within its header, at byte {len(self._buffer):,}")
                self._buffer += chunk
        self.position = end
        return start

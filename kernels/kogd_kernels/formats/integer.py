"""Integer weights with grouped scales: `scale * (code - centre) + offset`, where the centre is `2 ** (bits - 1)`.

Each row of a cell is two groups of 32 columns. A cell holds planes of codes, and then its groups' float16 headers.
Within a plane, and among the headers, each of the cell's eight rows is contiguous.

    Format       Bytes for each row of a cell     A group's header   Bits a weight
    int4         nibbles (32)                     scale, offset      5
    int6         nibbles (32), bit pairs (16)     flexible           7
    int8         first group (32), second (32)    scale              8.5
    int8_affine  first group (32), second (32)    flexible           9

Byte i of the nibbles has column i in its low half and column 32 + i in its high half. Byte i of the bit pairs has the
top two bits of columns i, 16 + i, 32 + i and 48 + i, from the lowest up. A flexible header is a scale and an offset if
a flag is set, which takes the place of its second number's last bit. Otherwise it is two scales, for 16 columns each.
So one matrix, or one stack of layers, can mix tensors of both kinds, as a Q4_K_M file does.

To load a checkpoint's own codes, describe each stored tensor by a `Coding`, allocate a matrix in the `narrowest_format`
of all that it will hold, and call `copy_codes_` on it or on any view of it. The codes are always kept exactly:

    Stored as                Coding                Narrowest     Scales and offsets
    Q4_0, symmetric W4A16    Coding(4, 32, False)  int4          exact
    Q4_K, AWQ, GPTQ-Int4     Coding(4, 32, True)   int4          rounded to float16
    Q5_0                     Coding(5, 32, False)  int6          exact
    Q5_K                     Coding(5, 32, True)   int6          rounded to float16; offsets lose one more bit
    Q6_K                     Coding(6, 16, False)  int6          rounded to float16; every other loses one more bit
    Q8_0, symmetric W8A16    Coding(8, 32, False)  int8          exact
    asymmetric W8A16         Coding(8, 32, True)   int8_affine   exact scales; offsets as for Q5_K
"""

import enum
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import torch
from torch.nn import functional

from kogd_kernels.formats.contract import CELL_COLUMNS, CELL_OUTPUTS, QuantisedMatrix, WeightFormat
from kogd_kernels.formats.scale_search import fit_affine, fit_symmetric

GROUP_COLUMNS = 32
PLANE_BYTES = CELL_OUTPUTS * GROUP_COLUMNS  # of a cell's first plane
_HALF_GROUP = GROUP_COLUMNS // 2
# How many weights are converted at a time. This bounds the temporary memory, and on a CPU keeps it in the cache.
_CPU_CHUNK, _GPU_CHUNK = 2**19, 2**24


class Header(enum.IntEnum):
    SCALE, AFFINE, FLEXIBLE = range(3)

    @property
    def numbers(self) -> int:
        return 1 if self is Header.SCALE else 2


class Coding(NamedTuple):
    """How a checkpoint stores a tensor: as unsigned codes, with a scale for each `group` columns of a row.

    With offsets, a weight is `scale * code + offset`. Without, it is `scale * (code - 2 ** (bits - 1))`.
    """

    bits: int
    group: int
    has_offsets: bool


class IntegerMatrix(QuantisedMatrix):
    BITS: ClassVar[int]
    HEADER: ClassVar[Header]
    PLANES: ClassVar[tuple[int, ...]]  # each one's bytes for a row of a cell

    @classmethod
    def holds(cls, coding: Coding) -> bool:
        if coding.bits > cls.BITS or (coding.has_offsets and cls.HEADER is Header.SCALE):
            return False
        takes_halves = cls.HEADER is Header.FLEXIBLE and not coding.has_offsets
        return coding.group % (_HALF_GROUP if takes_halves else GROUP_COLUMNS) == 0

    def to(self, dtype: torch.dtype) -> torch.Tensor:
        values = torch.empty(self.shape, dtype=dtype, device=self.cells.device)
        for chunk, index in self._chunks():
            values[index] = chunk._dequantised()[..., : self.columns]
        return values

    def copy_(self, values: torch.Tensor) -> None:
        """Quantises. Where the format has offsets, it searches for the scale and offset with the least error."""
        for chunk, index in self._chunks():
            groups = chunk._in_groups(values[index]).float()
            if self.HEADER is Header.AFFINE:
                chunk._store(*fit_affine(groups, self.BITS))
            else:
                chunk._store(*fit_symmetric(groups, self.BITS), None)

    def copy_codes_(
        self,
        coding: Coding,
        codes: torch.Tensor,
        scales: torch.Tensor,
        offsets: torch.Tensor | None = None,
        first_column: int = 0,
    ) -> None:
        """Takes a checkpoint's codes as they are. `codes` is uint8 and has this view's shape.

        `scales` and `offsets` are `[..., outputs, groups]` in any float type, and cover whole stored rows. If the codes
        are a column shard, `first_column` says where it starts in those rows, so a shard may cut through a group.
        """
        if not self.holds(coding) or coding.has_offsets != (offsets is not None) or codes.shape != self.shape:
            raise ValueError(f"{type(self).__name__} {list(self.shape)} cannot take {coding} {list(codes.shape)}")
        device, their_centre = self.cells.device, 2 ** (coding.bits - 1)
        step = _HALF_GROUP if coding.group % GROUP_COLUMNS else GROUP_COLUMNS
        starts = torch.arange(0, self.cells.shape[-2] * CELL_COLUMNS, step, device=device)
        groups, is_held = (
            ((first_column + starts) // coding.group).clamp(max=scales.shape[-1] - 1),
            starts < self.columns,
        )
        for chunk, index in self._chunks():
            own_scales = scales[index].to(device)[..., groups].float() * is_held
            own_offsets = None
            if offsets is not None:
                own_offsets = offsets[index].to(device)[..., groups].float() * is_held + their_centre * own_scales
            own_codes = chunk._in_groups(codes[index]) + (2 ** (self.BITS - 1) - their_centre)
            chunk._store(own_codes, own_scales, own_offsets)

    def _chunks(self) -> Iterator[tuple[Self, tuple[int | slice, ...]]]:
        """Runs of one matrix's rows, each with its index into the tensor that this stands for."""
        if self.cells.dim() > 3:
            for number in range(len(self.cells)):
                yield from ((chunk, (number, *index)) for chunk, index in self[number]._chunks())
            return
        tile_rows = CELL_OUTPUTS // 2 * len(self.parities)
        tiles = max(1, (_CPU_CHUNK if self.cells.is_cpu else _GPU_CHUNK) // (tile_rows * self.columns))
        for first in range(0, len(self.cells), tiles):
            rows = slice(first * tile_rows, (first + tiles) * tile_rows)
            yield replace(self, cells=self.cells[first : first + tiles]), (rows,)

    def _in_groups(self, rows: torch.Tensor) -> torch.Tensor:
        padded = functional.pad(rows.to(self.cells.device), (0, -self.columns % CELL_COLUMNS))
        return padded.reshape(len(rows), -1, GROUP_COLUMNS)

    def _sections(self) -> list[torch.Tensor]:
        """The planes and then the headers, as `[tiles, 4, parities, cells, bytes]`, which is the matrix's own order."""
        widths = [CELL_OUTPUTS * width for width in (*self.PLANES, 4 * self.HEADER.numbers)]
        held = slice(self.parities.start, self.parities.stop)
        parts = self.cells.split_with_sizes(widths, dim=-1)
        return [torch.unflatten(part, -1, (CELL_OUTPUTS // 2, 2, -1))[..., held, :].movedim(1, 3) for part in parts]

    def _store(self, codes: torch.Tensor, scales: torch.Tensor, offsets: torch.Tensor | None) -> None:
        """Takes codes `[rows, groups, 32]`, and a scale for each group or for each half of one."""
        rows, groups, _ = codes.shape
        scales = scales.reshape(rows, groups, -1)
        if self.HEADER is Header.SCALE:
            headers = scales.half()
        elif scales.shape[-1] == 2:
            headers = scales.half()
            headers.view(torch.int16)[..., 1].bitwise_and_(~1)
        else:
            offsets = torch.zeros_like(scales) if offsets is None else offsets.reshape(scales.shape)
            headers = torch.cat([scales, offsets], dim=-1).half()
            if self.HEADER is Header.FLEXIBLE:
                headers.view(torch.int16)[..., 1].bitwise_or_(1)
        first, second = codes.view(rows, -1, 2, GROUP_COLUMNS).unbind(2)
        planes = [first, second] if self.BITS == 8 else [first & 15 | second << 4]
        if self.BITS == 6:
            tops = (codes >> 4).view(rows, -1, 4, _HALF_GROUP).unbind(2)
            planes.append(tops[0] | tops[1] << 2 | tops[2] << 4 | tops[3] << 6)
        for section, part in zip(self._sections(), [*planes, headers.view(torch.uint8)], strict=True):
            section.copy_(part.reshape(section.shape))

    def _dequantised(self) -> torch.Tensor:
        """float32 `[rows, padded columns]`."""
        *planes, header_bytes = self._sections()
        codes = torch.cat(planes if self.BITS == 8 else [planes[0] & 15, planes[0] >> 4], dim=-1)
        if self.BITS == 6:
            codes |= torch.cat([planes[1] << 4, planes[1] << 2, planes[1], planes[1] >> 2], dim=-1) & 0x30
        values = codes.view(-1, 2, _HALF_GROUP).float().sub_(2 ** (self.BITS - 1))
        headers = header_bytes.contiguous().view(torch.float16).view(-1, self.HEADER.numbers, 1)
        scales, offsets = headers[:, :1].float(), headers[:, 1:].float()
        if self.HEADER is Header.FLEXIBLE:
            bits = headers[:, 1:].view(torch.int16)
            has_offset, second = (bits & 1).bool(), (bits & ~1).view(torch.float16).float()
            scales, offsets = torch.cat([scales, scales.where(has_offset, second)], dim=1), second * has_offset
        values.mul_(scales)
        return (values if self.HEADER is Header.SCALE else values.add_(offsets)).view(self.shape[0], -1)


class Int4Matrix(IntegerMatrix):
    BITS, HEADER, PLANES = 4, Header.AFFINE, (32,)


class Int6Matrix(IntegerMatrix):
    BITS, HEADER, PLANES = 6, Header.FLEXIBLE, (32, 16)


class Int8Matrix(IntegerMatrix):
    BITS, HEADER, PLANES = 8, Header.SCALE, (32, 32)


class Int8AffineMatrix(IntegerMatrix):
    BITS, HEADER, PLANES = 8, Header.FLEXIBLE, (32, 32)


def _format(name: str, kind: type[IntegerMatrix]) -> WeightFormat:
    return WeightFormat(name, kind, kind.BITS, cell_bytes=CELL_OUTPUTS * (sum(kind.PLANES) + 4 * kind.HEADER.numbers))


INT4, INT6 = _format("int4", Int4Matrix), _format("int6", Int6Matrix)
INT8, INT8_AFFINE = _format("int8", Int8Matrix), _format("int8_affine", Int8AffineMatrix)
INTEGER_FORMATS = (INT4, INT6, INT8, INT8_AFFINE)  # from the narrowest


def narrowest_format(*codings: Coding) -> WeightFormat:
    """The smallest format that holds tensors of all these codings without requantising them."""
    for candidate in INTEGER_FORMATS:
        assert issubclass(candidate.matrix_type, IntegerMatrix)
        if all(map(candidate.matrix_type.holds, codings)):
            return candidate
    raise ValueError(
        f"only codes of up to 8 bits are supported, in groups of a multiple of {GROUP_COLUMNS} columns "
        f"(or of {_HALF_GROUP}, without offsets)"
    )

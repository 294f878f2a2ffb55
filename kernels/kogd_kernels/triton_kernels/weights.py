"""Reads a block of a matrix, in either weight format."""

from dataclasses import dataclass
from typing import Self

import torch
import triton
import triton.language as tl

from kogd_kernels import fp8

_CELL_OUTPUTS, _CELL_COLUMNS = tl.constexpr(fp8.CELL_OUTPUTS), tl.constexpr(fp8.CELL_COLUMNS)
_CELL_CODE_BYTES, _CELL_BYTES = tl.constexpr(fp8.CELL_CODE_BYTES), tl.constexpr(fp8.CELL_BYTES)


@dataclass(frozen=True)
class Card:
    """What the kernels need to know of the GPU."""

    converts_fp8: bool = False
    pipeline_stages: int = 2  # of a matrix product; each takes up to 32 kB of shared memory

    @classmethod
    def with_capability(cls, capability: tuple[int, int] | None) -> Self:
        """None stands for AMD, whose own FP8 type has another range."""
        if capability is None:
            return cls()
        return cls(capability >= (8, 9), 4 if capability in ((8, 0), (9, 0)) else 3)

    @classmethod
    def of(cls, device: torch.device) -> Self:
        is_nvidia = device.type == "cuda" and torch.version.hip is None
        return cls.with_capability(torch.cuda.get_device_capability(device) if is_nvidia else None)


@triton.jit
def load_cells(
    cells: tl.tensor, rows: tl.tensor, cell_columns: tl.tensor, COLUMNS: tl.constexpr, CONVERTS_FP8: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """FP8 weights as float16 codes `[..., 64]` and float32 scales `[..., 1]`. `rows` and `cell_columns` broadcast to
    `[..., 1]`, and must lie inside the matrix."""
    row_cells: tl.constexpr = (COLUMNS + _CELL_COLUMNS - 1) // _CELL_COLUMNS
    cell = cells + (rows // _CELL_OUTPUTS * row_cells + cell_columns) * _CELL_BYTES
    codes = tl.load(cell + rows % _CELL_OUTPUTS * _CELL_COLUMNS + tl.arange(0, _CELL_COLUMNS))
    scales = tl.load((cell + _CELL_CODE_BYTES).to(tl.pointer_type(tl.float32)) + rows % 2)
    if CONVERTS_FP8:
        values = codes.to(tl.float8e4nv, bitcast=True).to(tl.float16)
    else:
        # Moved into a float16's fields, an e4m3 number is 256 times too small, subnormals included.
        bits = codes.to(tl.uint16)
        values = ((bits & 0x80) << 8 | (bits & 0x7F) << 7).to(tl.float16, bitcast=True)
        scales *= 256
    return values, scales

"""Dequantises a matrix for one use: some of an embedding's rows, or all of a projection's for cuBLAS."""

import torch
import triton
import triton.language as tl

from kogd_kernels.formats.contract import CELL_COLUMNS, CELL_OUTPUTS, Matrix, storage
from kogd_kernels.triton_kernels.formats import GpuTraits, device_function

_BLOCK_ROWS, _BLOCK_CELLS, _WARPS = CELL_OUTPUTS, 8, 4


@triton.jit(do_not_specialize=["count"])
def _dequantise(
    weight: tl.tensor,
    chosen: tl.tensor | None,
    values: tl.tensor,
    count: tl.tensor,
    COLUMNS: tl.constexpr,
    LOAD: tl.constexpr,
    VARIANT: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_CELLS: tl.constexpr,
) -> None:
    across: tl.constexpr = (COLUMNS + BLOCK_CELLS * 64 - 1) // (BLOCK_CELLS * 64)
    places = tl.program_id(0) // across * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None, None]
    rows = tl.minimum(places, count - 1)
    if chosen is not None:
        rows = tl.load(chosen + rows).to(tl.int32)
    start, cells = tl.program_id(0) % across * BLOCK_CELLS * 64, tl.arange(0, BLOCK_CELLS)[None, :, None]
    columns = start + cells * 64 + tl.arange(0, 64)
    weights = LOAD(weight, rows, start, cells, COLUMNS, VARIANT)
    tl.store(values + places * COLUMNS + columns, weights, (places < count) & (columns < COLUMNS))


def dequantise(gpu: GpuTraits, matrix: Matrix, dtype: torch.dtype, rows: torch.Tensor | None = None) -> torch.Tensor:
    """The matrix or stack of matrices as a plain tensor, or only the given rows of a matrix."""
    stored, columns = storage(matrix), matrix.shape[-1]
    values = stored.new_empty(matrix.shape if rows is None else (len(rows), columns), dtype=dtype)
    count = values.numel() // columns
    programs = triton.cdiv(count, _BLOCK_ROWS) * triton.cdiv(columns, _BLOCK_CELLS * CELL_COLUMNS)
    load = device_function("load", matrix, gpu)
    _dequantise[(programs,)](stored, rows, values, count, columns, *load, _BLOCK_ROWS, _BLOCK_CELLS, num_warps=_WARPS)
    return values

"""Many tokens' products that cuBLAS cannot do: with FP8 weights, and with each token's own experts."""

import torch
import triton
import triton.language as tl

from kogd_kernels import fp8
from kogd_kernels.triton_kernels.routing import Groups
from kogd_kernels.triton_kernels.weights import Card, load_cells

# For a program's rows: its outputs and its warps. Few rows need thin programs, or most of the GPU stands idle.
_TILES = {16: (64, 4), 64: (128, 4), 128: (128, 8)}
_WANTED_PROGRAMS = 256
_MOST_PARTS, _LEAST_PART_CELLS = 8, 4


@triton.jit(do_not_specialize=["tokens"])
def _matrix_product(
    inputs: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor | None,
    members: tl.tensor | None,
    counts: tl.tensor | None,
    blocks: tl.tensor | None,
    shares: tl.tensor | None,
    outputs: tl.tensor,
    tokens: tl.tensor,
    MATRICES: tl.constexpr,
    WEIGHT_STRIDE: tl.constexpr,
    ROWS_PER_INPUT: tl.constexpr,
    OUTPUTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PARTS: tl.constexpr,
    GATED: tl.constexpr,
    CONVERTS_FP8: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
) -> None:
    # Each matrix's rows are cut into blocks, and the second axis numbers the blocks of all matrices.
    block, part = tl.program_id(1), tl.program_id(2) if PARTS > 1 else 0
    if members is None:
        matrix = block // tl.cdiv(tokens, BLOCK_ROWS)
        places = block % tl.cdiv(tokens, BLOCK_ROWS) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
        exists, rows = places < tokens, matrix * tokens + tl.minimum(places, tokens - 1)
    else:
        if block >= tl.load(counts + MATRICES):  # The grid is sized for the worst spread of tokens.
            return
        start = tl.load(blocks + block)
        matrix, places = start // tokens, start % tokens + tl.arange(0, BLOCK_ROWS)
        exists = places < tl.minimum(tl.load(counts + matrix), tokens)
        rows = tl.load(members + matrix * tokens + places, exists, 0)

    weight += matrix.to(tl.int64) * WEIGHT_STRIDE
    features = tl.program_id(0) * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)
    read_features = tl.minimum(features, OUTPUTS - 1)[:, None]
    input_rows = inputs + (rows // ROWS_PER_INPUT)[None, :] * COLUMNS
    # The weights are the left operand, which tensor cores take from registers, where FP8 has just been converted.
    sums = tl.zeros((BLOCK_OUTPUTS, BLOCK_ROWS), tl.float32)
    part_cells: tl.constexpr = (COLUMNS + 63) // 64 // PARTS
    for step in range(part_cells):
        cell = part * part_cells + step
        columns = cell * 64 + tl.arange(0, 64)
        inside = (columns < COLUMNS) | (COLUMNS % 64 == 0)
        values = tl.load(input_rows + columns[:, None], inside[:, None] & exists[None, :], 0.0)
        if weight.dtype.element_ty == tl.uint8:
            codes, scales = load_cells(weight, read_features, cell, COLUMNS, CONVERTS_FP8)
            # Scaling the products keeps the weights exact. It also makes each product finish before its operand's
            # registers are refilled: left to run on, Triton 3.6's Hopper code now and then read the next cell's.
            sums += tl.dot(codes.to(values.dtype), values) * scales
        else:
            weights = tl.load(weight + read_features.to(tl.int64) * COLUMNS + columns[None, :], inside[None, :], 0.0)
            sums = tl.dot(weights, values, sums)

    if bias is not None:
        sums += tl.where(part == 0, tl.load(bias + read_features).to(tl.float32), 0.0)
    if shares is not None:
        sums *= tl.load(shares + rows)[None, :]
    if GATED:
        gate, up = sums.trans().reshape(BLOCK_ROWS, BLOCK_OUTPUTS // 2, 2).split()
        pairs = tl.program_id(0) * (BLOCK_OUTPUTS // 2) + tl.arange(0, BLOCK_OUTPUTS // 2)[None, :]
        is_inside = exists[:, None] & (pairs < OUTPUTS // 2)
        tl.store(outputs + rows[:, None] * (OUTPUTS // 2) + pairs, gate * tl.sigmoid(gate) * up, is_inside)
    else:
        is_inside = exists[None, :] & (features < OUTPUTS)[:, None]
        tl.store(outputs + (rows[None, :] * PARTS + part) * OUTPUTS + features[:, None], sums, is_inside)


def block_rows_for(rows: int, matrices: int) -> int:
    """How many rows a program takes, when these are spread over so many matrices."""
    rows_per_matrix = triton.cdiv(rows, matrices)
    return 16 if rows_per_matrix <= 16 else 64 if rows_per_matrix <= 128 else 128


def _parts(output_blocks: int, columns: int) -> int:
    """A program's loop is bound by latency, so one with few others beside it should be short."""
    cells = triton.cdiv(columns, 64)
    most = min(_MOST_PARTS, _WANTED_PROGRAMS // output_blocks, cells // _LEAST_PART_CELLS)
    return next((parts for parts in range(most, 1, -1) if cells % parts == 0), 1)


def matrix_product(
    card: Card,
    inputs: torch.Tensor,
    weight: fp8.Matrix,
    bias: torch.Tensor | None = None,
    *,
    gated: bool = False,
    dtype: torch.dtype | None = None,
    in_parts: bool = False,
    groups: Groups | None = None,
    shares: torch.Tensor | None = None,
) -> torch.Tensor:
    """`[tokens, columns]` times a matrix, or a stack of those times a stack of matrices; `gated` as silu(gate) * up.

    `in_parts` gives `[tokens, parts, outputs]`, for the next kernel to add up. With `groups`, the stack is of experts
    and the result has a row for each assignment, times its share if given. The input then has a row for each token,
    or for each assignment.
    """
    *stack, features, columns = weight.shape
    matrices, stored, shape = stack[0] if stack else 1, fp8.storage(weight), inputs.shape[:-1]
    if groups is None:
        tokens, block_rows = shape[-1], block_rows_for(shape.numel(), matrices)
        row_blocks, rows_per_input = matrices * triton.cdiv(tokens, block_rows), 1
    else:
        tokens, block_rows, row_blocks = groups.members.shape[1], groups.block_rows, len(groups.blocks)
        shape, rows_per_input = torch.Size([groups.assignments]), groups.assignments // len(inputs)
    block_outputs, warps = _TILES[block_rows]
    output_blocks = triton.cdiv(features, block_outputs)
    parts = _parts(output_blocks, columns) if in_parts and block_rows < max(_TILES) else 1
    outputs = inputs.new_empty(
        *shape, *[parts] * in_parts, features // 2 if gated else features, dtype=torch.float32 if parts > 1 else dtype
    )
    listing = (None, None, None) if groups is None else (groups.members, groups.counts, groups.blocks)
    _matrix_product[(output_blocks, row_blocks, parts)](
        *(inputs, stored, bias, *listing, shares, outputs, tokens),
        *(matrices, stored.stride(0) if stack else 0, rows_per_input, features, columns, parts, gated),
        *(card.converts_fp8, block_rows, block_outputs),
        num_warps=warps,
        num_stages=card.pipeline_stages,
    )
    return outputs

"""Many tokens' products that cuBLAS cannot do: with FP8 weights, and with each token's own experts."""

import torch
import triton
import triton.language as tl

from kogd_kernels import fp8
from kogd_kernels.triton_kernels.routing import Groups
from kogd_kernels.triton_kernels.weights import Card, load_cells


@triton.jit(do_not_specialize=["tokens"])
def _matrix_product(
    inputs: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor | None,
    members: tl.tensor | None,
    counts: tl.tensor | None,
    shares: tl.tensor | None,
    outputs: tl.tensor,
    tokens: tl.tensor,
    MATRICES: tl.constexpr,
    WEIGHT_STRIDE: tl.constexpr,
    ROWS_PER_INPUT: tl.constexpr,
    OUTPUTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    GATED: tl.constexpr,
    CONVERTS_FP8: tl.constexpr,
    BLOCK_MATRICES: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
) -> None:
    # Each matrix's rows are cut into blocks, and the second axis numbers the blocks of all matrices.
    block = tl.program_id(1)
    if members is None:
        matrix = block // tl.cdiv(tokens, BLOCK_ROWS)
        places = block % tl.cdiv(tokens, BLOCK_ROWS) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
        exists, rows = places < tokens, matrix * tokens + tl.minimum(places, tokens - 1)
    else:
        matrices = tl.arange(0, BLOCK_MATRICES)
        blocks = tl.cdiv(tl.load(counts + matrices, matrices < MATRICES, 0), BLOCK_ROWS)
        is_before = tl.cumsum(blocks) <= block
        matrix = tl.sum(is_before.to(tl.int32))
        if matrix >= MATRICES:  # The grid is sized for the worst spread of tokens.
            return
        places = (block - tl.sum(tl.where(is_before, blocks, 0))) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
        count = tl.load(counts + matrix)
        exists, rows = places < count, tl.load(members + matrix * tokens + tl.minimum(places, count - 1))

    weight += matrix.to(tl.int64) * WEIGHT_STRIDE
    features = tl.program_id(0) * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)
    read_features = tl.minimum(features, OUTPUTS - 1)[:, None]
    input_rows = inputs + (rows // ROWS_PER_INPUT)[None, :] * COLUMNS
    # The weights are the left operand, which tensor cores take from registers, where FP8 has just been converted.
    sums = tl.zeros((BLOCK_OUTPUTS, BLOCK_ROWS), tl.float32)
    for cell in range((COLUMNS + 63) // 64):
        columns = cell * 64 + tl.arange(0, 64)
        inside = (columns < COLUMNS) | (COLUMNS % 64 == 0)
        values = tl.load(input_rows + columns[:, None], inside[:, None], 0.0)
        if weight.dtype.element_ty == tl.uint8:
            codes, scales = load_cells(weight, read_features, cell, COLUMNS, CONVERTS_FP8)
            # Scaling the products keeps the weights exact. It also makes each product finish before its operand's
            # registers are refilled: left to run on, Triton 3.6's Hopper code now and then read the next cell's.
            sums += tl.dot(codes.to(values.dtype), values) * scales
        else:
            weights = tl.load(weight + read_features * COLUMNS + columns[None, :], inside[None, :], 0.0)
            sums = tl.dot(weights, values, sums)

    if bias is not None:
        sums += tl.load(bias + read_features).to(tl.float32)
    if shares is not None:
        sums *= tl.load(shares + rows)[None, :]
    if GATED:
        gate, up = sums.trans().reshape(BLOCK_ROWS, BLOCK_OUTPUTS // 2, 2).split()
        pairs = tl.program_id(0) * (BLOCK_OUTPUTS // 2) + tl.arange(0, BLOCK_OUTPUTS // 2)[None, :]
        is_inside = exists[:, None] & (pairs < OUTPUTS // 2)
        tl.store(outputs + rows[:, None] * (OUTPUTS // 2) + pairs, gate * tl.sigmoid(gate) * up, is_inside)
    else:
        is_inside = exists[None, :] & (features < OUTPUTS)[:, None]
        tl.store(outputs + rows[None, :] * OUTPUTS + features[:, None], sums, is_inside)


def _blocks(rows_per_matrix: int) -> tuple[int, int, int]:
    """A program's rows, its outputs and its warps. Few rows need thin programs, or most of the GPU stands idle."""
    if rows_per_matrix <= 16:
        return 16, 64, 4
    return (64, 128, 4) if rows_per_matrix <= 128 else (128, 128, 8)


def matrix_product(
    card: Card,
    inputs: torch.Tensor,
    weight: fp8.Matrix,
    bias: torch.Tensor | None = None,
    *,
    gated: bool = False,
    dtype: torch.dtype | None = None,
    groups: Groups | None = None,
    shares: torch.Tensor | None = None,
) -> torch.Tensor:
    """`[tokens, columns]` times a matrix, or a stack of those times a stack of matrices; `gated` as silu(gate) * up.

    With `groups`, the stack is of experts and the result has a row for each assignment, times its share if given.
    The input then has a row for each token, or for each assignment.
    """
    *stack, features, columns = weight.shape
    matrices, stored = stack[0] if stack else 1, fp8.storage(weight)
    tokens = inputs.shape[-2] if groups is None else groups.members.shape[1]
    rows = matrices * tokens if groups is None else tokens * groups.per_token
    block_rows, block_outputs, warps = _blocks(triton.cdiv(rows, matrices))
    row_blocks = (
        matrices * triton.cdiv(tokens, block_rows) if groups is None else min(rows, rows // block_rows + matrices)
    )
    shape = inputs.shape[:-1] if groups is None else (rows,)
    outputs = inputs.new_empty(*shape, features // 2 if gated else features, dtype=dtype)
    _matrix_product[(triton.cdiv(features, block_outputs), row_blocks)](
        *(inputs, stored, bias, groups and groups.members, groups and groups.counts, shares, outputs, tokens),
        *(matrices, stored.stride(0) if stack else 0, rows // inputs.shape[:-1].numel(), features, columns, gated),
        *(card.converts_fp8, triton.next_power_of_2(matrices), block_rows, block_outputs),
        num_warps=warps,
        num_stages=card.pipeline_stages,
    )
    return outputs

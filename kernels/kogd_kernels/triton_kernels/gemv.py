"""One token's GEMV with one or several matrices, fused with the RMSNorm before it and the epilogue after it."""

import torch
import triton
import triton.language as tl

from kogd_kernels.formats.contract import Matrix, storage
from kogd_kernels.triton_kernels.formats import GpuTraits, device_function

# Many thin programs keep the most loads in flight. On an H100 they were at or near the best for every shape.
_BLOCK_OUTPUTS, _BLOCK_COLUMNS, _WARPS = 2, 512, 2


@triton.jit
def _gemv(
    inputs: tl.tensor,
    gain: tl.tensor | None,
    weight: tl.tensor,
    bias: tl.tensor | None,
    chosen: tl.tensor | None,
    row_weights: tl.tensor | None,
    outputs: tl.tensor,
    epsilon: tl.tensor,
    INPUT_STRIDE: tl.constexpr,
    WEIGHT_STRIDE: tl.constexpr,
    OUTPUTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    GATED: tl.constexpr,
    ACCUMULATE: tl.constexpr,
    LOAD: tl.constexpr,
    VARIANT: tl.constexpr,
    BLOCK_OUTPUTS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
) -> None:
    product = tl.program_id(1)
    inputs += product * INPUT_STRIDE
    # A padding token has the expert -1; graphs are captured with nothing but padding.
    weight += (product if chosen is None else tl.maximum(tl.load(chosen + product), 0)).to(tl.int64) * WEIGHT_STRIDE
    rows = tl.program_id(0) * BLOCK_OUTPUTS + tl.arange(0, BLOCK_OUTPUTS)
    read_rows = tl.minimum(rows, OUTPUTS - 1)
    cells = tl.arange(0, BLOCK_COLUMNS // 64)[None, :, None]
    products = tl.zeros((BLOCK_OUTPUTS, BLOCK_COLUMNS // 64, 64), tl.float32)
    squares = tl.zeros((1, BLOCK_COLUMNS // 64, 64), tl.float32)
    # Unrolled, so that many loads are in flight at once.
    for start in tl.static_range(0, COLUMNS, BLOCK_COLUMNS):
        columns = start + cells * 64 + tl.arange(0, 64)
        inside = columns < COLUMNS
        weights = LOAD(weight, read_rows[:, None, None], start, cells, COLUMNS, VARIANT)
        values = tl.load(inputs + columns, inside, 0.0).to(tl.float32)
        if gain is not None:
            squares += values * values
            values *= tl.load(gain + columns, inside, 0.0).to(tl.float32)
        products += weights * values
    sums = tl.sum(products.reshape(BLOCK_OUTPUTS, BLOCK_COLUMNS), axis=1)
    if gain is not None:
        sums *= tl.rsqrt(tl.sum(squares) / COLUMNS + epsilon)
    if bias is not None:
        sums += tl.load(bias + read_rows).to(tl.float32)
    if row_weights is not None:
        sums *= tl.load(row_weights + product)
    if GATED:
        gate, up = sums.reshape(BLOCK_OUTPUTS // 2, 2).split()
        pairs = tl.program_id(0) * (BLOCK_OUTPUTS // 2) + tl.arange(0, BLOCK_OUTPUTS // 2)
        tl.store(outputs + product * (OUTPUTS // 2) + pairs, gate * tl.sigmoid(gate) * up, pairs < OUTPUTS // 2)
    else:
        outputs += product * OUTPUTS + rows
        if ACCUMULATE:
            sums += tl.load(outputs, rows < OUTPUTS, 0.0)
        tl.store(outputs, sums, rows < OUTPUTS)


def gemv(
    gpu: GpuTraits,
    inputs: torch.Tensor,
    weight: Matrix,
    bias: torch.Tensor | None,
    dtype: torch.dtype,
    *,
    gain: torch.Tensor | None = None,
    epsilon: float = 0.0,
    gated: bool = False,
    add_to: torch.Tensor | None = None,
    chosen: torch.Tensor | None = None,
    row_weights: torch.Tensor | None = None,
) -> torch.Tensor:
    """`[1, columns]` times a matrix. With a `gain`, the input is RMS-normed first; `gated` gives silu(gate) * up.

    A stack of matrices gives a stack of products: of those `chosen`, times their `row_weights`, or else of all. They
    have one input in common, or a stack of them.
    """
    *stack, rows, columns = weight.shape
    stack = stack if chosen is None else [len(chosen)]
    outputs = inputs.new_empty(*stack, 1, rows // 2 if gated else rows, dtype=dtype) if add_to is None else add_to
    stored = storage(weight)
    _gemv[(triton.cdiv(rows, _BLOCK_OUTPUTS), stack[0] if stack else 1)](
        *(inputs, gain, stored, bias, chosen, row_weights, outputs, epsilon),
        *(columns if inputs.dim() == 3 else 0, stored.stride(0) if stack else 0, rows, columns),
        *(gated, add_to is not None, *device_function("load", weight, gpu)),
        *(_BLOCK_OUTPUTS, _BLOCK_COLUMNS),
        num_warps=_WARPS,
    )
    return outputs

"""One token's product with a matrix, or with several, fused with what comes before and after it."""

import torch
import triton
import triton.language as tl

from kogd_kernels import fp8
from kogd_kernels.triton_kernels.weights import Card, load_cells

# Many thin programs keep the most loads in flight. On an H100 they were at or near the best for every shape.
_BLOCK_OUTPUTS, _BLOCK_COLUMNS, _WARPS = 2, 512, 2


@triton.jit
def _matrix_vector(
    inputs: tl.tensor,
    gain: tl.tensor | None,
    weight: tl.tensor,
    bias: tl.tensor | None,
    chosen: tl.tensor | None,
    shares: tl.tensor | None,
    outputs: tl.tensor,
    epsilon: tl.tensor,
    INPUT_STRIDE: tl.constexpr,
    WEIGHT_STRIDE: tl.constexpr,
    OUTPUTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    GATED: tl.constexpr,
    ACCUMULATE: tl.constexpr,
    CONVERTS_FP8: tl.constexpr,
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
        if weight.dtype.element_ty == tl.uint8:
            read_cells = tl.minimum(start // 64 + cells, (COLUMNS - 1) // 64)
            codes, scales = load_cells(weight, read_rows[:, None, None], read_cells, COLUMNS, CONVERTS_FP8)
            weights = codes.to(tl.float32) * scales
        else:
            places = weight + read_rows.to(tl.int64)[:, None, None] * COLUMNS + columns
            weights = tl.load(places, inside, 0.0, eviction_policy="evict_first").to(tl.float32)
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
    if shares is not None:
        sums *= tl.load(shares + product)
    if GATED:
        gate, up = sums.reshape(BLOCK_OUTPUTS // 2, 2).split()
        pairs = tl.program_id(0) * (BLOCK_OUTPUTS // 2) + tl.arange(0, BLOCK_OUTPUTS // 2)
        tl.store(outputs + product * (OUTPUTS // 2) + pairs, gate * tl.sigmoid(gate) * up, pairs < OUTPUTS // 2)
    else:
        outputs += product * OUTPUTS + rows
        if ACCUMULATE:
            sums += tl.load(outputs, rows < OUTPUTS, 0.0)
        tl.store(outputs, sums, rows < OUTPUTS)


def matrix_vector(
    card: Card,
    inputs: torch.Tensor,
    weight: fp8.Matrix,
    bias: torch.Tensor | None,
    dtype: torch.dtype,
    *,
    gain: torch.Tensor | None = None,
    epsilon: float = 0.0,
    gated: bool = False,
    add_to: torch.Tensor | None = None,
    chosen: torch.Tensor | None = None,
    shares: torch.Tensor | None = None,
) -> torch.Tensor:
    """`[1, columns]` times a matrix. With a `gain`, the input is RMS-normed first; `gated` gives silu(gate) * up.

    A stack of matrices gives a stack of products: of those `chosen`, times their `shares`, or else of all. They have
    one input in common, or a stack of them.
    """
    *stack, rows, columns = weight.shape
    stack = stack if chosen is None else [len(chosen)]
    outputs = inputs.new_empty(*stack, 1, rows // 2 if gated else rows, dtype=dtype) if add_to is None else add_to
    stored = fp8.storage(weight)
    _matrix_vector[(triton.cdiv(rows, _BLOCK_OUTPUTS), stack[0] if stack else 1)](
        *(inputs, gain, stored, bias, chosen, shares, outputs, epsilon),
        *(columns if inputs.dim() == 3 else 0, stored.stride(0) if stack else 0, rows, columns),
        *(gated, add_to is not None, card.converts_fp8, _BLOCK_OUTPUTS, _BLOCK_COLUMNS),
        num_warps=_WARPS,
    )
    return outputs

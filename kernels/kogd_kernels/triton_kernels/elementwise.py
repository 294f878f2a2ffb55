"""The fused kernels between the GEMMs of a batch of several tokens."""

import torch
import triton
import triton.language as tl

_GATE_BLOCK = 1024


@triton.jit
def _add_and_norm(
    residual: tl.tensor,
    addends: tl.tensor | None,
    gain: tl.tensor,
    normed: tl.tensor,
    epsilon: tl.tensor,
    ADDENDS: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)
    inside = columns < SIZE
    offsets = tl.program_id(0) * SIZE + columns
    values = tl.load(residual + offsets, inside, 0.0)
    if addends is not None:
        for index in tl.static_range(ADDENDS):
            row = addends + (tl.program_id(0) * ADDENDS + index) * SIZE
            values += tl.load(row + columns, inside, 0.0).to(tl.float32)
        tl.store(residual + offsets, values, inside)
    scale = tl.rsqrt(tl.sum(values * values) / SIZE + epsilon)
    tl.store(normed + offsets, values * scale * tl.load(gain + columns, inside, 0.0).to(tl.float32), inside)


def add_and_norm(
    residual: torch.Tensor, addends: torch.Tensor | None, gain: torch.Tensor, epsilon: float
) -> torch.Tensor:
    """Adds to the float32 residual stream in place, and returns its RMSNorm in the gain's type.

    Each row of `residual` may have several consecutive rows of `addends`.
    """
    normed = torch.empty_like(residual, dtype=gain.dtype)
    size, count = residual.shape[-1], 0 if addends is None else addends.numel() // residual.numel()
    _add_and_norm[(residual.numel() // size,)](
        residual, addends, gain, normed, epsilon, count, size, triton.next_power_of_2(size)
    )
    return normed


@triton.jit
def _gate(pairs: tl.tensor, gated: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> None:
    indices = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    pair_indices = tl.program_id(0) * 2 * BLOCK + tl.arange(0, 2 * BLOCK)
    gate, up = tl.load(pairs + pair_indices, pair_indices < 2 * count, 0.0).to(tl.float32).reshape(BLOCK, 2).split()
    tl.store(gated + indices, gate * tl.sigmoid(gate) * up, indices < count)


def gate(pairs: torch.Tensor) -> torch.Tensor:
    """silu(gate) * up, of columns that alternate between the two."""
    gated = pairs.new_empty(*pairs.shape[:-1], pairs.shape[-1] // 2)
    _gate[(triton.cdiv(gated.numel(), _GATE_BLOCK),)](pairs, gated, gated.numel(), _GATE_BLOCK)
    return gated

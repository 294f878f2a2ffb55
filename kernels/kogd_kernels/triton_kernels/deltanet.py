"""Gated DeltaNet: what its kernels for prefill and for decode share.

A value head's state S is `[value size, key size]`. Each token decays it, and then applies the delta rule:
S += beta * (v - S k) kᵀ. The token's output is S q, normed and gated.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

_LENGTH_EPSILON = tl.constexpr(1e-6)


@dataclass(frozen=True)
class DeltaNetLayer:
    """One layer's projections of a batch's tokens, its small weights, and its states for all sequences."""

    inputs: torch.Tensor  # `[tokens, channels and then gates]`; the channels are all queries, all keys, all values
    rates: torch.Tensor  # `[tokens, 2 * value heads]`: the inputs of beta, then those of the decay
    decay: torch.Tensor  # float32 `[2, value heads]`: A_log, then dt_bias
    taps: torch.Tensor  # `[width, channels]`
    gain: torch.Tensor
    epsilon: float
    states: torch.Tensor  # float32 `[slots, value heads, value size, key size]`
    conv_state: torch.Tensor  # float32 `[slots, width - 1, channels]`: the convolution's last inputs


def delta_sizes(states: torch.Tensor, conv_state: torch.Tensor) -> dict[str, int]:
    """The constants that all these kernels take."""
    (heads, value_size, key_size), (history, channels) = states.shape[-3:], conv_state.shape[-2:]
    sizes = {"HEADS": heads, "KEY_SIZE": key_size, "VALUE_SIZE": value_size, "CHANNELS": channels}
    return sizes | {"WIDTH": history + 1, "BLOCK_KEY": max(16, triton.next_power_of_2(key_size))}


@triton.jit
def _convolve(
    inputs: tl.tensor,
    conv_state: tl.tensor,
    taps: tl.tensor,
    tokens: tl.tensor,
    count: tl.tensor,
    first_channel: tl.tensor,
    columns: tl.tensor,
    SIZE: tl.constexpr,
    INPUT_SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    channels, inside = first_channel + columns, (tokens < count) & (columns < SIZE)
    total = tl.zeros(inside.shape, tl.float32)
    for tap in tl.static_range(WIDTH):
        sources = tokens + (tap + 1 - WIDTH)
        values = tl.load(inputs + sources * INPUT_SIZE + channels, inside & (sources >= 0), 0.0).to(tl.float32)
        if tap < WIDTH - 1:
            values += tl.load(conv_state + (tokens + tap) * CHANNELS + channels, inside & (sources < 0), 0.0)
        total += values * tl.load(taps + tap * CHANNELS + channels, columns < SIZE, 0.0).to(tl.float32)
    return total * tl.sigmoid(total)


@triton.jit
def read_head(
    inputs: tl.tensor,
    conv_state: tl.tensor,
    taps: tl.tensor,
    tokens: tl.tensor,
    count: tl.tensor,
    head: tl.tensor,
    key_columns: tl.tensor,
    value_columns: tl.tensor,
    HEADS: tl.constexpr,
    KEY_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A value head's queries, keys and values, for one token or a column of them; zero from `count` on.

    `inputs` starts at the span's first token, and `conv_state` at its slot.
    """
    row: tl.constexpr = CHANNELS + HEADS * VALUE_SIZE
    all_keys: tl.constexpr = (CHANNELS - HEADS * VALUE_SIZE) // 2
    first = head // (HEADS * KEY_SIZE // all_keys) * KEY_SIZE
    queries = _convolve(inputs, conv_state, taps, tokens, count, first, key_columns, KEY_SIZE, row, CHANNELS, WIDTH)
    first += all_keys
    keys = _convolve(inputs, conv_state, taps, tokens, count, first, key_columns, KEY_SIZE, row, CHANNELS, WIDTH)
    first = 2 * all_keys + head * VALUE_SIZE
    values = _convolve(inputs, conv_state, taps, tokens, count, first, value_columns, VALUE_SIZE, row, CHANNELS, WIDTH)
    queries *= tl.rsqrt((tl.sum(queries * queries, axis=-1, keep_dims=True) + _LENGTH_EPSILON) * KEY_SIZE)
    keys *= tl.rsqrt(tl.sum(keys * keys, axis=-1, keep_dims=True) + _LENGTH_EPSILON)
    return queries, keys, values


@triton.jit
def read_rates(
    rates: tl.tensor, decay: tl.tensor, tokens: tl.tensor, count: tl.tensor, head: tl.tensor, HEADS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The betas, and the logs of the decays. Both are zero from `count` on, which leaves the state alone."""
    pointers, exists = rates + tokens * (2 * HEADS) + head, tokens < count
    betas = tl.sigmoid(tl.load(pointers, exists, 0.0).to(tl.float32))
    steps = tl.load(pointers + HEADS, exists, 0.0).to(tl.float32) + tl.load(decay + HEADS + head)
    # Softplus. At the far ends its usual form would overflow, or lose all its digits.
    steps = tl.where(steps > 20, steps, tl.where(steps < -8, tl.exp(steps), tl.log(1 + tl.exp(steps))))
    return tl.where(exists, betas, 0.0), tl.where(exists, -tl.exp(tl.load(decay + head)) * steps, 0.0)


@triton.jit
def norm_and_gate(
    outputs: tl.tensor, gain: tl.tensor, gates: tl.tensor, epsilon: tl.tensor, VALUE_SIZE: tl.constexpr
) -> tl.tensor:
    scale = tl.rsqrt(tl.sum(outputs * outputs, axis=-1, keep_dims=True) / VALUE_SIZE + epsilon)
    gates = gates.to(tl.float32)
    return outputs * scale * gain.to(tl.float32) * gates * tl.sigmoid(gates)


@triton.jit
def shift_conv_state(
    conv_state: tl.tensor,
    inputs: tl.tensor,
    count: tl.tensor,
    channels: tl.tensor,
    INPUT_SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Shifts `count` tokens into these channels of a sequence's `conv_state`. No other program may be reading them."""
    inside = channels < CHANNELS
    for row in tl.static_range(WIDTH - 1):
        source = count + (row + 1 - WIDTH)
        values = tl.load(inputs + source * INPUT_SIZE + channels, inside & (source >= 0), 0.0).to(tl.float32)
        values += tl.load(conv_state + (count + row) * CHANNELS + channels, inside & (source < 0), 0.0)
        tl.debug_barrier()  # A later row's store must not overtake another thread's load of it.
        tl.store(conv_state + row * CHANNELS + channels, values, inside)

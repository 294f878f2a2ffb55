"""Gated DeltaNet for prefill, a chunk of tokens at a time.

A token's delta depends linearly on the earlier deltas of its chunk. One kernel solves that for all chunks at once,
so the one that carries the state from chunk to chunk has only a few matrix products left.
"""

import torch
import triton
import triton.language as tl

from kogd_kernels.triton_kernels import deltanet
from kogd_kernels.triton_kernels.batch import COUNT, STATE, TokenBatch, span_field
from kogd_kernels.triton_kernels.deltanet import DeltaNetLayer, delta_sizes, norm_and_gate, shift_conv_state

_CHUNK_LEVELS = tl.constexpr(5)
_CHUNK = tl.constexpr(2**_CHUNK_LEVELS.value)  # tokens; a keystroke's prefill is one or two chunks
_SCAN_VALUES = 32  # a state's rows are independent, and splitting them between programs fills the GPU
_GATE_BLOCK_HEADS = 8


@triton.jit
def _invert(overlaps: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """The inverse of 1 + `overlaps`, which is zero from the diagonal up, by doubling the blocks on that diagonal.

    A power series would be as short, but its terms grow huge when keys repeat.
    """
    inverse = tl.where(rows == columns, 1.0, tl.where((rows ^ columns) == 1, -overlaps, 0.0))
    for level in tl.static_range(1, _CHUNK_LEVELS):
        corners = tl.where((rows ^ columns) >> level == 1, overlaps, 0.0)
        inverse -= tl.dot(tl.dot(inverse, corners), inverse)
    return inverse


@triton.jit
def _solve_chunks(
    inputs: tl.tensor,
    rates: tl.tensor,
    decay: tl.tensor,
    taps: tl.tensor,
    conv_state: tl.tensor,
    spans: tl.tensor,
    queries_and_keys: tl.tensor,
    all_values: tl.tensor,
    mixings: tl.tensor,
    all_log_decays: tl.tensor,
    HEADS: tl.constexpr,
    KEY_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_KEY: tl.constexpr,
    BLOCK_VALUE: tl.constexpr,
) -> None:
    chunk, head, count = tl.program_id(0), tl.program_id(1), span_field(spans, 0, COUNT)
    conv_state += span_field(spans, 0, STATE).to(tl.int64) * ((WIDTH - 1) * CHANNELS)
    if chunk * _CHUNK >= count:
        return
    offsets = tl.arange(0, _CHUNK)
    tokens, rows, columns = chunk * _CHUNK + offsets, offsets[:, None], offsets[None, :]
    key_columns, value_columns = tl.arange(0, BLOCK_KEY)[None, :], tl.arange(0, BLOCK_VALUE)[None, :]
    betas, log_decays = deltanet.read_rates(rates, decay, tokens, count, head, HEADS)
    queries, keys, values = deltanet.read_head(
        inputs, conv_state, taps, tokens[:, None], count, head, key_columns, value_columns,
        HEADS, KEY_SIZE, VALUE_SIZE, CHANNELS, WIDTH,
    )  # fmt: skip
    queries, keys = queries.to(queries_and_keys.dtype.element_ty), keys.to(queries_and_keys.dtype.element_ty)
    entry, log_decays = chunk * HEADS + head, tl.cumsum(log_decays)
    tl.store(queries_and_keys + (2 * entry * _CHUNK + rows) * BLOCK_KEY + key_columns, queries)
    tl.store(queries_and_keys + ((2 * entry + 1) * _CHUNK + rows) * BLOCK_KEY + key_columns, keys)
    tl.store(all_values + (entry * _CHUNK + rows) * BLOCK_VALUE + value_columns, values)
    tl.store(all_log_decays + entry * _CHUNK + offsets, log_decays)

    # How far each column's token's delta has decayed by each row's token.
    decays = tl.exp(tl.where(rows >= columns, log_decays[:, None] - log_decays[None, :], float("-inf")))
    overlaps = tl.where(rows > columns, tl.dot(keys, keys.trans()) * decays * betas[:, None], 0.0)
    mixings += (2 * entry * _CHUNK + rows) * _CHUNK + columns
    tl.store(mixings, tl.dot(queries, keys.trans()) * decays)
    tl.store(mixings + _CHUNK * _CHUNK, _invert(overlaps, rows, columns) * betas[None, :])


@triton.jit
def _scan_chunks(
    queries_and_keys: tl.tensor,
    all_values: tl.tensor,
    mixings: tl.tensor,
    all_log_decays: tl.tensor,
    inputs: tl.tensor,
    states: tl.tensor,
    conv_state: tl.tensor,
    spans: tl.tensor,
    outputs: tl.tensor,
    HEADS: tl.constexpr,
    KEY_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_KEY: tl.constexpr,
    BLOCK_VALUE: tl.constexpr,
    OWN_VALUES: tl.constexpr,
    OWN_CHANNELS: tl.constexpr,
) -> None:
    split, head = tl.program_id(0), tl.program_id(1)
    count, slot = span_field(spans, 0, COUNT), span_field(spans, 0, STATE).to(tl.int64)
    if count == 0:
        return
    offsets, key_columns = tl.arange(0, _CHUNK), tl.arange(0, BLOCK_KEY)[None, :]
    own = split * OWN_VALUES + tl.arange(0, OWN_VALUES)[:, None]
    states += (slot * HEADS + head) * (VALUE_SIZE * KEY_SIZE) + own * KEY_SIZE + key_columns
    inside = (own < VALUE_SIZE) & (key_columns < KEY_SIZE)
    state = tl.load(states, inside, 0.0)
    # Like the state, all that is computed here has a row for each of the program's values.
    for chunk in range(tl.cdiv(count, _CHUNK)):
        entry = chunk * HEADS + head
        paired = queries_and_keys + (2 * entry * _CHUNK + offsets[:, None]) * BLOCK_KEY + key_columns
        queries, keys = tl.load(paired), tl.load(paired + _CHUNK * BLOCK_KEY)
        transposed = mixings + (2 * entry * _CHUNK + offsets[None, :]) * _CHUNK + offsets[:, None]
        log_decays = tl.load(all_log_decays + entry * _CHUNK + offsets[None, :])
        whole_log_decay = tl.load(all_log_decays + entry * _CHUNK + (_CHUNK - 1))
        values = tl.load(all_values + (entry * _CHUNK + offsets[None, :]) * BLOCK_VALUE + own)
        rounded, since_start = state.to(keys.dtype), tl.exp(log_decays)
        deltas = tl.dot(values - tl.dot(rounded, keys.trans()) * since_start, tl.load(transposed + _CHUNK * _CHUNK))
        results = tl.dot(deltas, tl.load(transposed), tl.dot(rounded, queries.trans()) * since_start)
        tokens = chunk * _CHUNK + offsets[None, :]
        tl.store(outputs + (tokens * HEADS + head) * VALUE_SIZE + own, results, (tokens < count) & (own < VALUE_SIZE))
        decayed = (deltas * tl.exp(whole_log_decay - log_decays)).to(keys.dtype)
        state = tl.dot(decayed, keys, state * tl.exp(whole_log_decay))
    tl.store(states, state, inside)
    channels = (head * (BLOCK_VALUE // OWN_VALUES) + split) * OWN_CHANNELS + tl.arange(0, OWN_CHANNELS)
    conv_state += slot * ((WIDTH - 1) * CHANNELS)
    shift_conv_state(conv_state, inputs, count, channels, CHANNELS + HEADS * VALUE_SIZE, CHANNELS, WIDTH)


@triton.jit
def _gate_heads(
    outputs: tl.tensor,
    inputs: tl.tensor,
    gain: tl.tensor,
    gated: tl.tensor,
    epsilon: tl.tensor,
    HEADS: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK_HEADS: tl.constexpr,
    BLOCK_VALUE: tl.constexpr,
) -> None:
    token, heads = tl.program_id(0), tl.program_id(1) * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)[:, None]
    columns = tl.arange(0, BLOCK_VALUE)[None, :]
    offsets, inside = (token * HEADS + heads) * VALUE_SIZE + columns, (heads < HEADS) & (columns < VALUE_SIZE)
    values = tl.load(outputs + offsets, inside, 0.0)
    gates = tl.load(inputs + (token + 1) * CHANNELS + offsets, inside, 0.0)
    gains = tl.load(gain + columns, columns < VALUE_SIZE, 0.0)
    tl.store(gated + offsets, norm_and_gate(values, gains, gates, epsilon, VALUE_SIZE), inside)


def recur_in_chunks(layer: DeltaNetLayer, batch: TokenBatch) -> torch.Tensor:
    """The outputs of a batch of one span. The sequence's state is advanced over all the span's tokens."""
    inputs, sizes, chunk = layer.inputs, delta_sizes(layer.states, layer.conv_state), _CHUNK.value
    tokens, heads, value_size, channels = len(inputs), sizes["HEADS"], sizes["VALUE_SIZE"], sizes["CHANNELS"]
    chunks, block_value = triton.cdiv(tokens, chunk), max(_SCAN_VALUES, triton.next_power_of_2(value_size))
    solved = (
        inputs.new_empty(chunks, heads, 2, chunk, sizes["BLOCK_KEY"]),
        layer.states.new_empty(chunks, heads, chunk, block_value),
        layer.states.new_empty(chunks, heads, 2, chunk, chunk),  # from deltas to outputs, and from values to deltas
        layer.states.new_empty(chunks, heads, chunk),  # summed from the chunk's start
    )
    _solve_chunks[(chunks, heads)](
        *(inputs, layer.rates, layer.decay, layer.taps, layer.conv_state, batch.spans, *solved),
        **sizes,
        BLOCK_VALUE=block_value,
        num_warps=8,
    )
    outputs, splits = layer.states.new_empty(tokens, heads * value_size), block_value // _SCAN_VALUES
    _scan_chunks[(splits, heads)](
        *(*solved, inputs, layer.states, layer.conv_state, batch.spans, outputs),
        **sizes,
        BLOCK_VALUE=block_value,
        OWN_VALUES=_SCAN_VALUES,
        OWN_CHANNELS=triton.next_power_of_2(triton.cdiv(channels, splits * heads)),
        num_stages=2,
    )
    gated = torch.empty_like(outputs, dtype=layer.gain.dtype)
    _gate_heads[(tokens, triton.cdiv(heads, _GATE_BLOCK_HEADS))](
        outputs, inputs, layer.gain, gated, layer.epsilon, heads, value_size, channels, _GATE_BLOCK_HEADS, block_value
    )
    return gated

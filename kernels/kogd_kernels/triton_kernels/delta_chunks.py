"""Gated DeltaNet for prefill, a chunk of tokens at a time.

What a token writes depends linearly on the earlier writes of its chunk. One kernel solves that for all chunks at once,
so the one that carries the state from chunk to chunk has only a few matrix products left.
"""

import torch
import triton
import triton.language as tl

from kogd_kernels.triton_kernels.delta import (
    DeltaLayer,
    delta_sizes,
    norm_and_gate,
    read_head,
    read_rates,
    shift_recent,
)
from kogd_kernels.triton_kernels.run import COUNT, STATE, Run, span_field

_CHUNK_LEVELS = tl.constexpr(5)
_CHUNK = tl.constexpr(2**_CHUNK_LEVELS.value)  # tokens; a keystroke's prefill is one or two chunks
_SCAN_VALUES = 32  # a state's rows are independent, and dealing them out fills the GPU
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
    recent: tl.tensor,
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
    recent += span_field(spans, 0, STATE).to(tl.int64) * ((WIDTH - 1) * CHANNELS)
    if chunk * _CHUNK >= count:
        return
    places = tl.arange(0, _CHUNK)
    tokens, rows, columns = chunk * _CHUNK + places, places[:, None], places[None, :]
    key_columns, value_columns = tl.arange(0, BLOCK_KEY)[None, :], tl.arange(0, BLOCK_VALUE)[None, :]
    strengths, log_decays = read_rates(rates, decay, tokens, count, head, HEADS)
    queries, keys, values = read_head(
        inputs, recent, taps, tokens[:, None], count, head, key_columns, value_columns,
        HEADS, KEY_SIZE, VALUE_SIZE, CHANNELS, WIDTH,
    )  # fmt: skip
    queries, keys = queries.to(queries_and_keys.dtype.element_ty), keys.to(queries_and_keys.dtype.element_ty)
    entry, log_decays = chunk * HEADS + head, tl.cumsum(log_decays)
    tl.store(queries_and_keys + (2 * entry * _CHUNK + rows) * BLOCK_KEY + key_columns, queries)
    tl.store(queries_and_keys + ((2 * entry + 1) * _CHUNK + rows) * BLOCK_KEY + key_columns, keys)
    tl.store(all_values + (entry * _CHUNK + rows) * BLOCK_VALUE + value_columns, values)
    tl.store(all_log_decays + entry * _CHUNK + places, log_decays)

    # What is left, at each row's token, of what each column's token wrote.
    fading = tl.exp(tl.where(rows >= columns, log_decays[:, None] - log_decays[None, :], float("-inf")))
    overlaps = tl.where(rows > columns, tl.dot(keys, keys.trans()) * fading * strengths[:, None], 0.0)
    mixings += (2 * entry * _CHUNK + rows) * _CHUNK + columns
    tl.store(mixings, tl.dot(queries, keys.trans()) * fading)
    tl.store(mixings + _CHUNK * _CHUNK, _invert(overlaps, rows, columns) * strengths[None, :])


@triton.jit
def _scan_chunks(
    queries_and_keys: tl.tensor,
    all_values: tl.tensor,
    mixings: tl.tensor,
    all_log_decays: tl.tensor,
    inputs: tl.tensor,
    states: tl.tensor,
    recent: tl.tensor,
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
    part, head = tl.program_id(0), tl.program_id(1)
    count, slot = span_field(spans, 0, COUNT), span_field(spans, 0, STATE).to(tl.int64)
    if count == 0:
        return
    places, key_columns = tl.arange(0, _CHUNK), tl.arange(0, BLOCK_KEY)[None, :]
    own = part * OWN_VALUES + tl.arange(0, OWN_VALUES)[:, None]
    states += (slot * HEADS + head) * (VALUE_SIZE * KEY_SIZE) + own * KEY_SIZE + key_columns
    inside = (own < VALUE_SIZE) & (key_columns < KEY_SIZE)
    state = tl.load(states, inside, 0.0)
    # Like the state, all that is computed here has a row for each of the program's values.
    for chunk in range(tl.cdiv(count, _CHUNK)):
        entry = chunk * HEADS + head
        paired = queries_and_keys + (2 * entry * _CHUNK + places[:, None]) * BLOCK_KEY + key_columns
        queries, keys = tl.load(paired), tl.load(paired + _CHUNK * BLOCK_KEY)
        transposed = mixings + (2 * entry * _CHUNK + places[None, :]) * _CHUNK + places[:, None]
        log_decays = tl.load(all_log_decays + entry * _CHUNK + places[None, :])
        whole_log_decay = tl.load(all_log_decays + entry * _CHUNK + (_CHUNK - 1))
        values = tl.load(all_values + (entry * _CHUNK + places[None, :]) * BLOCK_VALUE + own)
        rounded, since_start = state.to(keys.dtype), tl.exp(log_decays)
        writes = tl.dot(values - tl.dot(rounded, keys.trans()) * since_start, tl.load(transposed + _CHUNK * _CHUNK))
        results = tl.dot(writes, tl.load(transposed), tl.dot(rounded, queries.trans()) * since_start)
        tokens = chunk * _CHUNK + places[None, :]
        tl.store(outputs + (tokens * HEADS + head) * VALUE_SIZE + own, results, (tokens < count) & (own < VALUE_SIZE))
        faded = (writes * tl.exp(whole_log_decay - log_decays)).to(keys.dtype)
        state = tl.dot(faded, keys, state * tl.exp(whole_log_decay))
    tl.store(states, state, inside)
    channels = (head * (BLOCK_VALUE // OWN_VALUES) + part) * OWN_CHANNELS + tl.arange(0, OWN_CHANNELS)
    recent += slot * ((WIDTH - 1) * CHANNELS)
    shift_recent(recent, inputs, count, channels, CHANNELS + HEADS * VALUE_SIZE, CHANNELS, WIDTH)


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
    values, gates = (
        tl.load(outputs + offsets, inside, 0.0),
        tl.load(inputs + (token + 1) * CHANNELS + offsets, inside, 0.0),
    )
    gains = tl.load(gain + columns, columns < VALUE_SIZE, 0.0)
    tl.store(gated + offsets, norm_and_gate(values, gains, gates, epsilon, VALUE_SIZE), inside)


def recur_in_chunks(layer: DeltaLayer, run: Run) -> torch.Tensor:
    """The outputs of a run of one span, whose slot it moves past all the span's tokens."""
    inputs, sizes, chunk = layer.inputs, delta_sizes(layer.states, layer.recent), _CHUNK.value
    tokens, heads, value_size, channels = len(inputs), sizes["HEADS"], sizes["VALUE_SIZE"], sizes["CHANNELS"]
    chunks, block_value = triton.cdiv(tokens, chunk), max(_SCAN_VALUES, triton.next_power_of_2(value_size))
    solved = (
        inputs.new_empty(chunks, heads, 2, chunk, sizes["BLOCK_KEY"]),
        layer.states.new_empty(chunks, heads, chunk, block_value),
        layer.states.new_empty(chunks, heads, 2, chunk, chunk),  # from writes to outputs, and from values to writes
        layer.states.new_empty(chunks, heads, chunk),  # summed from the chunk's start
    )
    _solve_chunks[(chunks, heads)](
        *(inputs, layer.rates, layer.decay, layer.taps, layer.recent, run.spans, *solved),
        **sizes,
        BLOCK_VALUE=block_value,
        num_warps=8,
    )
    outputs, parts = layer.states.new_empty(tokens, heads * value_size), block_value // _SCAN_VALUES
    _scan_chunks[(parts, heads)](
        *(*solved, inputs, layer.states, layer.recent, run.spans, outputs),
        **sizes,
        BLOCK_VALUE=block_value,
        OWN_VALUES=_SCAN_VALUES,
        OWN_CHANNELS=triton.next_power_of_2(triton.cdiv(channels, parts * heads)),
        num_stages=2,
    )
    gated = torch.empty_like(outputs, dtype=layer.gain.dtype)
    _gate_heads[(tokens, triton.cdiv(heads, _GATE_BLOCK_HEADS))](
        outputs, inputs, layer.gain, gated, layer.epsilon, heads, value_size, channels, _GATE_BLOCK_HEADS, block_value
    )
    return gated

"""Gated DeltaNet for decode, token by token.

An update of the state cannot be undone, and a draft token may be rejected. So a pass only logs its updates, and
afterwards one launch commits those of the accepted tokens, in all layers.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from kogd_kernels.transfer import upload
from kogd_kernels.triton_kernels import deltanet
from kogd_kernels.triton_kernels.batch import COUNT, FIRST_TOKEN, STATE, TokenBatch, span_field
from kogd_kernels.triton_kernels.deltanet import DeltaNetLayer, delta_sizes, norm_and_gate, shift_conv_state

_UPDATE_TAIL = tl.constexpr(16)  # An update is a key, a delta and the decay, padded to keep the next one aligned.
_WARPS = 8  # a program holds a head's whole state in registers


@triton.jit
def _recur_rows(
    inputs: tl.tensor,
    rates: tl.tensor,
    decay: tl.tensor,
    taps: tl.tensor,
    gain: tl.tensor,
    states: tl.tensor,
    conv_state: tl.tensor,
    spans: tl.tensor,
    updates: tl.tensor,
    logged_inputs: tl.tensor,
    gated: tl.tensor,
    epsilon: tl.tensor,
    HEADS: tl.constexpr,
    KEY_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_KEY: tl.constexpr,
    BLOCK_VALUE: tl.constexpr,
    OWN_CHANNELS: tl.constexpr,
) -> None:
    head, span = tl.program_id(0), tl.program_id(1)
    first_token, count = span_field(spans, span, FIRST_TOKEN), span_field(spans, span, COUNT)
    slot = span_field(spans, span, STATE).to(tl.int64)
    if count == 0:
        return
    input_size: tl.constexpr = CHANNELS + HEADS * VALUE_SIZE
    key_columns, value_columns = tl.arange(0, BLOCK_KEY), tl.arange(0, BLOCK_VALUE)
    is_value, channels = value_columns < VALUE_SIZE, head * OWN_CHANNELS + tl.arange(0, OWN_CHANNELS)
    states += (slot * HEADS + head) * (VALUE_SIZE * KEY_SIZE) + value_columns[:, None] * KEY_SIZE + key_columns[None, :]
    state = tl.load(states, is_value[:, None] & (key_columns < KEY_SIZE)[None, :], 0.0)
    gains = tl.load(gain + value_columns, is_value, 0.0)
    inputs += first_token * input_size
    rates += first_token * (2 * HEADS)
    conv_state += slot * ((WIDTH - 1) * CHANNELS)
    for token in range(count):
        beta, log_decay = deltanet.read_rates(rates, decay, token, count, head, HEADS)
        query, key, value = deltanet.read_head(
            inputs, conv_state, taps, token, count, head, key_columns, value_columns,
            HEADS, KEY_SIZE, VALUE_SIZE, CHANNELS, WIDTH,
        )  # fmt: skip
        gates = tl.load(inputs + token * input_size + CHANNELS + head * VALUE_SIZE + value_columns, is_value, 0.0)
        own_inputs = tl.load(inputs + token * input_size + channels, channels < CHANNELS, 0.0)
        state *= tl.exp(log_decay)
        delta = beta * (value - tl.sum(state * key[None, :], axis=1))
        state += delta[:, None] * key[None, :]
        outputs = norm_and_gate(tl.sum(state * query[None, :], axis=1), gains, gates, epsilon, VALUE_SIZE)
        entry = (first_token + token) * HEADS + head
        tl.store(gated + entry * VALUE_SIZE + value_columns, outputs, is_value)
        update = updates + entry * (BLOCK_KEY + BLOCK_VALUE + _UPDATE_TAIL)
        tl.store(update + key_columns, key)
        tl.store(update + BLOCK_KEY + value_columns, delta)
        tl.store(update + BLOCK_KEY + BLOCK_VALUE, tl.exp(log_decay))
        tl.store(logged_inputs + (first_token + token) * CHANNELS + channels, own_inputs, channels < CHANNELS)


@triton.jit(do_not_specialize=["slots"])
def _commit(
    updates: tl.tensor,
    logged_inputs: tl.tensor,
    states: tl.tensor,
    conv_state: tl.tensor,
    spans: tl.tensor,
    counts: tl.tensor,
    slots: tl.tensor,
    LOGGED_TOKENS: tl.constexpr,
    HEADS: tl.constexpr,
    KEY_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_KEY: tl.constexpr,
    BLOCK_VALUE: tl.constexpr,
    OWN_CHANNELS: tl.constexpr,
) -> None:
    head, span, layer = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    first_token, count = layer * LOGGED_TOKENS + span_field(spans, span, FIRST_TOKEN), tl.load(counts + span)
    slot = layer.to(tl.int64) * slots + span_field(spans, span, STATE)
    if count == 0:
        return
    key_columns, value_columns = tl.arange(0, BLOCK_KEY)[None, :], tl.arange(0, BLOCK_VALUE)[:, None]
    states += (slot * HEADS + head) * (VALUE_SIZE * KEY_SIZE) + value_columns * KEY_SIZE + key_columns
    inside = (value_columns < VALUE_SIZE) & (key_columns < KEY_SIZE)
    state = tl.load(states, inside, 0.0)
    for token in range(count):
        update = updates + ((first_token + token) * HEADS + head) * (BLOCK_KEY + BLOCK_VALUE + _UPDATE_TAIL)
        state *= tl.load(update + BLOCK_KEY + BLOCK_VALUE)
        state += tl.load(update + BLOCK_KEY + value_columns) * tl.load(update + key_columns)
    tl.store(states, state, inside)
    channels = head * OWN_CHANNELS + tl.arange(0, OWN_CHANNELS)
    conv_state += slot * ((WIDTH - 1) * CHANNELS)
    shift_conv_state(conv_state, logged_inputs + first_token * CHANNELS, count, channels, CHANNELS, CHANNELS, WIDTH)


class DeltaNetDecoder:
    """Holds the latest pass's updates. `states` and `conv_state` are a `DeltaNetLayer`'s, stacked over the layers."""

    def __init__(self, states: torch.Tensor, conv_state: torch.Tensor, max_tokens: int) -> None:
        self._states, self._conv_state, self._sizes = states, conv_state, delta_sizes(states, conv_state)
        self._heads, channels = self._sizes["HEADS"], self._sizes["CHANNELS"]
        self._sizes["BLOCK_VALUE"] = max(16, triton.next_power_of_2(self._sizes["VALUE_SIZE"]))
        self._sizes["OWN_CHANNELS"] = triton.next_power_of_2(triton.cdiv(channels, self._heads))
        update_size = self._sizes["BLOCK_KEY"] + self._sizes["BLOCK_VALUE"] + _UPDATE_TAIL.value
        self._updates = states.new_empty(len(states), max_tokens, self._heads, update_size)
        self._inputs = states.new_empty(len(states), max_tokens, channels)

    def recur(self, layer: DeltaNetLayer, number: int, batch: TokenBatch) -> torch.Tensor:
        """The outputs of layer `number`. Its states are only read."""
        gated = layer.gain.new_empty(batch.tokens, self._heads * self._sizes["VALUE_SIZE"])
        _recur_rows[(self._heads, batch.max_spans)](
            *(layer.inputs, layer.rates, layer.decay, layer.taps, layer.gain, layer.states, layer.conv_state),
            *(batch.spans, self._updates[number], self._inputs[number], gated, layer.epsilon),
            **self._sizes,
            num_warps=_WARPS,
        )
        return gated

    def commit(self, batch: TokenBatch, counts: Sequence[int]) -> None:
        """Advances each span's state over its first `counts` tokens. `batch` is that of the latest pass."""
        layers, slots = self._states.shape[:2]
        on_device = upload(torch.tensor(counts, dtype=torch.int32), self._states.device)
        _commit[(self._heads, len(counts), layers)](
            *(self._updates, self._inputs, self._states, self._conv_state, batch.spans, on_device, slots),
            LOGGED_TOKENS=self._updates.shape[1],
            **self._sizes,
            num_warps=_WARPS,
        )

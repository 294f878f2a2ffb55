"""Where each of a checkpoint's tensors goes in the engine's weight layout, and which part of it a rank takes."""

import abc
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from kogd_engine.models.config import DeltaNetConfig, ModelConfig
from kogd_engine.models.sharding import Shard, span
from kogd_engine.models.weights import AttentionWeights, DeltaNetWeights, LayerWeights, Linear, Weights
from kogd_kernels.formats.contract import Matrix, columns_of, rows_of

_ALL = slice(None)


@dataclass(frozen=True)
class TensorSlice:
    """`target[...] = stored[rows, columns][order]`."""

    target: Matrix  # a view of our weights
    rows: slice
    columns: slice | None = None
    order: torch.Tensor | None = None  # picks along the second last dimension, or the only one


@dataclass(frozen=True)
class TensorMapping:
    shape: tuple[int, ...]  # of the stored tensor
    slices: Sequence[TensorSlice]  # none, if this rank needs none of it
    adds_one: bool = False  # a gain that is stored as its distance from one


def tensor_mappings(config: ModelConfig, weights: Weights) -> dict[str, TensorMapping]:
    return dict((_LaneformerNames if config.lanes else _StandardNames)(config).of_model(weights))


_Mappings = Iterator[tuple[str, TensorMapping]]


class _Names(abc.ABC):
    embedding = "model.embed_tokens.weight"

    def __init__(self, config: ModelConfig) -> None:
        self.config, self.whole, self.shard = config, config.whole, Shard.of(config)

    def of_model(self, weights: Weights) -> _Mappings:
        yield self.embedding, _replicated(weights.embedding)
        yield "model.norm.weight", self.gain(weights.final_norm)
        if not self.config.tied_head:
            yield "lm_head.weight", self.head(weights.head)
        for index, (layer, mixer) in enumerate(zip(weights.layers, weights.mixers, strict=True)):
            for name, mapping in self.of_layer(layer, mixer):
                yield f"model.layers.{index}.{name}", mapping

    @abc.abstractmethod
    def of_layer(self, layer: LayerWeights, mixer: AttentionWeights | DeltaNetWeights) -> _Mappings: ...

    def head(self, head: torch.Tensor) -> TensorMapping:
        rows = self.shard.head_rows
        return TensorMapping(
            (self.whole.vocabulary_size, self.whole.hidden_size), [TensorSlice(head[: len(rows)], span(rows))]
        )

    def gain(self, target: torch.Tensor, order: torch.Tensor | None = None) -> TensorMapping:
        return TensorMapping(
            target.shape, [TensorSlice(target, _ALL, order=order)], adds_one=self.config.family == "qwen3_next"
        )

    def qkv_rows(self) -> list[slice]:
        """Of the queries, keys, values and gates, in our matrix."""
        query_size, kv_size = self.config.lane_query_size, self.config.lane_kv_size
        edges = itertools.accumulate((0, query_size, kv_size, kv_size, query_size))
        return [slice(*ends) for ends in itertools.pairwise(edges)]


class _StandardNames(_Names):
    def of_layer(self, layer: LayerWeights, mixer: AttentionWeights | DeltaNetWeights) -> _Mappings:
        yield "input_layernorm.weight", self.gain(layer.attention_norm)
        yield "post_attention_layernorm.weight", self.gain(layer.mlp_norm)
        if isinstance(mixer, AttentionWeights):
            yield from self._attention(mixer)
        else:
            assert self.config.delta and self.whole.delta
            yield from self._delta(mixer, self.config.delta, self.whole.delta)
        if (experts := self.config.experts) is None:
            yield from self._mlp("mlp", layer.gate_up, layer.down, self.whole.mlp_size)
            return
        assert layer.router is not None
        yield "mlp.gate.weight", _replicated(layer.router[: experts.count])
        width, shared_width = experts.uneven_widths or (self.whole.mlp_size, self.whole.mlp_size)
        for index in range(experts.count):
            yield from self._mlp(f"mlp.experts.{index}", layer.gate_up[index], layer.down[index], width)
        if experts.has_shared:
            yield "mlp.shared_expert_gate.weight", _replicated(layer.router[-1:])
            yield from self._mlp("mlp.shared_expert", layer.gate_up[-1], layer.down[-1], shared_width)

    def _attention(self, attention: AttentionWeights) -> _Mappings:
        config, whole, size = self.config, self.whole, self.config.head_size
        rotary_order = _rotary_order(config)
        if attention.head_norms is not None:
            yield "self_attn.q_norm.weight", self.gain(attention.head_norms[0], rotary_order)
            yield "self_attn.k_norm.weight", self.gain(attention.head_norms[1], rotary_order)
        queries, keys, values, gates = self.qkv_rows()
        # A gated head's query rows are followed by its gate's.
        query_stride = 2 * size if config.attention_gate else size
        query_parts = [(queries, _grid(config.query_heads, query_stride, rotary_order))]
        if config.attention_gate:
            query_parts.append((gates, _grid(config.query_heads, query_stride, torch.arange(size, 2 * size))))
        query_rows, kv_rows = span(self.shard.query_heads, query_stride), span(self.shard.kv_heads, size)
        key_parts = [(keys, _grid(config.kv_heads, size, rotary_order))]
        qkv = attention.qkv
        yield from _by_rows("self_attn.q_proj", qkv, whole.query_heads * query_stride, query_rows, query_parts)
        yield from _by_rows("self_attn.k_proj", qkv, whole.lane_kv_size, kv_rows, key_parts)
        yield from _by_rows("self_attn.v_proj", qkv, whole.lane_kv_size, kv_rows, [(values, None)])
        columns = span(self.shard.query_heads, size)
        yield from self._by_columns("self_attn.o_proj", attention.output, whole.lane_query_size, columns)

    def _delta(self, delta: DeltaNetWeights, own: DeltaNetConfig, whole: DeltaNetConfig) -> _Mappings:
        key_heads, group = self.shard.delta_key_heads, own.value_heads // own.key_heads

        def ungrouped(name: str, linear: Linear, *sizes: int) -> _Mappings:
            """The stored rows are grouped by key head, each with parts of these sizes. Ours are grouped by part."""
            stride = sum(sizes)
            order = torch.cat(
                [_grid(own.key_heads, stride, part) for part in torch.arange(stride).split_with_sizes(sizes)]
            )
            return _by_rows(name, linear, whole.key_heads * stride, span(key_heads, stride), [(_ALL, order)])

        channel_sizes = (own.key_size, own.key_size, group * own.value_size)  # of one key head
        yield from ungrouped("linear_attn.in_proj_qkvz", delta.projection, *channel_sizes, channel_sizes[-1])
        yield from ungrouped("linear_attn.in_proj_ba", Linear(delta.rates), group, group)
        taps = delta.convolution.T[:, None].split_with_sizes([own.key_heads * size for size in channel_sizes])
        slices = [
            TensorSlice(target, span(key_heads, size, part * whole.all_keys_size))
            for part, (target, size) in enumerate(zip(taps, channel_sizes, strict=True))
        ]
        yield "linear_attn.conv1d.weight", TensorMapping((whole.channels, 1, whole.convolution_width), slices)
        for name, target in zip(("A_log", "dt_bias"), delta.decay, strict=True):
            yield (
                f"linear_attn.{name}",
                TensorMapping((whole.value_heads,), [TensorSlice(target, span(key_heads, group))]),
            )
        yield "linear_attn.norm.weight", _replicated(delta.norm)
        columns = span(key_heads, channel_sizes[-1])
        yield from self._by_columns("linear_attn.out_proj", delta.output, whole.all_values_size, columns)

    def _mlp(self, name: str, gate_up: Linear, down: Linear, width: int) -> _Mappings:
        columns = range(width)[span(self.shard.mlp_columns)]
        for parity, half in enumerate(("gate", "up")):
            parts = [(slice(parity, 2 * len(columns), 2), None)] if columns else []
            yield from _by_rows(f"{name}.{half}_proj", gate_up, width, span(columns), parts)
        yield from self._by_columns(f"{name}.down_proj", down, width, span(columns))

    def _by_columns(self, name: str, linear: Linear, stored_columns: int, columns: slice) -> _Mappings:
        """The ranks' products are added up, so only the first has the bias."""
        count = columns.stop - columns.start
        slices = [TensorSlice(columns_of(linear.weight, slice(count)), _ALL, columns)] if count else []
        yield f"{name}.weight", TensorMapping((self.whole.hidden_size, stored_columns), slices)
        if linear.bias is not None:
            yield (
                f"{name}.bias",
                TensorMapping(linear.bias.shape, [] if self.config.rank else [TensorSlice(linear.bias, _ALL)]),
            )


class _LaneformerNames(_Names):
    embedding = "model.tok_embeddings.weight"

    def head(self, head: torch.Tensor) -> TensorMapping:
        if self.config.lanes and self.config.lanes.head == "parallel":
            return self._by_lanes(head.view(self.config.lane_count, -1, self.config.hidden_size))
        return super().head(head)

    def of_layer(self, layer: LayerWeights, mixer: AttentionWeights | DeltaNetWeights) -> _Mappings:
        assert isinstance(mixer, AttentionWeights)
        yield "attention_norm.weight", self.gain(layer.attention_norm)
        yield "ffn_norm.weight", self.gain(layer.mlp_norm)
        # Its RoPE pairs neighbouring rows, and ours pairs row i with row i + half. Reordering the queries and the keys
        # alike leaves every score as it was.
        size = self.config.head_size
        evens_first = torch.arange(size).view(-1, 2).T.flatten()
        for name, rows in zip("qkv", self.qkv_rows(), strict=False):
            order = None if name == "v" else _grid((rows.stop - rows.start) // size, size, evens_first)
            yield f"attention.w{name}.weight", self._by_lanes(rows_of(mixer.qkv.weight, rows), order)
        yield "attention.wo.weight", self._by_lanes(mixer.output.weight)
        yield "feed_forward.w1.weight", self._by_lanes(rows_of(layer.gate_up.weight, slice(0, None, 2)))
        yield "feed_forward.w3.weight", self._by_lanes(rows_of(layer.gate_up.weight, slice(1, None, 2)))
        yield "feed_forward.w2.weight", self._by_lanes(layer.down.weight)

    def _by_lanes(self, target: Matrix, order: torch.Tensor | None = None) -> TensorMapping:
        return TensorMapping(
            (self.whole.lane_count, *target.shape[1:]), [TensorSlice(target, span(self.shard.lanes), order=order)]
        )


def _replicated(target: torch.Tensor) -> TensorMapping:
    return TensorMapping(target.shape, [TensorSlice(target, _ALL)])


def _by_rows(
    name: str, linear: Linear, stored_rows: int, rows: slice, parts: Sequence[tuple[slice, torch.Tensor | None]]
) -> _Mappings:
    """Each part names some of our rows, and the order in which they are picked from `rows` of the stored ones."""
    slices = [TensorSlice(rows_of(linear.weight, ours), rows, order=order) for ours, order in parts]
    yield f"{name}.weight", TensorMapping((stored_rows, linear.weight.shape[-1]), slices)
    if (bias := linear.bias) is not None:
        yield (
            f"{name}.bias",
            TensorMapping((stored_rows,), [TensorSlice(bias[ours], rows, order=order) for ours, order in parts]),
        )


def _rotary_order(config: ModelConfig) -> torch.Tensor:
    """Puts the two halves of a head's turned elements half a head apart, where the usual rotation pairs them."""
    parts = torch.arange(config.head_size).tensor_split([config.rotary_dim])
    return torch.cat([part.view(2, len(part) // 2) for part in parts], dim=1).flatten()


def _grid(heads: int, stride: int, within_head: torch.Tensor) -> torch.Tensor:
    """The same picks from each of some heads."""
    return (torch.arange(heads)[:, None] * stride + within_head).flatten()

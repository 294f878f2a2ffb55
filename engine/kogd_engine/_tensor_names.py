"""Where each of a checkpoint's tensors goes in the engine's weight layout."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from kogd_engine._config import ModelConfig
from kogd_engine._weights import Layer, Linear, Weights
from kogd_kernels.fp8 import Matrix, rows_of

_GATE_ROWS, _UP_ROWS, _ALL_ROWS = slice(0, None, 2), slice(1, None, 2), slice(None)


@dataclass(frozen=True)
class Place:
    target: Matrix  # a view of our weights, in the stored tensor's shape
    # If set, RoPE pairs neighbouring rows within heads of this size. We pair row i with row i + half.
    paired_head_size: int | None = None

    def arranged(self, stored: torch.Tensor) -> torch.Tensor:
        if self.paired_head_size is None:
            return stored
        pairs = stored.reshape(-1, self.paired_head_size // 2, 2, stored.shape[-1])
        return pairs.transpose(1, 2).reshape(stored.shape)


Places = Iterator[tuple[str, Place]]


def named_places(config: ModelConfig, weights: Weights) -> dict[str, Place]:
    places = {
        "model.tok_embeddings.weight" if config.lanes else "model.embed_tokens.weight": Place(weights.embedding),
        "model.norm.weight": Place(weights.final_norm),
    }
    if not config.tied_head:
        is_parallel = config.lanes is not None and config.lanes.head == "parallel"
        head = weights.head.view(config.lane_count, -1, config.hidden_size) if is_parallel else weights.head
        places["lm_head.weight"] = Place(head)
    for index, layer in enumerate(weights.layers):
        for name, place in (_laneformer_layer if config.lanes else _standard_layer)(config, layer):
            places[f"model.layers.{index}.{name}"] = place
    return places


def _standard_layer(config: ModelConfig, layer: Layer) -> Places:
    yield "input_layernorm.weight", Place(layer.attention_norm)
    yield "post_attention_layernorm.weight", Place(layer.mlp_norm)
    if layer.head_norms is not None:
        yield "self_attn.q_norm.weight", Place(layer.head_norms[0])
        yield "self_attn.k_norm.weight", Place(layer.head_norms[1])
    for name, rows in zip("qkv", _qkv_rows(config), strict=True):
        yield from _projection(f"self_attn.{name}_proj", layer.qkv, rows)
    yield from _projection("self_attn.o_proj", layer.output)
    mlps = {"mlp": (layer.gate_up, layer.down)}
    if layer.router is not None:
        yield "mlp.gate.weight", Place(layer.router)
        mlps = {f"mlp.experts.{index}": (layer.gate_up[index], layer.down[index]) for index in range(len(layer.router))}
    for name, (gate_up, down) in mlps.items():
        yield from _projection(f"{name}.gate_proj", gate_up, _GATE_ROWS)
        yield from _projection(f"{name}.up_proj", gate_up, _UP_ROWS)
        yield from _projection(f"{name}.down_proj", down)


def _laneformer_layer(config: ModelConfig, layer: Layer) -> Places:
    yield "attention_norm.weight", Place(layer.attention_norm)
    yield "ffn_norm.weight", Place(layer.mlp_norm)
    for name, rows in zip("qkv", _qkv_rows(config), strict=True):
        # Reordering the queries and the keys alike leaves every score as it was.
        yield (
            f"attention.w{name}.weight",
            Place(rows_of(layer.qkv.weight, rows), None if name == "v" else config.head_size),
        )
    yield from _projection("attention.wo", layer.output)
    yield from _projection("feed_forward.w1", layer.gate_up, _GATE_ROWS)
    yield from _projection("feed_forward.w3", layer.gate_up, _UP_ROWS)
    yield from _projection("feed_forward.w2", layer.down)


def _qkv_rows(config: ModelConfig) -> tuple[slice, slice, slice]:
    values_start = config.lane_query_size + config.lane_kv_size
    return slice(config.lane_query_size), slice(config.lane_query_size, values_start), slice(values_start, None)


def _projection(name: str, linear: Linear, rows: slice = _ALL_ROWS) -> Places:
    yield f"{name}.weight", Place(rows_of(linear.weight, rows))
    if linear.bias is not None:
        yield f"{name}.bias", Place(linear.bias[rows])

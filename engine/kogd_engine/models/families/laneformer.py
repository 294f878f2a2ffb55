"""Laneformer, whose heads and MLP columns form lanes that exchange their outputs a few layers late.

A wrong flag would give wrong text and no error, so no config key that changes the maths has a default.
"""

from typing import Any, Literal, TypeVar

import msgspec
import torch

from kogd_engine.models.config import Epsilon, LaneConfig, ModelConfig, Size
from kogd_engine.models.family import CommonKeys, Mappings, ModelFamily, TensorMapping, TensorSlice, per_head
from kogd_engine.models.rope import Rope
from kogd_engine.models.sharding import span
from kogd_engine.models.weights import AttentionWeights, DeltaNetWeights, LayerWeights, split_by_lane
from kogd_kernels.formats.contract import Matrix, rows_of

_Value = TypeVar("_Value")


class _LaneformerKeys(CommonKeys, kw_only=True):
    num_key_value_heads: Size
    num_lanes: Size
    broadcast_delay: Size
    use_early_comm: bool
    lm_head_type: str
    pre_norm_lane_agg: bool
    # Each of these has another spelling.
    use_attention_comm: bool | None = None
    use_mlp_comm: bool | None = None
    use_comm: bool | None = None
    norm_eps: Epsilon | None = None
    rms_norm_eps: Epsilon | None = None
    rope_theta: float | None = None
    rope_scaling_args: dict[str, Any] | None = None
    sliding_window: Size | None = None
    swa_layers: list[int] | None = None
    layer_types: list[Literal["sliding_attention", "full_attention"]] | None = None
    sliding_window_n_layers: int | None = None
    replicated_rmsn_scale: bool = True  # a wrong guess at this, `head_dim` or a tied head shows in the tensors' shapes


class Laneformer(ModelFamily):
    embedding_name = "model.tok_embeddings.weight"

    @classmethod
    def parse_config(cls, keys: dict[str, Any]) -> tuple[ModelConfig, set[str]]:
        stored = msgspec.convert(keys, _LaneformerKeys)
        windowed_layers = _windowed_layers(stored, says_no_window=keys.get("sliding_window", ...) is None)
        window_tokens = _either("sliding_window", stored.sliding_window) if windowed_layers else 0
        options = {"lanes": _lanes(stored), "window_tokens": window_tokens, "windowed_layers": windowed_layers}
        epsilon = _either("norm_eps", stored.norm_eps, stored.rms_norm_eps)
        config = stored.to_config(keys["model_type"], _rope(stored), epsilon, **options)
        return config, set(stored.__struct_fields__)

    def map_head(self, head: Matrix) -> TensorMapping:
        if self.config.lanes and self.config.lanes.head == "parallel":
            return self._by_lanes(split_by_lane(head, self.config))
        return super().map_head(head)

    def map_layer(self, layer: LayerWeights, mixer: AttentionWeights | DeltaNetWeights) -> Mappings:
        assert isinstance(mixer, AttentionWeights)
        yield "attention_norm.weight", self.map_norm(layer.attention_norm)
        yield "ffn_norm.weight", self.map_norm(layer.mlp_norm)
        # Its RoPE is interleaved, and ours pairs row i with row i + size / 2. Reordering the queries and the keys in
        # the same way leaves every attention score as it was.
        size = self.config.head_size
        evens_first = torch.arange(size).view(-1, 2).T.flatten()
        for name, rows in zip("qkv", self.qkv_rows(), strict=False):
            order = None if name == "v" else per_head((rows.stop - rows.start) // size, size, evens_first)
            yield f"attention.w{name}.weight", self._by_lanes(rows_of(mixer.qkv.weight, rows), order)
        yield "attention.wo.weight", self._by_lanes(mixer.output.weight)
        yield "feed_forward.w1.weight", self._by_lanes(rows_of(layer.gate_up.weight, slice(0, None, 2)))
        yield "feed_forward.w3.weight", self._by_lanes(rows_of(layer.gate_up.weight, slice(1, None, 2)))
        yield "feed_forward.w2.weight", self._by_lanes(layer.down.weight)

    def _by_lanes(self, target: Matrix, order: torch.Tensor | None = None) -> TensorMapping:
        part = TensorSlice(target, span(self.shard.lanes), order=order)
        return TensorMapping((self.whole.lane_count, *target.shape[1:]), [part])


def _either(name: str, *spellings: _Value | None) -> _Value:
    for value in spellings:
        if value is not None:
            return value
    raise ValueError(f"it lacks {name}, which changes the model's arithmetic")


def _lanes(stored: _LaneformerKeys) -> LaneConfig:
    if not stored.replicated_rmsn_scale:
        raise ValueError("a norm gain for each lane (replicated_rmsn_scale false) is not supported")
    if stored.lm_head_type not in ("replicate", "vocab_parallel"):
        raise ValueError(f"lm_head_type {stored.lm_head_type!r} is not supported (only replicate, vocab_parallel)")
    is_parallel = stored.lm_head_type == "vocab_parallel"
    if is_parallel and stored.pre_norm_lane_agg:
        raise ValueError("pre_norm_lane_agg cannot be true with a vocab_parallel head")
    for name in ("num_key_value_heads", "intermediate_size", *["vocab_size"] * is_parallel):
        if getattr(stored, name) % stored.num_lanes:
            raise ValueError(f"num_lanes must divide {name}")
    return LaneConfig(
        count=stored.num_lanes,
        delay=stored.broadcast_delay,
        attention_mixes=_either("use_attention_comm", stored.use_attention_comm, stored.use_comm),
        mlp_mixes=_either("use_mlp_comm", stored.use_mlp_comm, stored.use_comm),
        early_layers_sum=stored.use_early_comm,
        head="parallel" if is_parallel else "sum" if stored.pre_norm_lane_agg else "mean",
    )


def _rope(stored: _LaneformerKeys) -> Rope:
    objects = [
        {name: value for name, value in (keys or {}).items() if value is not None}
        for keys in (stored.rope_scaling, stored.rope_scaling_args, stored.rope_parameters)
    ]
    theta = _either("rope_theta", objects[-1].get("rope_theta"), stored.rope_theta)
    # transformers writes a "default" object of its own beside the model's, which must not hide the scaling.
    scaling = next((keys for keys in objects if _scaling_kind(keys) != "default"), {})
    kind = _scaling_kind(scaling)
    if kind not in ("default", "llama3"):
        raise ValueError(f"RoPE scaling {kind!r} is not supported for Laneformer (only llama3)")
    if kind == "llama3":
        _either("RoPE scaling's original_max_position_embeddings", scaling.get("original_max_position_embeddings"))
        scaling["factor"] = _either("RoPE scaling's factor", scaling.get("factor"), scaling.get("scaling_factor"))
    return Rope.from_config(scaling | {"rope_type": kind, "rope_theta": theta}, stored.max_position_embeddings)


def _scaling_kind(keys: dict[str, Any]) -> object:
    """The model's own code knows one kind of scaling, so its files need not name it."""
    return keys.get("rope_type") or keys.get("type") or ("llama3" if keys.keys() - {"rope_theta"} else "default")


def _windowed_layers(stored: _LaneformerKeys, says_no_window: bool) -> frozenset[int]:
    layers = range(stored.num_hidden_layers)
    if says_no_window:
        return frozenset()
    if stored.swa_layers is not None:
        if not set(stored.swa_layers) <= set(layers):
            raise ValueError("swa_layers names a layer that the model lacks")
        return frozenset(stored.swa_layers)
    if stored.layer_types is not None:
        if len(stored.layer_types) != len(layers):
            raise ValueError("layer_types must have one entry for each layer")
        return frozenset(layer for layer in layers if stored.layer_types[layer] == "sliding_attention")
    count = _either("swa_layers", stored.sliding_window_n_layers)
    return frozenset(layers[:count] if count >= 0 else layers[count:])

"""Llama, with transformers' defaults. Families that use its config keys and tensor names subclass it."""

from typing import Any

import msgspec
import torch

from kogd_engine.models.config import Epsilon, ModelConfig
from kogd_engine.models.family import CommonKeys, Mappings, ModelFamily, by_rows, per_head
from kogd_engine.models.rope import Rope
from kogd_engine.models.sharding import span
from kogd_engine.models.weights import AttentionWeights, DeltaNetWeights, LayerWeights, Linear


class _LlamaKeys(CommonKeys, kw_only=True):
    rms_norm_eps: Epsilon = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    use_sliding_window: bool = False
    rope_theta: float = 10_000.0


class Llama(ModelFamily):
    @classmethod
    def parse_config(cls, keys: dict[str, Any]) -> tuple[ModelConfig, set[str]]:
        stored = msgspec.convert(keys, _LlamaKeys)
        if stored.use_sliding_window:
            raise ValueError("use_sliding_window is not supported")
        # A `rope_scaling` added by hand to a file in the newer spelling must not lose the theta in `rope_parameters`.
        parameters = stored.rope_parameters or {}
        theta = {"rope_theta": parameters.get("rope_theta", stored.rope_theta)}
        rope = Rope.from_config(theta | (stored.rope_scaling or parameters), stored.max_position_embeddings)
        biases = {"qkv_bias": stored.attention_bias, "output_bias": stored.attention_bias, "mlp_bias": stored.mlp_bias}
        config = stored.to_config(keys["model_type"], rope, stored.rms_norm_eps, **biases)
        # This family's RoPE is not interleaved, so a config that claims otherwise is reported.
        return config, {*stored.__struct_fields__, *["rope_interleaved"] * (keys.get("rope_interleaved") is False)}

    def map_layer(self, layer: LayerWeights, mixer: AttentionWeights | DeltaNetWeights) -> Mappings:
        yield "input_layernorm.weight", self.map_norm(layer.attention_norm)
        yield "post_attention_layernorm.weight", self.map_norm(layer.mlp_norm)
        yield from self.map_mixer(mixer)
        yield from self.map_mlp(layer)

    def map_mixer(self, mixer: AttentionWeights | DeltaNetWeights) -> Mappings:
        assert isinstance(mixer, AttentionWeights)
        config, whole, size, qkv = self.config, self.whole, self.config.head_size, mixer.qkv
        # Our RoPE pairs element i with i + size / 2. With partial RoPE, this moves the rotated pairs to those places.
        parts = torch.arange(size).tensor_split([config.rotary_dim])
        rotary_order = torch.cat([part.view(2, len(part) // 2) for part in parts], dim=1).flatten()
        if mixer.head_norms is not None:
            yield "self_attn.q_norm.weight", self.map_norm(mixer.head_norms[0], rotary_order)
            yield "self_attn.k_norm.weight", self.map_norm(mixer.head_norms[1], rotary_order)
        queries, keys, values, gates = self.qkv_rows()
        # In gated attention, each head's query rows are followed by its gate's.
        query_stride = 2 * size if config.attention_gate else size
        query_parts = [(queries, per_head(config.query_heads, query_stride, rotary_order))]
        if config.attention_gate:
            query_parts.append((gates, per_head(config.query_heads, query_stride, torch.arange(size, 2 * size))))
        query_rows, kv_rows = span(self.shard.query_heads, query_stride), span(self.shard.kv_heads, size)
        key_parts = [(keys, per_head(config.kv_heads, size, rotary_order))]
        yield from by_rows("self_attn.q_proj", qkv, whole.query_heads * query_stride, query_rows, query_parts)
        yield from by_rows("self_attn.k_proj", qkv, whole.lane_kv_size, kv_rows, key_parts)
        yield from by_rows("self_attn.v_proj", qkv, whole.lane_kv_size, kv_rows, [(values, None)])
        columns = span(self.shard.query_heads, size)
        yield from self.by_columns("self_attn.o_proj", mixer.output, whole.lane_query_size, columns)

    def map_mlp(self, layer: LayerWeights) -> Mappings:
        return self.map_gated_mlp("mlp", layer.gate_up, layer.down, self.whole.mlp_size)

    def map_gated_mlp(self, name: str, gate_up: Linear, down: Linear, width: int) -> Mappings:
        columns = range(width)[span(self.shard.mlp_columns)]
        for parity, half in enumerate(("gate", "up")):
            parts = [(slice(parity, 2 * len(columns), 2), None)] if columns else []
            yield from by_rows(f"{name}.{half}_proj", gate_up, width, span(columns), parts)
        yield from self.by_columns(f"{name}.down_proj", down, width, span(columns))

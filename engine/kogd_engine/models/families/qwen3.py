"""Qwen3: Llama with an RMSNorm on each query and key head. Its MoE variant has routed experts in every layer."""

import dataclasses
from typing import Any

import msgspec

from kogd_engine.models.config import ModelConfig, MoeConfig, Size
from kogd_engine.models.families.llama import Llama
from kogd_engine.models.family import Mappings, replicated
from kogd_engine.models.weights import LayerWeights


class Qwen3(Llama):
    @classmethod
    def parse_config(cls, keys: dict[str, Any]) -> tuple[ModelConfig, set[str]]:
        config, known_keys = super().parse_config(keys)
        head_size = keys.get("head_dim") or 128  # transformers' default for this family
        return dataclasses.replace(config, head_size=head_size, head_norm=True, mlp_bias=False), known_keys


class _MoeKeys(msgspec.Struct, kw_only=True):
    intermediate_size: int | None = None  # only for layers without experts
    moe_intermediate_size: Size
    num_experts_per_tok: Size
    num_experts: Size | None = None
    num_local_experts: Size | None = None
    norm_topk_prob: bool = False
    decoder_sparse_step: int = 1
    mlp_only_layers: list[int] | None = None


class Qwen3Moe(Llama):
    @classmethod
    def parse_config(cls, keys: dict[str, Any]) -> tuple[ModelConfig, set[str]]:
        stored = msgspec.convert(keys, _MoeKeys)
        config, known_keys = super().parse_config(keys | {"intermediate_size": stored.moe_intermediate_size})
        if (count := stored.num_experts or stored.num_local_experts) is None:
            raise ValueError("it lacks num_experts")
        if stored.num_experts_per_tok > count:
            raise ValueError("num_experts_per_tok is more than the number of experts")
        if stored.decoder_sparse_step != 1 or stored.mlp_only_layers:
            raise ValueError("layers without experts (decoder_sparse_step, mlp_only_layers) are not supported")
        experts = MoeConfig(count, stored.num_experts_per_tok, stored.norm_topk_prob)
        config = dataclasses.replace(config, head_norm=True, mlp_bias=False, experts=experts)
        return config, {*known_keys, *stored.__struct_fields__}

    def map_mlp(self, layer: LayerWeights) -> Mappings:
        experts = self.config.experts
        assert experts is not None and layer.router is not None
        yield "mlp.gate.weight", replicated(layer.router[: experts.count])
        width, shared_width = experts.uneven_widths or (self.whole.mlp_size, self.whole.mlp_size)
        for index in range(experts.count):
            yield from self.map_gated_mlp(f"mlp.experts.{index}", layer.gate_up[index], layer.down[index], width)
        if experts.has_shared:
            yield "mlp.shared_expert_gate.weight", replicated(layer.router[-1:])
            yield from self.map_gated_mlp("mlp.shared_expert", layer.gate_up[-1], layer.down[-1], shared_width)

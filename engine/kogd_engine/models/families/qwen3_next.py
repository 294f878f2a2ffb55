"""The config of qwen3_next: qwen3_moe's, with Gated DeltaNet in most layers and a shared expert."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from kogd_engine.models.config import DeltaNetConfig, ModelConfig, Size
from kogd_engine.models.families.standard import read_standard

# Where transformers' defaults differ from qwen3_moe's.
_DEFAULTS = {"head_dim": 256, "num_key_value_heads": 2, "norm_topk_prob": True}


class _Stored(msgspec.Struct, kw_only=True):
    linear_num_key_heads: Size
    linear_num_value_heads: Size
    linear_key_head_dim: Size
    linear_value_head_dim: Size
    linear_conv_kernel_dim: Size
    shared_expert_intermediate_size: Size
    partial_rotary_factor: float = 0.25
    full_attention_interval: Size = 4
    layer_types: list[Literal["linear_attention", "full_attention"]] | None = None


def read_qwen3_next(family: str, keys: dict[str, Any]) -> tuple[ModelConfig, Sequence[str]]:
    """The config, and the keys that mean something for it."""
    config, known_keys = read_standard("qwen3_moe", _DEFAULTS | keys)
    assert config.experts is not None
    rope_keys = (keys.get("rope_parameters") or {}) | (keys.get("rope_scaling") or {})
    # transformers lets the factor among the RoPE keys win.
    stored = msgspec.convert(
        keys | {key: rope_keys[key] for key in rope_keys.keys() & {"partial_rotary_factor"}}, _Stored
    )
    widths = (config.mlp_size, stored.shared_expert_intermediate_size)
    if stored.linear_num_value_heads % stored.linear_num_key_heads:
        raise ValueError("linear_num_key_heads must divide linear_num_value_heads")
    rotary_dim = int(config.head_size * stored.partial_rotary_factor)
    if not 0 < rotary_dim <= config.head_size or rotary_dim % 2:
        raise ValueError("partial_rotary_factor must turn an even number of a head's elements")
    attending = _attending_layers(stored, config.layers)
    is_even = attending == _every(attending[0] + 1, config.layers)
    config = dataclasses.replace(
        config,
        family=family,
        mlp_size=max(widths),
        experts=dataclasses.replace(
            config.experts, has_shared=True, uneven_widths=widths if len(set(widths)) > 1 else None
        ),
        attention_gate=True,
        partial_rotary_dim=rotary_dim,
        delta=DeltaNetConfig(
            interval=attending[0] + 1 if is_even else 0,
            uneven_layers=frozenset(() if is_even else attending),
            key_heads=stored.linear_num_key_heads,
            value_heads=stored.linear_num_value_heads,
            key_size=stored.linear_key_head_dim,
            value_size=stored.linear_value_head_dim,
            convolution_width=stored.linear_conv_kernel_dim,
        ),
    )
    nested = [f"{name}.partial_rotary_factor" for name in ("rope_parameters", "rope_scaling")]
    return config, (*known_keys, *stored.__struct_fields__, *nested)


def _attending_layers(stored: _Stored, layers: int) -> list[int]:
    if stored.layer_types is None:
        attending = _every(stored.full_attention_interval, layers)
    elif len(stored.layer_types) == layers:
        attending = [layer for layer, kind in enumerate(stored.layer_types) if kind == "full_attention"]
    else:
        raise ValueError("layer_types must have one entry for each layer")
    if not 0 < len(attending) < layers:
        raise ValueError("a model that lacks either linear_attention or full_attention layers is not supported")
    return attending


def _every(interval: int, layers: int) -> list[int]:
    return list(range(interval - 1, layers, interval))

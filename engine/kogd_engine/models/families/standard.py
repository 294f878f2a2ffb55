"""The config of qwen2, qwen3, qwen3_moe and llama, with transformers' defaults."""

from collections.abc import Sequence
from typing import Any

import msgspec

from kogd_engine.models.config import Epsilon, ModelConfig, MoeConfig, Size
from kogd_engine.models.rope import Rope


class _Stored(msgspec.Struct, kw_only=True):
    hidden_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    vocab_size: Size
    max_position_embeddings: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    rms_norm_eps: Epsilon = 1e-6
    hidden_act: str = "silu"
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    use_sliding_window: bool = False
    rope_theta: float = 10_000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    torch_dtype: str | None = None
    dtype: str | None = None


class _StoredDense(_Stored, kw_only=True):
    intermediate_size: Size


class _StoredExperts(_Stored, kw_only=True):
    intermediate_size: int | None = None  # only for layers without experts
    moe_intermediate_size: Size
    num_experts_per_tok: Size
    num_experts: Size | None = None
    num_local_experts: Size | None = None
    norm_topk_prob: bool = False
    decoder_sparse_step: int = 1
    mlp_only_layers: list[int] | None = None


def read_standard(family: str, keys: dict[str, Any]) -> tuple[ModelConfig, Sequence[str]]:
    """The config, and the keys that mean something for it."""
    stored: _StoredDense | _StoredExperts
    stored = msgspec.convert(keys, _StoredExperts) if family == "qwen3_moe" else msgspec.convert(keys, _StoredDense)
    if stored.hidden_act != "silu":
        raise ValueError(f"the activation {stored.hidden_act!r} is not supported (only silu)")
    if stored.use_sliding_window:
        raise ValueError("use_sliding_window is not supported")
    # A `rope_scaling` added by hand to a file in the newer spelling must not lose the theta in `rope_parameters`.
    parameters = stored.rope_parameters or {}
    rope_keys = {"rope_theta": parameters.get("rope_theta", stored.rope_theta)} | (stored.rope_scaling or parameters)
    rope = Rope.from_config(rope_keys, stored.max_position_embeddings)
    query_heads = stored.num_attention_heads
    config = ModelConfig(
        family=family,
        layers=stored.num_hidden_layers,
        hidden_size=stored.hidden_size,
        mlp_size=stored.moe_intermediate_size if isinstance(stored, _StoredExperts) else stored.intermediate_size,
        query_heads=query_heads,
        kv_heads=stored.num_key_value_heads or query_heads,
        head_size=stored.head_dim or (128 if family == "qwen3" else stored.hidden_size // query_heads),
        vocabulary_size=stored.vocab_size,
        context_tokens=max(stored.max_position_embeddings, rope.stretched_tokens),
        norm_epsilon=stored.rms_norm_eps,
        rope=rope,
        tied_head=stored.tie_word_embeddings,
        stored_dtype=stored.dtype or stored.torch_dtype,
        # No key announces qwen2's biases.
        qkv_bias=family == "qwen2" or stored.attention_bias,
        output_bias=family != "qwen2" and stored.attention_bias,
        mlp_bias=family == "llama" and stored.mlp_bias,
        head_norm=family in ("qwen3", "qwen3_moe"),
        experts=_experts(stored) if isinstance(stored, _StoredExperts) else None,
    )
    return config, stored.__struct_fields__


def _experts(stored: _StoredExperts) -> MoeConfig:
    count = stored.num_experts or stored.num_local_experts
    if count is None:
        raise ValueError("it lacks num_experts")
    if stored.num_experts_per_tok > count:
        raise ValueError("num_experts_per_tok is more than the number of experts")
    if stored.decoder_sparse_step != 1 or stored.mlp_only_layers:
        raise ValueError("layers without experts (decoder_sparse_step, mlp_only_layers) are not supported")
    return MoeConfig(count, stored.num_experts_per_tok, stored.norm_topk_prob)

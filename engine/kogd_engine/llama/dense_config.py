"""The config.json of the families that can be converted, and what it means for a GGUF file."""

import math
from pathlib import Path
from typing import Annotated, Any, Self

import gguf
import msgspec
import numpy as np
import numpy.typing as npt

from kogd_engine.errors import EngineError, UnconvertibleModelError

_Size = Annotated[int, msgspec.Meta(gt=0, lt=2**32)]
_Positive = Annotated[float, msgspec.Meta(gt=0)]

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "qwen2": gguf.MODEL_ARCH.QWEN2, "qwen3": gguf.MODEL_ARCH.QWEN3}
_QWEN3_HEAD_SIZE = 128  # transformers' default for that family
_MAX_LAYERS = 512  # llama.cpp's limit


class _RopeKeys(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Any other key, such as one that tunes YaRN, would change the logits in a way that the file could not hold."""

    rope_type: str
    rope_theta: _Positive
    original_max_position_embeddings: _Size
    factor: _Positive = 1.0
    low_freq_factor: _Positive = 1.0
    high_freq_factor: _Positive = 4.0


class DenseConfig(msgspec.Struct, frozen=True, kw_only=True):
    """Fields are named as in config.json."""

    model_type: str
    hidden_size: _Size
    intermediate_size: _Size
    num_hidden_layers: Annotated[int, msgspec.Meta(gt=0, le=_MAX_LAYERS)]
    num_attention_heads: _Size
    vocab_size: _Size
    max_position_embeddings: _Size
    rope: _RopeKeys
    num_key_value_heads: _Size | None = None
    head_dim: _Size | None = None
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / "config.json"
        try:
            keys = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise EngineError(f"Cannot read {path}: {error}. Name a folder that holds a checkpoint.") from error
        if str(keys.get("model_type")) not in _ARCHITECTURES:
            raise UnconvertibleModelError(f"the architecture in {path} is {keys.get('model_type')!r}")
        try:
            config = msgspec.convert(keys | {"rope": _rope_keys(keys)}, cls)
        except (msgspec.ValidationError, TypeError) as error:
            raise UnconvertibleModelError(f"{path} is not as expected ({error})") from error
        family, rope_type = config.model_type, config.rope.rope_type
        obstacles = {
            "quantised weights": keys.get("quantization_config"),
            "a sliding window": keys.get("use_sliding_window"),
            f"the activation {keys.get('hidden_act')!r}": keys.get("hidden_act", "silu") != "silu",
            f"RoPE scaling {rope_type!r}": rope_type
            not in ("default", "linear", "yarn", *["llama3"] * (family == "llama")),
            "attention biases": family == "qwen3" and config.attention_bias,
            "heads that do not add up to the hidden size": family == "qwen2"
            and config.head_size * config.num_attention_heads != config.hidden_size,
            "heads of an odd size or number": config.head_size % 2 or config.num_attention_heads % config.kv_heads,
        }
        for obstacle in filter(obstacles.get, obstacles):
            raise UnconvertibleModelError(f"{path} calls for {obstacle}")
        return config

    @property
    def architecture(self) -> gguf.MODEL_ARCH:
        return _ARCHITECTURES[self.model_type]

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        usual = _QWEN3_HEAD_SIZE if self.model_type == "qwen3" else self.hidden_size // self.num_attention_heads
        return self.head_dim or usual

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.tensor_shapes().values()))

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """By the checkpoint's names."""
        hidden, mlp, is_llama = self.hidden_size, self.intermediate_size, self.model_type == "llama"
        queries, keys = self.num_attention_heads * self.head_size, self.kv_heads * self.head_size
        qkv_bias = self.attention_bias or self.model_type == "qwen2"
        projections = {
            "self_attn.q_proj": (queries, hidden, qkv_bias),
            "self_attn.k_proj": (keys, hidden, qkv_bias),
            "self_attn.v_proj": (keys, hidden, qkv_bias),
            "self_attn.o_proj": (hidden, queries, is_llama and self.attention_bias),
            "mlp.gate_proj": (mlp, hidden, is_llama and self.mlp_bias),
            "mlp.up_proj": (mlp, hidden, is_llama and self.mlp_bias),
            "mlp.down_proj": (hidden, mlp, is_llama and self.mlp_bias),
        }
        layer: dict[str, tuple[int, ...]] = {
            f"{name}_layernorm.weight": (hidden,) for name in ("input", "post_attention")
        }
        for name, (rows, columns, has_bias) in projections.items():
            layer |= {f"{name}.weight": (rows, columns)} | ({f"{name}.bias": (rows,)} if has_bias else {})
        if self.model_type == "qwen3":
            layer |= {f"self_attn.{name}_norm.weight": (self.head_size,) for name in "qk"}
        shapes = {"model.embed_tokens.weight": (self.vocab_size, hidden), "model.norm.weight": (hidden,)}
        if not self.tie_word_embeddings:
            shapes["lm_head.weight"] = (self.vocab_size, hidden)
        layers = range(self.num_hidden_layers)
        return shapes | {f"model.layers.{index}.{name}": shape for index in layers for name, shape in layer.items()}

    def row_order(self, name: str) -> npt.NDArray[np.intp] | None:
        """For Llama, llama.cpp's RoPE pairs neighbouring elements, and not the two halves of a head."""
        heads = {"q_proj": self.num_attention_heads, "k_proj": self.kv_heads}.get(name.split(".")[-2])
        if self.model_type != "llama" or heads is None:
            return None
        return np.arange(heads * self.head_size).reshape(heads, 2, -1).swapaxes(1, 2).ravel()

    def rope_divisors(self) -> npt.NDArray[np.float32] | None:
        """Llama 3's RoPE scaling, as a divisor for each frequency."""
        if (rope := self.rope).rope_type != "llama3":
            return None
        frequencies = rope.rope_theta ** -(np.arange(0, self.head_size, 2) / self.head_size)
        turns = frequencies * rope.original_max_position_embeddings / (2 * math.pi)
        scales = np.interp(turns, [rope.low_freq_factor, rope.high_freq_factor], [1 / rope.factor, 1])
        return np.asarray(1 / scales, dtype=np.float32)

    def add_metadata(self, writer: gguf.GGUFWriter) -> None:
        rope = self.rope
        stretched_tokens = int(rope.factor * rope.original_max_position_embeddings) if rope.rope_type == "yarn" else 0
        writer.add_context_length(max(self.max_position_embeddings, stretched_tokens))
        writer.add_block_count(self.num_hidden_layers)
        writer.add_embedding_length(self.hidden_size)
        writer.add_feed_forward_length(self.intermediate_size)
        writer.add_head_count(self.num_attention_heads)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        writer.add_layer_norm_rms_eps(self.rms_norm_eps)
        writer.add_rope_dimension_count(self.head_size)
        writer.add_rope_freq_base(rope.rope_theta)
        if rope.rope_type in ("linear", "yarn"):
            writer.add_rope_scaling_type(gguf.RopeScalingType(rope.rope_type))
            writer.add_rope_scaling_factor(rope.factor)
            writer.add_rope_scaling_orig_ctx_len(rope.original_max_position_embeddings)
        writer.add_vocab_size(self.vocab_size)
        writer.add_tokenizer_model("none")


def _rope_keys(keys: dict[str, Any]) -> dict[str, Any]:
    """From transformers' older and newer spellings."""
    parameters = dict(keys.get("rope_parameters") or {})
    given = {name: value for name, value in dict(keys.get("rope_scaling") or parameters).items() if value is not None}
    defaults = {
        "rope_type": given.pop("type", "default"),
        "rope_theta": parameters.get("rope_theta", keys.get("rope_theta", 10_000.0)),
        "original_max_position_embeddings": keys.get("max_position_embeddings"),
    }
    return defaults | given

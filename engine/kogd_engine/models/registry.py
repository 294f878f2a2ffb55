"""Reads a checkpoint's config.json, in each of the spellings that have been written."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from kogd_engine.errors import EngineError
from kogd_engine.models.config import ModelConfig
from kogd_engine.models.families.laneformer import read_laneformer
from kogd_engine.models.families.qwen3_next import read_qwen3_next
from kogd_engine.models.families.standard import read_standard
from kogd_engine.models.rope import Rope
from kogd_engine.models.sharding import shard_config, working_rank_counts
from kogd_kernels.formats.contract import CELL_COLUMNS, CELL_OUTPUTS

__all__ = ["ModelConfig", "read_config", "shard_config", "working_rank_counts"]

_READERS = dict.fromkeys(("qwen2", "qwen3", "qwen3_moe", "llama"), read_standard)
_READERS |= {"qwen3_next": read_qwen3_next, "laneformer": read_laneformer}

# Keys that do not change the logits, or that matter only beside a key that we refuse.
_IGNORED_KEYS = {
    *("architectures", "attention_dropout", "auto_map", "bos_token_id", "eos_token_id", "initializer_range"),
    *("layer_types", "max_window_layers", "model_type", "output_router_logits", "pad_token_id", "pretraining_tp"),
    *("quantization_config", "router_aux_loss_coef", "sliding_window", "transformers_version", "use_cache"),
    *("is_llama_config", "transformers.js_config"),
}
_ROPE_OBJECTS = ("rope_parameters", "rope_scaling", "rope_scaling_args")
_ROPE_KEYS = {*Rope.__struct_fields__, "type", "scaling_factor"}


class _Quantization(msgspec.Struct):
    quant_method: str = "quantised"
    fmt: str | None = None
    weight_block_size: tuple[int, int] | None = None


class _Kind(msgspec.Struct):
    model_type: str
    quantization_config: _Quantization | None = None


def read_config(folder: Path, quantize: str | None = None) -> ModelConfig:
    if quantize not in (None, "fp8"):
        raise EngineError(f"The quantisation {quantize!r} is unknown. Choose fp8, or none.")
    path = folder / "config.json"
    # GGUF conversions often keep the original's config, or a stub of it.
    if any(folder.glob("*.gguf")) and not any(folder.glob("*.safetensors")):
        raise EngineError(f"{folder} holds GGUF files, which are not supported. Name a safetensors checkpoint.")
    try:
        keys = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
        kind = msgspec.convert(keys, _Kind)
        if kind.model_type not in _READERS:
            raise ValueError(f"the architecture {kind.model_type!r} is not supported (only {', '.join(_READERS)})")
        config, known_keys = _READERS[kind.model_type](kind.model_type, keys)
        block = _fp8_block(kind.quantization_config)
        config = dataclasses.replace(
            config,
            is_fp8=bool(block or quantize),
            stored_fp8_block=block,
            unrecognised_keys=_unrecognised(keys, known_keys, config),
        )
        _check_sizes(config)
    except OSError as error:
        raise EngineError(f"Cannot read {path}: {error.strerror}. Name a folder that holds a checkpoint.") from error
    except (ValueError, msgspec.DecodeError) as error:
        raise EngineError(f"Cannot use {path}: {error}. Choose another model, or mend that file.") from error
    if config.is_fp8 and not config.fills_fp8_cells:
        cure = "Choose an unquantised checkpoint" if block else "Leave out --quantize fp8"
        raise EngineError(f"FP8 needs projections whose rows are multiples of {CELL_OUTPUTS}, unlike {path}'s. {cure}.")
    return config


def _unrecognised(keys: dict[str, Any], known_keys: Sequence[str], config: ModelConfig) -> tuple[str, ...]:
    harmless = {*known_keys, *_IGNORED_KEYS}
    # Only Laneformer's RoPE pairs neighbours. Any other claim is a sign that the text will be wrong.
    if keys.get("rope_interleaved") is False and not config.lanes:
        harmless.add("rope_interleaved")
    names = [key for key in keys if key not in harmless and not key.startswith("_")]
    for name in _ROPE_OBJECTS:
        if name in harmless:
            names += [f"{name}.{key}" for key in keys.get(name) or () if key not in _ROPE_KEYS]
    return tuple(name for name in names if name not in harmless)


def _fp8_block(stored: _Quantization | None) -> tuple[int, int] | None:
    if stored is None:
        return None
    if stored.quant_method != "fp8":
        raise ValueError(f"{stored.quant_method} weights are not supported (only 16- or 32-bit ones, and block FP8)")
    block = stored.weight_block_size
    if stored.fmt not in (None, "e4m3"):
        raise ValueError(f"FP8 weights in the format {stored.fmt} are not supported (only e4m3)")
    if block is None:
        raise ValueError("FP8 weights without a weight_block_size are not supported (only block scales)")
    if min(block) < 1 or block[0] % CELL_OUTPUTS or block[1] % CELL_COLUMNS:
        raise ValueError(f"weight_block_size {list(block)} is not a multiple of [{CELL_OUTPUTS}, {CELL_COLUMNS}]")
    return block


def _check_sizes(config: ModelConfig) -> None:
    if config.query_heads % config.kv_heads:
        raise ValueError("num_key_value_heads must divide num_attention_heads")
    if config.head_size % 2 or not config.head_size:
        raise ValueError(f"the head size must be even and positive, not {config.head_size}")

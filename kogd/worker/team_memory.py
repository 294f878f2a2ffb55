"""A larger KV cache for a daemon that has users listed."""

import psutil
import torch

from kogd_comm.wire.worker_messages import Load
from kogd_engine._diagnosis import Checkpoint, parameter_count

_TOKENS_PER_USER = 16_384  # a few files' prompts
_LONE_USER_BYTES = 2 * 10**9  # the engine's own default, unless one full context is more
_WORKING_BYTES = 2 * 10**9
_ROW_PADDING = 8  # the values that the engine adds to each head's keys and values


def team_kv_bytes(model: str, device: str, order: Load) -> int | None:
    """None where the engine's default is at least as large. Never over half of what the weights leave free."""
    config = Checkpoint.open(model, order.quantize).config
    value_bytes = 4 if order.dtype == "float32" or (order.dtype == "auto" and device == "cpu") else 2
    token_bytes = 2 * config.layers * config.kv_heads * (config.head_size + _ROW_PADDING) * value_bytes
    default_bytes = max(_LONE_USER_BYTES, config.context_tokens * token_bytes)
    wanted_bytes = -(-order.users // order.replicas) * _TOKENS_PER_USER * token_bytes
    if wanted_bytes <= default_bytes:
        return None
    # Under FP8 the embedding and the head keep their width.
    wide_count = min(2 * config.vocabulary_size * config.hidden_size, parameter_count(config))
    weights_bytes = wide_count * value_bytes
    weights_bytes += (parameter_count(config) - wide_count) * (1 if config.is_fp8 else value_bytes)
    size_bytes = min(wanted_bytes, (_free_bytes(device, order.replicas) - weights_bytes - _WORKING_BYTES) // 2)
    return size_bytes if size_bytes > default_bytes else None


def _free_bytes(device: str, replicas: int) -> int:
    kind, _, number = device.partition(":")
    if kind != "cuda":
        return int(psutil.virtual_memory().available) // replicas
    # The engine has the words for a GPU that is not there.
    return torch.cuda.mem_get_info(device)[0] if int(number or 0) < torch.cuda.device_count() else 0

"""The memory budget: how large the KV cache may be, and what to advise when a model does not fit."""

from collections.abc import Iterator

import psutil
import torch

from kogd_engine.errors import EngineError, MemoryTakenError, ModelTooLargeError
from kogd_engine.loading.matrix_formats import narrowed
from kogd_engine.models.config import QUANTISATIONS, ModelConfig
from kogd_engine.models.model import cache_bytes, table_bytes
from kogd_engine.models.sharding import shard_config, working_rank_counts
from kogd_engine.models.weights import allocate_weights, prefill_copies_bytes
from kogd_engine.validation import checked_count, size_text
from kogd_kernels.layout import pages_for

_DEFAULT_KV_BYTES = 2 * 10**9
_WORKING_BYTES = 500 * 10**6  # activations, graphs and library workspaces
_DELTA_WORKING_BYTES = 10**9  # DeltaNet's prefill holds float32 copies of a whole chunk
_CUDA_CONTEXT_BYTES = 500 * 10**6  # what a process takes of a large card before its first tensor
_MIN_CONTEXT_TOKENS = 256
_MAX_GPUS_IN_A_HOST = 8
_LOWER_KV_MEMORY = "lower --kv-memory"


def plan_pages(
    config: ModelConfig, device: torch.device, dtype: torch.dtype, kv_memory_bytes: int | None, sharers: int = 1
) -> int:
    """How many KV pages to allocate. Raises if the model cannot be served in the memory that there is.

    `sharers` is the number of processes, this one included, that will each take as much from this device.
    """
    page_bytes, least_kv_bytes = cache_bytes(config, dtype)[1], _least_kv_bytes(config, dtype)
    if kv_memory_bytes is not None and checked_count(kv_memory_bytes, 0, "kv_memory_bytes") < least_kv_bytes:
        raise EngineError(f"The KV cache needs at least {size_text(least_kv_bytes)} for this model. Raise --kv-memory.")
    kv_bytes = kv_memory_bytes or 2 * least_kv_bytes  # by default, the cache gets half of what is left
    if kv_memory_bytes:  # By default, these tables fit in the half that the cache leaves.
        kv_bytes += table_bytes(config, kv_memory_bytes // page_bytes)
    needed_bytes = sharers * (_fixed_bytes(config, dtype) + kv_bytes)
    free_bytes, total_bytes = _memory_bytes(device)
    each = " on each GPU" if config.ranks > 1 and sharers == 1 and device.type == "cuda" else ""
    need = f"The model needs {size_text(needed_bytes)} of memory{each}"
    if needed_bytes > total_bytes:
        flags = _way_to_fit(config, dtype, total_bytes // sharers, kv_bytes)
        cure = flags or "choose a smaller model"
        is_for_gpus = device.type == "cuda" or not flags
        spreading = _way_to_spread(config, dtype, total_bytes) if is_for_gpus and flags != _LOWER_KV_MEMORY else ""
        raise ModelTooLargeError(
            f"{need}, and {device} has {size_text(total_bytes)}. {cure[0].upper()}{cure[1:]}.{spreading}"
        )
    if needed_bytes > free_bytes:
        flags = _way_to_fit(config, dtype, free_bytes // sharers, kv_bytes)
        raise MemoryTakenError(
            f"{need}, and other work leaves {size_text(free_bytes)} free on {device}. "
            f"End that work, or {flags or 'choose another device or a smaller model'}."
        )
    return (kv_memory_bytes or _modest_kv_bytes(config, dtype, free_bytes // sharers)) // page_bytes


def roomier_kv_bytes(
    config: ModelConfig, device: torch.device, dtype: torch.dtype, tokens: int, sharers: int
) -> int | None:
    """A KV cache for this many tokens, as far as memory allows. None where the default is as large."""
    free_bytes = _memory_bytes(device)[0] // sharers
    size_bytes = _modest_kv_bytes(config, dtype, free_bytes, tokens)
    return size_bytes if size_bytes > _modest_kv_bytes(config, dtype, free_bytes) else None


def _weights_bytes(config: ModelConfig, dtype: torch.dtype) -> int:
    return allocate_weights(config, torch.device("meta"), dtype).size_bytes


def working_bytes(config: ModelConfig) -> int:
    """What is set aside beside the weights and the caches."""
    return (_DELTA_WORKING_BYTES if config.delta else _WORKING_BYTES) + prefill_copies_bytes(config)


def _fixed_bytes(config: ModelConfig, dtype: torch.dtype) -> int:
    return _weights_bytes(config, dtype) + cache_bytes(config, dtype)[0] + working_bytes(config)


def _least_kv_bytes(config: ModelConfig, dtype: torch.dtype) -> int:
    return pages_for(min(_MIN_CONTEXT_TOKENS, config.context_tokens)) * cache_bytes(config, dtype)[1]


def _least_bytes(config: ModelConfig, dtype: torch.dtype) -> int:
    """The least memory in which the model loads without --kv-memory."""
    return _fixed_bytes(config, dtype) + 2 * _least_kv_bytes(config, dtype)


def _modest_kv_bytes(config: ModelConfig, dtype: torch.dtype, free_bytes: int, tokens: int = 0) -> int:
    """2 GB, a full context or `tokens`, whichever is largest; but at most half of what the model leaves free."""
    wanted_bytes = pages_for(max(config.context_tokens, tokens)) * cache_bytes(config, dtype)[1]
    return min(max(_DEFAULT_KV_BYTES, wanted_bytes), (free_bytes - _fixed_bytes(config, dtype)) // 2)


def _quantised(config: ModelConfig) -> Iterator[tuple[str, ModelConfig]]:
    """The ways in which the layers could be made narrower on this many ranks, in the registry's order."""
    for name in QUANTISATIONS:
        whole = narrowed(config.whole, name)
        if (
            whole.quantisation != config.quantisation
            and whole.fits_formats
            and config.ranks in working_rank_counts(whole)
        ):
            yield name, shard_config(whole, config.rank, config.ranks)


def _way_to_fit(config: ModelConfig, dtype: torch.dtype, memory_bytes: int, kv_bytes: int) -> str | None:
    """The least drastic flags, if any, with which the model would load in this much memory."""
    least_kv_bytes = min(kv_bytes, 2 * _least_kv_bytes(config, dtype))
    if _fixed_bytes(config, dtype) + least_kv_bytes <= memory_bytes:
        return _LOWER_KV_MEMORY
    narrow = ["--dtype bfloat16"] if dtype.itemsize > 2 else []
    quantised = [([*narrow, f"--quantize {name}"], smaller) for name, smaller in _quantised(config)]
    for flags, smaller in [(narrow, config), *quantised]:
        if (room_bytes := memory_bytes - _fixed_bytes(smaller, torch.bfloat16)) >= least_kv_bytes:
            weights_size = size_text(_weights_bytes(smaller, torch.bfloat16))
            cure = f"use {' '.join(flags)}, with which its weights take {weights_size}"
            return cure if kv_bytes <= room_bytes else f"{cure}, and {_LOWER_KV_MEMORY}"
    return None


def _way_to_spread(config: ModelConfig, dtype: torch.dtype, memory_bytes: int) -> str:
    """Advice on --tp: the fewest ranks whose shards fit in this much memory, or else the most that a host can have."""
    counts = [ranks for ranks in working_rank_counts(config.whole) if config.ranks < ranks <= _MAX_GPUS_IN_A_HOST]
    if not counts:
        return ""
    dtype = torch.bfloat16 if dtype.itemsize > 2 else dtype  # as on GPUs
    shards = [shard_config(config.whole, 0, ranks) for ranks in counts]
    shard = next((shard for shard in shards if _least_bytes(shard, dtype) <= memory_bytes), shards[-1])
    sentence = f" Or use more GPUs: with --tp {shard.ranks} it needs {size_text(_least_bytes(shard, dtype))} on each"
    for name, smaller in _quantised(shard):
        size = size_text(_least_bytes(smaller, dtype))
        sentence += f", or {size} from an {name.upper()} checkpoint or with --quantize {name}"
    return f"{sentence}."


def _memory_bytes(device: torch.device) -> tuple[int, int]:
    """The free memory, and how much would be free without other processes."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        free_bytes, total_bytes = torch.cuda.mem_get_info(device)
        return free_bytes, max(free_bytes, total_bytes - _CUDA_CONTEXT_BYTES)
    memory = psutil.virtual_memory()
    return memory.available, torch.mps.recommended_max_memory() if device.type == "mps" else memory.total

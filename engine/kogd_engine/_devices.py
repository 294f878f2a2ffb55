"""Devices, number formats and the memory budget."""

import contextlib
import dataclasses
from collections.abc import Iterator

import psutil
import torch

from kogd_engine._arguments import checked_count
from kogd_engine._config import ModelConfig
from kogd_engine._errors import DeviceFaultError, EngineError, MemoryTakenError, ModelTooLargeError, first_line
from kogd_engine._model import cache_bytes
from kogd_engine._weights import allocate_weights
from kogd_kernels.layout import pages_for

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

_DEFAULT_KV_BYTES = 2 * 10**9
_WORKING_BYTES = 500 * 10**6  # activations, graphs and library workspaces
_LEAST_CONTEXT_TOKENS = 256
# Only CUDA's allocator has an error class for it. These come from a full card, mps, cuBLAS and the CPU's allocator.
_OUT_OF_MEMORY_PHRASES = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "DefaultCPUAllocator")


def pick_device() -> str:
    """The fastest device that this machine has: "cuda", "mps" or "cpu"."""
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def resolve_device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    if name == "cpu" or (name == "mps" and torch.backends.mps.is_available()):
        return torch.device(name)
    if kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count())):
        return torch.device("cuda", int(index or 0))
    present = ["cpu", *["mps"] * torch.backends.mps.is_available()]
    present += [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    raise EngineError(f"PyTorch sees no device {name!r} here. Choose one of: {', '.join(present)}.")


def resolve_dtype(name: str, device: torch.device, config: ModelConfig) -> torch.dtype:
    if name in DTYPES:
        return DTYPES[name]
    if name != "auto":
        raise EngineError(f"The dtype {name!r} is unknown. Choose one of: auto, {', '.join(DTYPES)}.")
    if device.type == "cpu":  # Most CPUs prefill many times slower in 16 bits.
        return torch.float32
    lacks_bfloat16 = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.float16 if lacks_bfloat16 or config.stored_dtype == "float16" else torch.bfloat16


def plan_pages(
    config: ModelConfig, device: torch.device, dtype: torch.dtype, kv_memory_bytes: int | None, sharers: int = 1
) -> int:
    """How many KV pages to allocate. Raises if the model cannot be served in the memory that there is."""
    meta = torch.device("meta")
    states_bytes, page_bytes = cache_bytes(config, dtype)
    least_kv_bytes = pages_for(min(_LEAST_CONTEXT_TOKENS, config.context_tokens)) * page_bytes
    if kv_memory_bytes is not None and checked_count(kv_memory_bytes, 0, "kv_memory_bytes") < least_kv_bytes:
        raise EngineError(f"The KV cache needs at least {_size(least_kv_bytes)} for this model. Raise --kv-memory.")
    fixed_bytes = allocate_weights(config, meta, dtype).size_bytes + states_bytes + _WORKING_BYTES
    kv_bytes = kv_memory_bytes or 2 * least_kv_bytes  # by default, the cache gets half of what is left
    needed_bytes = fixed_bytes + kv_bytes
    free_bytes, total_bytes = (size // sharers for size in _memory_bytes(device))
    if needed_bytes > total_bytes:
        cure = _way_to_fit(config, dtype, total_bytes, kv_bytes, least_kv_bytes) or "choose a smaller model"
        raise ModelTooLargeError(
            f"The model needs {_size(needed_bytes)} of memory, and {device} has {_size(total_bytes)}. "
            f"{cure[0].upper()}{cure[1:]}."
        )
    if needed_bytes > free_bytes:
        flags = _way_to_fit(config, dtype, free_bytes, kv_bytes, least_kv_bytes)
        raise MemoryTakenError(
            f"The model needs {_size(needed_bytes)} of memory, and other work leaves {_size(free_bytes)} free on "
            f"{device}. End that work, or {flags or 'choose another device or a smaller model'}."
        )
    if kv_memory_bytes is None:
        wanted_bytes = max(_DEFAULT_KV_BYTES, pages_for(config.context_tokens) * page_bytes)
        kv_memory_bytes = min(wanted_bytes, (free_bytes - fixed_bytes) // 2)
    return kv_memory_bytes // page_bytes


@contextlib.contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """Makes `device` current, and turns its failures into the engine's errors."""
    try:
        with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
            yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or any(phrase in str(error) for phrase in _OUT_OF_MEMORY_PHRASES):
            raise MemoryTakenError(
                f"{device} ran out of memory. End other work on it, or lower --kv-memory."
            ) from error
        if not isinstance(error, torch.AcceleratorError):
            raise
        raise DeviceFaultError(f"{device} failed ({first_line(error)}). Load the model in a new process.") from error


def _way_to_fit(
    config: ModelConfig, dtype: torch.dtype, memory_bytes: int, kv_bytes: int, least_kv_bytes: int
) -> str | None:
    """The mildest flags, if any, with which the model would load in this much memory."""
    meta, room_bytes = torch.device("meta"), memory_bytes - _WORKING_BYTES
    least_kv_bytes = min(kv_bytes, 2 * least_kv_bytes)
    if allocate_weights(config, meta, dtype).size_bytes + least_kv_bytes <= room_bytes:
        return "lower --kv-memory"
    narrow = ["--dtype bfloat16"] if dtype.itemsize > 2 else []
    options = [(narrow, config)]
    if config.fills_fp8_cells:
        options.append(([*narrow, "--quantize fp8"], dataclasses.replace(config, is_fp8=True)))
    for flags, smaller in options:
        size_bytes = allocate_weights(smaller, meta, torch.bfloat16).size_bytes
        if size_bytes + least_kv_bytes <= room_bytes:
            cure = f"use {' '.join(flags)}, with which its weights take {_size(size_bytes)}"
            return cure if size_bytes + kv_bytes <= room_bytes else f"{cure}, and lower --kv-memory"
    return None


def _memory_bytes(device: torch.device) -> tuple[int, int]:
    """Free, and in all."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)
    memory = psutil.virtual_memory()
    return memory.available, torch.mps.recommended_max_memory() if device.type == "mps" else memory.total


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 1e9:.1f} GB" if size_bytes >= 10**9 else f"{-(-size_bytes // 10**6)} MB"

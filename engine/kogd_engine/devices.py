"""Chooses a device and a dtype, and turns a device's failures into the engine's errors."""

import contextlib
from collections.abc import Iterator

import torch

from kogd_engine.errors import DeviceFaultError, EngineError, MemoryTakenError, first_line
from kogd_engine.gpu_support import require_kernels, require_no_hidden_gpu
from kogd_engine.models.config import ModelConfig

TORCH_VERSION = torch.__version__
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}

# Only CUDA's allocator has an error class for it. These come from a full card, mps, cuBLAS and the CPU's allocator.
_OUT_OF_MEMORY_PHRASES = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "DefaultCPUAllocator")


def pick_device() -> str:
    """The fastest device that this machine has: "cuda", "mps" or "cpu"."""
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def auto_device() -> str:
    """As `pick_device`, but a GPU that PyTorch cannot use is an error, and no reason to take the CPU."""
    if (device := pick_device()) == "cpu":
        require_no_hidden_gpu()
    return device


def gpu_count() -> int:
    return torch.cuda.device_count()


def share_cpu_threads(processes: int) -> None:
    """Leaves this process its part of the CPU's cores."""
    torch.set_num_threads(max(1, torch.get_num_threads() // processes))


def resolve_device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    if name == "cpu" or (name == "mps" and torch.backends.mps.is_available()):
        return torch.device(name)
    # `device_count` asks the driver's tools, and so also counts cards that this build of PyTorch cannot use.
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if kind == "cuda" and (index or "0") in map(str, range(cards)):
        require_kernels(device := torch.device("cuda", int(index or 0)))
        return device
    if kind == "cuda" and not cards:
        require_no_hidden_gpu()
    present = ["cpu", *["mps"] * torch.backends.mps.is_available()]
    present += [f"cuda:{number}" for number in range(cards)]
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

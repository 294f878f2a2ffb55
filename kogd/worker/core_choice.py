"""Which `EngineCore` serves a model: llama.cpp's, or kogd's own on PyTorch. It imports torch only if it must."""

import importlib.util
import os
from pathlib import Path

from kogd.worker.core_loader import LOADER_VARIABLE
from kogd_comm.wire.worker_messages import Load
from kogd_engine.errors import EngineError, UnconvertibleModelError
from kogd_engine.llama import devices, library

# Linux has one of these wherever PyTorch could use a GPU: NVIDIA's, AMD's, or either under WSL.
_GPU_DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/kfd"), Path("/dev/dxg"))


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def uses_llama(command: Load) -> bool:
    """With both installed, `auto` takes llama.cpp unless kogd's own kernels can run, or only PyTorch can do the job."""
    if command.backend != "auto":
        if command.backend != "llama" and not has_torch():
            raise EngineError(
                f"The {command.backend} back end needs PyTorch, which is not installed. "
                'Set backend to auto, or install kogd with ".[engine]".'
            )
        return command.backend == "llama"
    if not (library.is_installed() and has_torch()):
        return library.is_installed()
    if torch_only_setting(command) or LOADER_VARIABLE in os.environ:
        return False
    try:
        library.library()
    except EngineError:  # as on a CPU that lacks the wheel's instructions
        return False
    return _suits_the_device(command.device) and (command.model == "auto" or _can_run(command.model))


def torch_only_setting(command: Load) -> str | None:
    """A setting that llama.cpp cannot honour, as the user would write it."""
    if command.ranks > 1:
        return f"--tp {command.ranks}"
    if command.dtype != "auto":
        return f"--dtype {command.dtype}"
    return None if command.quantize in (None, "int8") else f"--quantize {command.quantize}"


def _suits_the_device(device: str) -> bool:
    if device in ("cpu", "mps") or (device == "auto" and not any(path.exists() for path in _GPU_DRIVER_FILES)):
        return True
    from kogd_engine.backends.requirements import triton_obstacle
    from kogd_engine.devices import auto_device, resolve_device

    try:
        chosen = resolve_device(auto_device() if device == "auto" else device)
    except EngineError:  # There is a card that PyTorch cannot use. Unless llama.cpp can, PyTorch will say why.
        return _has_gpu(device)
    return chosen.type == "cpu" or (triton_obstacle() is not None and _has_gpu(device))


def _has_gpu(device: str) -> bool:
    try:
        return devices.find_device(device).is_gpu
    except EngineError:
        return False


def _can_run(model: str) -> bool:
    from kogd_engine.llama.dense_config import DenseConfig
    from kogd_engine.loading.gguf.description import GgufModel
    from kogd_engine.loading.sources import fetch_description

    try:
        return bool(GgufModel.of(folder := fetch_description(model)) or DenseConfig.read(folder))
    except UnconvertibleModelError:
        return False

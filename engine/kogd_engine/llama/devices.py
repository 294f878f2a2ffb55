"""The devices that llama.cpp can use: the CPU, and the GPUs of whichever build of the wheel is installed."""

import ctypes
from dataclasses import dataclass

import psutil

from kogd_engine.errors import EngineError
from kogd_engine.llama.library import library

_DISCRETE_GPU, _INTEGRATED_GPU = 1, 2  # of ggml_backend_dev_type
_NAME_PREFIXES = {"cuda": ("CUDA", "ROCm"), "mps": ("MTL", "Metal")}  # llama.cpp's names for the setting's kinds


@dataclass(frozen=True)
class LlamaDevice:
    name: str = "cpu"
    description: str = "the CPU"
    handle: int | None = None  # None for the CPU
    is_integrated: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.handle is not None

    @property
    def is_fast_gpu(self) -> bool:
        """Apple's apart, an integrated GPU decodes no faster than the CPU whose memory it shares."""
        return self.is_gpu and (not self.is_integrated or self.name.startswith(_NAME_PREFIXES["mps"]))

    def memory_bytes(self) -> tuple[int, int]:
        """The free memory, and all of it."""
        if not self.is_gpu:
            memory = psutil.virtual_memory()
            return memory.available, memory.total
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        library().ggml_backend_dev_memory(self.handle, free, total)
        return free.value, total.value


def gpus() -> list[LlamaDevice]:
    """Discrete cards first."""
    api, found = library(), []
    for handle in map(api.ggml_backend_dev_get, range(api.ggml_backend_dev_count())):
        if (kind := api.ggml_backend_dev_type(handle)) in (_DISCRETE_GPU, _INTEGRATED_GPU):
            names = api.ggml_backend_dev_name(handle), api.ggml_backend_dev_description(handle)
            name, description = (text.decode(errors="replace") for text in names)
            found.append(LlamaDevice(name, description, handle, is_integrated=kind == _INTEGRATED_GPU))
    return sorted(found, key=lambda gpu: gpu.is_integrated)


def find_device(setting: str, replica: int = 0) -> LlamaDevice:
    """Unless the setting gives a number, replicas take the GPUs in turn."""
    kind, _, number = setting.partition(":")
    present = gpus()
    if kind == "cpu" or (kind == "auto" and not present):
        return LlamaDevice()
    suitable = [gpu for gpu in present if kind == "auto" or gpu.name.startswith(_NAME_PREFIXES.get(kind, ()))]
    if not suitable or int(number or 0) >= len(suitable):
        names = ", ".join(["cpu", *(gpu.name for gpu in present)])
        raise EngineError(
            f"This build of llama.cpp sees no device {setting!r}, only {names}. "
            "Set the device to auto, or install a build for your GPU (see docs/guide/install.md)."
        )
    return suitable[int(number) if number else replica % len(suitable)]

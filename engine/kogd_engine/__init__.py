"""Token ids in, token ids out. The names in `__all__` are public; every module below is private."""

from kogd_engine import _cpu_threads  # noqa: F401, and before anything that imports torch
from kogd_engine.api import Engine
from kogd_engine.decoding.healing import HealingState
from kogd_engine.devices import pick_device
from kogd_engine.errors import (
    DeviceFaultError,
    EngineError,
    MemoryTakenError,
    ModelTooLargeError,
    ModelUnavailableError,
)
from kogd_engine.generation import Generation

__all__ = [
    "DeviceFaultError",
    "Engine",
    "EngineError",
    "Generation",
    "HealingState",
    "MemoryTakenError",
    "ModelTooLargeError",
    "ModelUnavailableError",
    "pick_device",
]

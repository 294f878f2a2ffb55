"""Token ids in, token ids out. The names in `__all__` are public; every module below is private."""

from kogd_engine import _cpu_threads  # noqa: F401, and before anything that imports torch
from kogd_engine._devices import pick_device
from kogd_engine._engine import Engine
from kogd_engine._errors import (
    DeviceFaultError,
    EngineError,
    MemoryTakenError,
    ModelTooLargeError,
    ModelUnavailableError,
)
from kogd_engine._generation import Generation
from kogd_engine._healing import HealingState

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

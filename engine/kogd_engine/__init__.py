"""Token ids in, token ids out. The names in `__all__` are public; the modules below are for kogd's own use.

The exports are lazy, so that `kogd_engine.core` can be imported where torch is not installed.
"""

import importlib
from typing import TYPE_CHECKING

from kogd_engine import _cpu_threads  # noqa: F401, since it must run before anything imports torch
from kogd_engine.errors import (
    DeviceFaultError,
    EngineError,
    MemoryTakenError,
    ModelTooLargeError,
    ModelUnavailableError,
)

__all__ = ["DeviceFaultError", "EngineError", "MemoryTakenError", "ModelTooLargeError", "ModelUnavailableError"]
__all__ += ["Engine", "Generation", "HealingState", "pick_device"]

if TYPE_CHECKING:
    from kogd_engine.api import Engine, Generation
    from kogd_engine.core import HealingState
    from kogd_engine.devices import pick_device
else:

    def __getattr__(name):
        modules = {"Engine": "api", "Generation": "api", "HealingState": "core", "pick_device": "devices"}
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{modules[name]}"), name)

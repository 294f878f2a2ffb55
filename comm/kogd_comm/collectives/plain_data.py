"""Unpickles what another rank sent. gloo authenticates nobody, so a message must not be able to run code."""

import dataclasses
import io
import pickle
import sys
from typing import Any

_CONTAINERS = {
    ("array", "_array_reconstructor"),
    ("array", "array"),
    ("builtins", "bytearray"),
    ("builtins", "range"),
    ("collections", "deque"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _CONTAINERS:
            return super().find_class(module, name)
        found = getattr(sys.modules.get(module), name, None)
        if module.startswith("kogd_") and dataclasses.is_dataclass(found) and found.__module__ == module:
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def unpickle(content: bytes | bytearray) -> Any:
    """Plain data is Python's own containers and numbers, arrays, and kogd's dataclasses."""
    return _Unpickler(io.BytesIO(content)).load()

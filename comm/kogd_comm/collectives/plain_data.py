"""Unpickles what another rank sent. gloo authenticates nobody, so a message must not be able to run code."""

import dataclasses
import io
import pickle
from typing import Any

_CONTAINERS = {
    ("builtins", "range"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _CONTAINERS:
            return super().find_class(module, name)
        if module.startswith("kogd_"):
            found = super().find_class(module, name)
            if dataclasses.is_dataclass(found) and found.__module__ == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def unpickle(content: bytes | bytearray) -> Any:
    """Plain data is Python's own containers and numbers, arrays, and kogd's dataclasses."""
    return _Unpickler(io.BytesIO(content)).load()

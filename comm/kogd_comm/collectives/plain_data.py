"""Serialises messages between ranks: Python's own containers and numbers, arrays, and kogd's dataclasses.

gloo authenticates nobody, so a message must not be able to run code. A pickle can call whatever it has built, even
from harmless classes. So it may name no class at all, and objects are built only once it has been read to its end.
"""

import dataclasses
import importlib
import io
import pickle
from typing import Any, NoReturn

import numpy as np


def encode(message: Any) -> bytes:
    return pickle.dumps(_described(message), protocol=4)


def decode(content: bytes | bytearray) -> Any:
    return _built(_Unpickler(io.BytesIO(content)).load())


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def _described(value: Any) -> Any:
    """Every tuple in the result begins with the kind of thing that it describes."""
    match value:
        case np.generic():  # first, since some are floats too
            return value.item()
        case None | int() | float() | str() | bytes():
            return value
        case list():
            return [item if type(item) is int else _described(item) for item in value]
        case dict():
            return {key: _described(item) for key, item in value.items()}
        case tuple():
            return "tuple", _described(list(value))
        case frozenset():
            return "frozenset", _described(list(value))
        case range():
            return "range", value.start, value.stop, value.step
        case np.ndarray():
            return "array", value.dtype.str, value.shape, value.tobytes()
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return "dataclass", type(value).__module__, type(value).__name__, _described(fields)


def _built(description: Any) -> Any:
    match description:
        case list():
            return [item if type(item) is int else _built(item) for item in description]
        case dict():
            return {key: _built(item) for key, item in description.items()}
        case "tuple", items:
            return tuple(_built(items))
        case "frozenset", items:
            return frozenset(_built(items))
        case "range", start, stop, step:
            return range(start, stop, step)
        case "array", dtype, shape, content:
            return np.frombuffer(content, dtype).reshape(shape).copy()
        case "dataclass", module, name, fields:
            return _own_dataclass(module, name)(**_built(fields))
    return description


def _own_dataclass(module: str, name: str) -> type:
    found = getattr(importlib.import_module(module), name) if module.startswith("kogd_") else None
    if isinstance(found, type) and dataclasses.is_dataclass(found) and found.__module__ == module:
        return found
    raise pickle.UnpicklingError(f"{module}.{name} is not plain data")

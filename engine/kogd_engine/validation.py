"""Checks on what callers pass in, so that a wrong value or type gets one line instead of a traceback."""

from numbers import Integral, Real

import numpy as np

from kogd_engine.core import Ids, TokenIds
from kogd_engine.errors import EngineError


def checked_count(value: int, least: int, what: str) -> int:
    if not isinstance(value, Integral) or value < least:
        raise EngineError(f"{what} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def checked_number(value: float, least: float, most: float, what: str) -> float:
    if not isinstance(value, Real) or not least <= value <= most:
        raise EngineError(f"{what} must be from {least:,} to {most:,}, not {value!r}.")
    return float(value)


def checked_ids(ids: Ids, limit: int, what: str) -> TokenIds:
    try:
        array = np.asarray(ids)
    except (TypeError, ValueError) as error:  # ragged, or on a GPU
        raise EngineError(f"{what} must be a flat sequence of integers.") from error
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise EngineError(f"{what} must be a flat sequence of integers.")
    if array.size and not 0 <= array.min() <= array.max() < limit:
        raise EngineError(f"{what} must lie between 0 and {limit - 1}. Use this model's own tokenizer.")
    return array.astype(np.int32)


def size_text(size_bytes: int) -> str:
    return f"{size_bytes / 1e9:.1f} GB" if size_bytes >= 10**9 else f"{-(-size_bytes // 10**6)} MB"

"""Parsers for the values of settings. Each raises `ValueError` with the cure."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from kogd.paths import IPC_SCHEME, MAX_SOCKET_PATH_BYTES

_QUANTITY = re.compile(r"(\d{1,15}(?:\.\d+)?)\s*([a-z]*)")
_BYTES = {"": 1, "b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_SECONDS = {"": 1.0, "ms": 0.001, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}


def one_of(*names: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in names:
            raise ValueError(f"use {', '.join(names[:-1])} or {names[-1]}")
        return text.lower()

    return parse


def quantization(text: str) -> str | None:
    name = one_of("fp8", "none")(text)
    return None if name == "none" else name


def device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", text.lower()):
        raise ValueError("use auto, cpu, mps, cuda, or one GPU by its number, such as cuda:1")
    return text.lower()


def size_bytes(text: str) -> int | None:
    if text.lower() == "auto":
        return None
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[2] not in _BYTES or not 1 <= (size := int(float(match[1]) * _BYTES[match[2]])) < 2**63:
        raise ValueError("use auto or a size such as 2GB or 512MiB")
    return size


def duration_s(text: str) -> float:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[2] not in _SECONDS or not float(match[1]):
        raise ValueError("use a time above zero, such as 90s, 30m or 2h")
    return float(match[1]) * _SECONDS[match[2]]


def idle_s(text: str) -> float | None:
    if text.lower() in ("auto", "never"):
        return None if text.lower() == "auto" else float("inf")
    try:
        return duration_s(text)
    except ValueError as error:
        raise ValueError(f"{error}, or never") from None


def socket_path(text: str) -> Path:
    if text.startswith("tcp://"):
        raise ValueError(
            "kogd has no encrypted transport yet, so it refuses tcp; use ipc://PATH, forwarded by `ssh -L`"
        )
    if not text.startswith(IPC_SCHEME) or text == IPC_SCHEME:
        raise ValueError("use ipc://PATH")
    path = Path(text.removeprefix(IPC_SCHEME))
    if len(os.fsencode(path)) > MAX_SOCKET_PATH_BYTES:
        raise ValueError(f"use a path of at most {MAX_SOCKET_PATH_BYTES} bytes")
    return path


def absolute_model(text: str, folder: Path) -> str:
    """A daemon runs elsewhere than its client, so a folder is pinned down here. A hub id stays as it is."""
    if text == "auto":
        return text
    path = folder / _expand_user(text)
    return str(path.resolve()) if text.startswith((".", "~")) or path.exists() else text


def absolute_address(text: str, folder: Path) -> str:
    if not text.startswith(IPC_SCHEME) or text == IPC_SCHEME:
        return text
    return IPC_SCHEME + str((folder / _expand_user(text.removeprefix(IPC_SCHEME))).resolve())


def _expand_user(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError("that user has no home folder here; write the path in full") from None

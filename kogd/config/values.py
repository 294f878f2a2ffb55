"""Parsers for the values of settings. Each raises `ValueError` with advice on what to write instead."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from kogd.config.paths import IPC_SCHEME, MAX_SOCKET_PATH_BYTES
from kogd_comm.wire.link import TCP_SCHEME

SPECIAL_MODELS = ("auto", "none", "upstream")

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
    name = one_of("int8", "int4", "fp8", "none")(text)
    return None if name == "none" else name


def device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3}(,\d{1,3})*)?", text.lower()):
        raise ValueError("use auto, cpu, mps, cuda, or GPUs by their numbers, such as cuda:1 or cuda:2,3")
    return text.lower()


def switch(text: str) -> bool:
    return one_of("true", "false")(text) == "true"


def false_or_true(*names: str) -> Callable[[str], bool]:
    """For a setting that is one of two names."""
    return lambda text: one_of(*names)(text) == names[1]


def count(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (re.fullmatch(r"[0-9]{1,9}", text) and least <= int(text) <= most):
            raise ValueError(f"use a whole number from {least} to {most:,}")
        return int(text)

    return parse


def auto_or(parse: Callable[[str], int]) -> Callable[[str], int | None]:
    def parse_or_none(text: str) -> int | None:
        try:
            return None if text.lower() == "auto" else parse(text)
        except ValueError as cure:
            raise ValueError(f"{cure}, or auto") from None

    return parse_or_none


def names(text: str) -> tuple[str, ...]:
    """Separated by commas, but for those between braces, as in `*.{sql,csv}`."""
    items, depth = [""], 0
    for character in text:
        depth = max(depth + (character == "{") - (character == "}"), 0)
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return tuple(filter(None, map(str.strip, items)))


def bearer_token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("use the key alone, which has only ASCII characters and no blanks")
    return text


def base_url(text: str) -> str:
    cure = "use a URL such as http://127.0.0.1:8000/v1"
    try:
        parts = urlsplit(text)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise ValueError(cure) from None
    if not is_valid or parts.query or parts.fragment or re.search(r"\s", text):
        raise ValueError(cure)
    if "@" in parts.netloc:
        raise ValueError("leave the credentials out of the URL, and set upstream_key")
    return text.rstrip("/")


def host_and_port(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:([\w.-]+|\*)|\[([0-9A-Fa-f:.]+)\]):([0-9]{1,5})", text, re.ASCII)
    if not match or not 1 <= int(match[3]) <= 65535:
        raise ValueError("use HOST:PORT, such as 127.0.0.1:8012, with a port from 1 to 65535")
    return "0.0.0.0" if match[1] == "*" else match[1] or match[2], int(match[3])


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


def address(text: str) -> str:
    if text.startswith(TCP_SCHEME):
        try:
            host_and_port(text.removeprefix(TCP_SCHEME))
        except ValueError:
            raise ValueError("use tcp://HOST:PORT, with a port from 1 to 65535") from None
    elif not text.startswith(IPC_SCHEME) or text == IPC_SCHEME:
        raise ValueError("use tcp://HOST:PORT or ipc://PATH")
    elif len(os.fsencode(text.removeprefix(IPC_SCHEME))) > MAX_SOCKET_PATH_BYTES:
        raise ValueError(f"use a path of at most {MAX_SOCKET_PATH_BYTES} bytes")
    return text


def names_local_model(text: str) -> bool:
    return text not in SPECIAL_MODELS and upstream_model_in(text) is None


def upstream_model_in(text: str) -> str | None:
    """The NAME of `upstream:NAME`, which is empty for `upstream` alone. None for any other model."""
    place, _, name = text.partition(":")
    return name if place == "upstream" else None


def absolute_model(text: str, folder: Path) -> str:
    """A daemon runs elsewhere than its client, so a path is pinned down here. A hub id stays as it is."""
    if not text or not names_local_model(text):
        return text
    path = folder / _expand_user(text)
    if path.is_file():  # a link keeps its name, which tells a GGUF model's family and leads to its other parts
        return str(path.parent.resolve() / path.name)
    without_type = path.parent / path.name.partition(":")[0]  # as in `models:Q4_K_M`
    is_path = text.startswith((".", "~")) or path.exists() or (":" in path.name and without_type.is_dir())
    return str(path.resolve()) if is_path else text


def absolute_address(text: str, folder: Path) -> str:
    if not text.startswith(IPC_SCHEME) or text == IPC_SCHEME:
        return text
    return IPC_SCHEME + str((folder / _expand_user(text.removeprefix(IPC_SCHEME))).resolve())


def _expand_user(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError("that user has no home folder here; write the path in full") from None

"""Key files: private, versioned, replaced atomically, and edited by one process at a time."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import filelock
import msgspec

from kogd.errors import KogdError
from kogd_comm.files import write_atomically

FILE_VERSION = 1
MAX_FILE_BYTES = 4 * 2**20
_LOCK_WAIT_S = 20.0


class Stored(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Unknown fields count as damage, because the next edit would drop them."""

    version: int = FILE_VERSION


_Content = TypeVar("_Content", bound=Stored)


def read(path: Path, form: type[_Content], cure: str) -> _Content | None:
    """None if there is no such file. `cure` is what to do about a damaged one."""
    try:
        with path.open("rb") as file:
            is_shared = sys.platform != "win32" and os.fstat(file.fileno()).st_mode & 0o077
            content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise KogdError(f"cannot read {path} ({error.strerror}); make it a file that belongs to you") from None
    try:
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"over {MAX_FILE_BYTES:,} bytes")
        table = json.loads(content)
        if (version := msgspec.convert(table, _Versioned).version) != FILE_VERSION:
            raise KogdError(f"{path} has version {version}, and this kogd reads version {FILE_VERSION}; upgrade kogd")
        stored = msgspec.convert(table, form)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise KogdError(f"{path} is damaged ({ascii(str(error)[:160])[1:-1]}); {cure}") from None
    if is_shared:
        raise KogdError(f"{path} holds a secret key, and other users have access to it; run `chmod 600` on it")
    return stored


@contextlib.contextmanager
def editing(path: Path) -> Iterator[None]:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if sys.platform != "win32" and os.geteuid() == 0 and path.parent.stat().st_uid != 0:
        raise KogdError(f"the owner of {path.parent} could not read a key file of root's; run kogd as that user")
    try:
        with filelock.FileLock(f"{path}.lock", mode=0o600, timeout=_LOCK_WAIT_S):
            yield
    except filelock.Timeout:
        raise KogdError(f"another kogd is editing {path}; end it, and try again") from None


def write(path: Path, stored: Stored) -> None:
    """Call this within `editing`. A symbolic link is followed, so it stays a link."""
    write_atomically(path.resolve(), msgspec.json.format(msgspec.json.encode(stored)) + b"\n")


class _Versioned(msgspec.Struct):
    version: int

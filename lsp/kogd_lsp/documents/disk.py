"""Reads files defensively: a path may be missing, huge, a pipe, or changed a moment ago.

Here, in the exclusions and in the workspace index, paths are strings with forward slashes, since `pathlib` would cost
more than the disk access does.
"""
# ruff: noqa: PTH100, PTH111, PTH112, PTH113, PTH116, PTH123, PTH208

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator

_IN_NO_NAME = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # an editor may send these, and a system call would raise
_CLOCK_STEP_NS = 2 * 10**9  # the coarsest file times in use, those of FAT

Stamp = tuple[int, int, int] | None


class NotRegularError(OSError):
    """The path names a folder, a pipe or a device."""


class TooLargeError(OSError):
    """The file is over the caller's limit."""


def read_bytes(path: os.PathLike[str] | str, limit_bytes: int) -> bytes:
    """Raises `OSError`, also for what is not a regular file within the limit."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait forever
        raise NotRegularError(0, "it is not a regular file")
    if status.st_size <= limit_bytes:
        with open(path, "rb") as file:
            if len(data := file.read(limit_bytes + 1)) <= limit_bytes:  # it may have grown since
                return data
    raise TooLargeError(0, f"it is larger than {limit_bytes // 1024} KiB")


def stamp(path: str) -> Stamp:
    """A value that changes with the file or folder. None if it is missing, or too recent for its time to be trusted."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    changed_ns = max(status.st_mtime_ns, status.st_ctime_ns)
    return None if abs(time.time_ns() - changed_ns) < _CLOCK_STEP_NS else (changed_ns, status.st_size, status.st_ino)


def absolute(path: os.PathLike[str] | str) -> str:
    return os.path.abspath(_IN_NO_NAME.sub("\ufffd", os.fspath(path))).replace(os.sep, "/")


def from_home(path: str) -> str:
    return absolute(os.path.expanduser(path))


def real(path: str) -> str:
    return os.path.realpath(path or "/").replace(os.sep, "/").rstrip("/")


def exists(path: str) -> bool:
    return not _IN_NO_NAME.search(path) and os.access(path, os.F_OK)  # several times faster than a `stat` that fails


def is_file(path: str) -> bool:
    return os.path.isfile(path)


def is_folder(path: str) -> bool:
    return os.path.isdir(path + "/")


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder + "/"))
    except (OSError, ValueError):
        return []


def parent(path: str) -> str:
    """The top folder is "" (or a drive), so that a folder, a slash and a name always make a path."""
    return path.rpartition("/")[0]


def ancestors(path: str) -> Iterator[str]:
    """The folders that hold a path, nearest first."""
    while "/" in path:
        path = parent(path)
        yield path


def nearest_first(paths: Iterable[str], origin: str) -> list[str]:
    """By the number of folders that each shares with `origin`."""
    folders = set(ancestors(origin))
    return sorted(paths, key=lambda path: (-len(folders.intersection(ancestors(path))), len(path), path))


def relative(path: str, folder: str) -> str | None:
    return path[len(folder) + 1 :] if path.startswith(folder + "/") else None

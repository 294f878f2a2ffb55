"""Starting another of kogd's processes, and setting up this one."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from kogd.config.paths import home_folder

_SOURCE_ROOT = Path(__file__).resolve().parents[1]
_PR_SET_PDEATHSIG = 1


def module_command(module: str, *arguments: str) -> list[str]:
    # -P keeps the user's project off the import path, where its own `queue.py` would shadow Python's.
    return [sys.executable, "-P", "-m", module, *arguments]


def exit_with_parent() -> None:
    """The parent holds our stdin open and never writes to it, so this works even in the middle of a download."""
    if sys.platform == "linux":  # the kernel also ends a process that is stopped, or stuck with Python's lock held
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def allow_open_files(count: int) -> None:
    """As far as the hard limit lets it. The usual soft limit is 1,024 on Linux, and 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft != resource.RLIM_INFINITY and soft < count:
            with contextlib.suppress(OSError, ValueError):
                wanted = count if hard == resource.RLIM_INFINITY else min(count, hard)
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def describe_exit(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"died ({signal.strsignal(-status)})"


def child_environment() -> dict[str, str]:
    """Ours, with its paths made absolute, so that the child has the same code and settings in any folder."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, _import_folders()))}
    if (home := home_folder()) is not None:
        environment["KOGD_HOME"] = str(home)
    return environment


def _import_folders() -> Iterator[Path]:
    """PYTHONPATH without the user's project, which is what a relative entry or the current folder stands for.

    Within kogd's own source tree both are kept, because that is how it runs uninstalled.
    """
    if _is_current_folder(_SOURCE_ROOT):
        yield _SOURCE_ROOT
    for entry in map(Path, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))):
        if (entry.is_absolute() and not _is_current_folder(entry)) or entry.resolve().is_relative_to(_SOURCE_ROOT):
            yield entry.resolve()


def _is_current_folder(folder: Path) -> bool:
    try:
        return folder.samefile(".")
    except OSError:
        return False

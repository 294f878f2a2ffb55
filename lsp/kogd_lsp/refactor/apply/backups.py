"""Copies of the originals, kept on disk for as long as a write or its check could still go wrong."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from kogd_lsp.refactor.apply.diffs import FileChange
from kogd_lsp.refactor.files import flush_to_disk

ORIGINALS = "originals"
SET_ASIDE = "set-aside"
MAX_SET_ASIDE = 50
_LOCK = "lock"  # held by the run that made the copies, for as long as it lives


class Backup:
    """Each copy lies under its file's full path, so that a user can find it with no help from kogd."""

    def __init__(self, home: Path, changes: list[FileChange]) -> None:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=home))
        self._lock = filelock.FileLock(self.folder / _LOCK, mode=0o600)
        try:
            self._lock.acquire()
            flush_to_disk([self._copy(each.path, each.before) for each in changes if each.before is not None])
        except OSError:
            self.close(keep=False)
            raise

    def close(self, keep: bool) -> None:
        if not keep:
            shutil.rmtree(self.folder / "files", ignore_errors=True)
        self._lock.release()
        if not keep:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _copy(self, path: Path, data: bytes) -> Path:
        copy = self.folder / "files" / path.relative_to(path.anchor)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.touch(mode=0o600)
        copy.write_bytes(data)
        return copy


def set_aside(home: Path, changes: list[FileChange]) -> Path:
    """Keeps the `before` of files that are about to be overwritten, and returns their folder. Raises `OSError`."""
    backup = Backup(home, changes)
    backup.close(keep=True)
    for old in sorted(home.iterdir(), key=lambda each: each.stat().st_mtime)[:-MAX_SET_ASIDE]:
        shutil.rmtree(old, ignore_errors=True)
    return backup.folder


def abandoned(home: Path) -> Iterator[Path]:
    """The backups of runs that were killed, or that could not restore every file."""
    for files in sorted(home.glob("*/files")):
        with contextlib.suppress(OSError), filelock.FileLock(files.parent / _LOCK, timeout=0, mode=0o600):
            yield files.parent

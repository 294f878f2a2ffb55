"""Keeps the last refactors that were written, so that `kogd refactor --undo` can take them back."""

import contextlib
import secrets
from pathlib import Path

import msgspec

from kogd_comm.files import write_atomically
from kogd_lsp.refactor.diffs import FileChange
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.files import shown
from kogd_lsp.refactor.writing import holds

VERSION = 1
MAX_RECORDS = 20


class UndoRecord(msgspec.Struct):
    changes: list[FileChange]
    version: int = VERSION


class UndoHistory:
    """One file for each refactor. Its name begins with a serial number, so the order does not depend on the clock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, changes: list[FileChange]) -> None:
        """Raises `OSError`, and then the history is as it was."""
        paths = self._paths()
        number = int(paths[-1].name.partition("-")[0]) + 1 if paths else 1
        path = self._folder / f"{number:010d}-{secrets.token_hex(4)}.msgpack"  # two runs may draw the same number
        write_atomically(path, msgspec.msgpack.encode(UndoRecord(changes)))
        for old in [*paths, path][:-MAX_RECORDS]:
            with contextlib.suppress(OSError):
                old.unlink()

    def last(self) -> tuple[Path, list[FileChange]]:
        """The newest record's path, and the changes that reverse it. Raises `RefusalError` unless all can be made.

        A file that already holds its original needs no change, so an undo that was killed can be run again.
        """
        if not (paths := self._paths()):
            raise RefusalError(f"there is no refactor to undo; only the last {MAX_RECORDS} written ones are kept")
        path = paths[-1]
        way_past = f"to keep this refactor and reach the one before, delete {path}"
        try:
            record = msgspec.msgpack.decode(path.read_bytes(), type=UndoRecord)
        except (OSError, msgspec.DecodeError):
            record = None
        if record is None or record.version != VERSION:
            raise RefusalError(f"the last refactor's record is damaged, or from a later kogd; {way_past}")
        written = [change for change in record.changes if not holds(change.path, change.before)]
        if changed := [shown(change.path) for change in written if not holds(change.path, change.after)]:
            others = f" and {len(changed) - 1:,} more" if len(changed) > 1 else ""
            raise RefusalError(
                f"{changed[0]}{others} changed since the last refactor, so nothing was undone; "
                f"take that change back first, or, {way_past}"
            )
        return path, [FileChange(change.location, change.after, change.before) for change in written]

    def _paths(self) -> list[Path]:
        """The oldest first."""
        return sorted(self._folder.glob("[0-9]" * 10 + "-*.msgpack"))

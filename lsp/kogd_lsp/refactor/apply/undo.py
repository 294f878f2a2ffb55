"""Keeps the last refactors that were written, so that `kogd refactor --undo` can take them back."""

import contextlib
import secrets
from pathlib import Path

import msgspec

from kogd_comm.files import write_atomically
from kogd_lsp.privacy.exclusions.access import find_root, is_too_wide
from kogd_lsp.refactor.apply.diffs import FileChange
from kogd_lsp.refactor.apply.transaction import holds
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.files import shown

VERSION = 1
MAX_RECORDS = 20
_WAY_PAST = "to keep this refactor and reach the one before, delete"


class UndoRecord(msgspec.Struct):
    changes: list[FileChange]
    project: str  # in which the command was typed; the files may lie elsewhere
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
        write_atomically(path, msgspec.msgpack.encode(UndoRecord(changes, str(find_root(Path.cwd())))))
        for old in [*paths, path][:-MAX_RECORDS]:
            with contextlib.suppress(OSError):
                old.unlink()

    def last(self) -> tuple[Path, list[FileChange]]:
        """This project's newest record, and the changes that reverse it. Raises `RefusalError` unless all can be made.

        A file that already holds its original needs no change, so an undo that was killed can be run again.
        """
        path, record = self._last_of(find_root(Path.cwd()))
        written = [change for change in record.changes if not holds(change.path, change.before)]
        if changed := [shown(change.path) for change in written if not holds(change.path, change.after)]:
            others = f" and {len(changed) - 1:,} more" if len(changed) > 1 else ""
            raise RefusalError(
                f"{changed[0]}{others} changed since the last refactor, so nothing was undone; "
                f"take that change back first, or, {_WAY_PAST} {path}"
            )
        return path, [msgspec.structs.replace(each, before=each.after, after=each.before) for each in written]

    def _last_of(self, project: Path) -> tuple[Path, UndoRecord]:
        elsewhere = ""
        for path in reversed(self._paths()):
            try:
                record = msgspec.msgpack.decode(path.read_bytes(), type=UndoRecord)
            except (OSError, msgspec.DecodeError):
                record = None
            if record is None or record.version != VERSION:
                raise RefusalError(f"the last refactor's record is damaged, or from a later kogd; {_WAY_PAST} {path}")
            is_inside = any(change.path.is_relative_to(project) for change in record.changes)
            if record.project == str(project) or (is_inside and not is_too_wide(str(project))):
                return path, record
            elsewhere = elsewhere or f" in this project (the last one was made in {record.project})"
        raise RefusalError(f"there is no refactor to undo{elsewhere}; only the last {MAX_RECORDS} written are kept")

    def _paths(self) -> list[Path]:
        """The oldest first."""
        return sorted(self._folder.glob("[0-9]" * 10 + "-*.msgpack"))

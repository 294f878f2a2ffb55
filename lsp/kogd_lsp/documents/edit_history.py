"""The user's last few edits across files. Keystrokes in one place are merged into one edit.

The text here is as the editor had it. Whoever sends any of it must apply the exclusions and the masking first.
"""

import difflib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from kogd_lsp.documents.document import Document, plain

MAX_EDITS = 8
_NEAR_LINES = 6  # a change this close to the last one continues its edit
_MOST_COMPARED_LINES = 400
_CONTEXT_LINES = 1


@dataclass(frozen=True, eq=False)
class RecentEdit:
    """It holds the whole file, since a credential is recognized by the text around it. Versions share their lines."""

    path: str
    before: tuple[str, ...]
    after: tuple[str, ...]

    def hunks(self) -> list[str]:
        """The parts of a unified diff, without line numbers. A change that spans hundreds of lines has none."""
        start = _equal_lines(self.before, self.after)
        kept = _equal_lines(self.before[start:][::-1], self.after[start:][::-1])
        first, kept = max(start - _CONTEXT_LINES, 0), max(kept - _CONTEXT_LINES, 0)
        versions = [lines[first : len(lines) - kept] for lines in (self.before, self.after)]
        if max(map(len, versions)) > _MOST_COMPARED_LINES:
            return []
        before, after = ([plain(line).rstrip() + "\n" for line in lines if line] for lines in versions)
        hunks: list[str] = []
        for line in list(difflib.unified_diff(before, after, n=_CONTEXT_LINES))[2:]:  # after the files' names
            if line.startswith("@@"):
                hunks.append("@@\n")
            else:
                hunks[-1] += line
        return hunks


def _equal_lines(one: Sequence[str], other: Sequence[str]) -> int:
    differing = (number for number, (line, twin) in enumerate(zip(one, other, strict=False)) if line != twin)
    return next(differing, min(len(one), len(other)))


@dataclass
class _OpenEdit:
    path: str
    document: Document
    before: tuple[str, ...]
    line: int


class EditHistory:
    """An edit joins `edits`, the latest last, when the user goes elsewhere. Until then a keystroke copies nothing."""

    def __init__(self) -> None:
        self.edits: deque[RecentEdit] = deque(maxlen=MAX_EDITS)
        self._open: _OpenEdit | None = None

    def record(self, path: str, document: Document, line: int, *, continues: bool = False) -> None:
        """Call it before each change. One that `continues` came with the last, as the changes of a rename do."""
        edit = self._open
        if edit and edit.document is document and (continues or abs(line - edit.line) <= _NEAR_LINES):
            edit.line = line
        else:
            self._end_edit()
            self._open = _OpenEdit(path, document, tuple(document.lines), line)

    def visit(self, path: str) -> None:
        """Ends an edit that is under way in another file."""
        if self._open and self._open.path != path:
            self._end_edit()

    def _end_edit(self) -> None:
        edit, self._open = self._open, None
        if edit and (after := tuple(edit.document.lines)) != edit.before:
            self.edits.append(RecentEdit(edit.path, edit.before, after))

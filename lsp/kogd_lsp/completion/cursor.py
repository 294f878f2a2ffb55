"""Snapshots of a document at a cursor, and what has been typed between two of them."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self
from weakref import WeakKeyDictionary

from kogd_lsp.completion.stopping.overlap import contains_in_order
from kogd_lsp.completion.stopping.suggestion import Suggestion
from kogd_lsp.documents.document import Document, Position, plain

# What editors insert after the cursor by themselves: closing brackets and quotes, and the line that Enter opens.
_AUTO_CLOSED = re.compile(r"""[)\]}>"'`\s]*""")
_PAIR = re.compile(r"""(?:\(\)|\[\]|\{\}|<>|""|''|``)|["']{4}""")
_OPENED_LINE = re.compile(r"(\n[ \t]*)\n[ \t]*")
_MAX_CLOSERS = 16
_MAX_TYPED_LINES = 600  # more than any suggestion has


@dataclass(frozen=True, eq=False)
class CursorSnapshot:
    """Copying or comparing the lists walks the whole file, so snapshots in one line share lists and comparisons."""

    above: list[str]
    before: str
    after: str  # with the line's end
    below: list[str]
    _comparisons: "WeakKeyDictionary[CursorSnapshot, bool]" = field(
        default_factory=WeakKeyDictionary
    )  # of `has_same_other_lines`

    @classmethod
    def at(cls, document: Document, cursor: Position, earlier: "CursorSnapshot | None" = None) -> Self:
        """If `earlier` is given, only the line of its cursor may have changed since it was taken."""
        lines, line = document.lines, document.lines[cursor.line]
        before, after = line[: cursor.column], line[cursor.column :]
        if earlier is not None and earlier.cursor.line == cursor.line:
            return cls(earlier.above, before, after, earlier.below, earlier._comparisons)
        return cls(lines[: cursor.line], before, after, lines[cursor.line + 1 :])

    @property
    def cursor(self) -> Position:
        return Position(len(self.above), len(self.before))

    @cached_property
    def head(self) -> str:
        """`before`, normalized for the model."""
        return plain(self.before)

    @cached_property
    def rest(self) -> str:
        return plain(self.after)

    def grown_from(self, earlier: "CursorSnapshot") -> tuple[str, str] | None:
        """The text that has replaced the earlier cursor's line, split at this cursor.

        The result is valid only if `has_same_other_lines` is true. That check costs more, so callers make it last.
        """
        new_above, new_below = len(self.above) - len(earlier.above), len(self.below) - len(earlier.below)
        if not (0 <= new_above <= _MAX_TYPED_LINES and 0 <= new_below <= _MAX_TYPED_LINES):
            return None
        head = plain("".join(self.above[-new_above:])) + self.head if new_above else self.head
        return head, self.rest + plain("".join(self.below[:new_below])) if new_below else self.rest

    def has_same_other_lines(self, earlier: "CursorSnapshot") -> bool:
        """Whether the lines above and below the earlier cursor's are unchanged."""
        if self.above is earlier.above and self.below is earlier.below:
            return True
        if earlier not in self._comparisons:
            # A slice is a copy, which costs more than the comparison, so lists of equal length get none.
            new_above, new_below = len(self.above) - len(earlier.above), len(self.below) - len(earlier.below)
            above = self.above[:-new_above] if new_above > 0 else self.above
            below = self.below[new_below:] if new_below > 0 else self.below
            self._comparisons[earlier] = above == earlier.above and below == earlier.below
        return self._comparisons[earlier]

    def typed_since(self, earlier: "CursorSnapshot") -> str | None:
        """The text typed at the earlier cursor, or None if anything but auto-inserted closers changed elsewhere."""
        if (grown := self.grown_from(earlier)) is None:
            return None
        (typed, rest), before = grown, earlier.head
        if typed.startswith(before) and differs_by_closers(rest, earlier.rest) and self.has_same_other_lines(earlier):
            return typed[len(before) :]
        return None

    def remainder(self, earlier: "CursorSnapshot", suggestion: Suggestion) -> Suggestion | None:
        """The untyped part of an earlier suggestion: empty if all of it has been typed, None if the user diverged."""
        if (grown := self.grown_from(earlier)) is None:
            return None
        (typed, rest), before, after = grown, earlier.head, earlier.rest
        accepted = suggestion.text + after[suggestion.replaces :]
        if not (
            accepted.startswith(typed[len(before) :])
            and typed.startswith(before)
            and self.has_same_other_lines(earlier)
        ):
            return None
        if (typed, rest) == (before, after):
            return suggestion
        wanted = accepted[len(typed) - len(before) :]
        # Replace as few characters after the cursor as possible, so that an existing closer stays.
        closers = _AUTO_CLOSED.match(rest[:_MAX_CLOSERS].partition("\n")[0])
        most = max(closers.end() if closers else 0, min(suggestion.replaces, len(rest.partition("\n")[0])))
        for replaces in range(most + 1):
            if len(rest) - replaces <= len(wanted) and wanted.endswith(rest[replaces:]):
                text = wanted[: len(wanted) - len(rest[replaces:])]
                if contains_in_order(
                    text, rest[:replaces]
                ):  # VS Code shows only a suggestion that adds to what it replaces
                    return Suggestion(text, replaces) if text.strip() else Suggestion("")
        return None


def differs_by_closers(rest: str, earlier_rest: str) -> bool:
    """Whether the two texts after the cursor differ only by closers at their start."""
    shorter, longer = sorted((rest, earlier_rest), key=len)
    return longer.endswith(shorter) and bool(_AUTO_CLOSED.fullmatch(longer, 0, len(longer) - len(shorter)))


def end_of(start: Position, text: str) -> Position:
    """The position after `text`, which has LF line ends, once it is inserted at `start`."""
    if (newlines := text.count("\n")) == 0:
        return Position(start.line, start.column + len(text))
    return Position(start.line + newlines, len(text) - text.rindex("\n") - 1)


def cursor_after(start: Position, inserted: str) -> Position:
    """Guesses the cursor after an edit, since editors report it only with their next request."""
    inserted = inserted.replace("\r\n", "\n").replace("\r", "\n")
    if _PAIR.fullmatch(inserted):
        return end_of(start, inserted[0])
    opened = _OPENED_LINE.fullmatch(inserted)
    return end_of(start, opened[1] if opened else inserted)

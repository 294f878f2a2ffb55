"""Tells a copy of the lines below the cursor from new lines that happen to equal them, as two arguments may.

They are new if the model goes on to write the text below from its start, or if it stops by itself after a value that
means something by its position. `written` is all that the model has said, from the suggestion's start.
"""

from kogd_lsp.completion.stopping.repeats import is_nameless, is_positional_value, is_redundant_twice
from kogd_lsp.completion.stopping.suggestion import StopReason, Suggestion, ended
from kogd_lsp.completion.stopping.surroundings import CursorSurroundings, leading_blanks


def awaits_evidence(cursor: CursorSurroundings, suggestion: Suggestion, written: str) -> bool:
    return _is_new(cursor, suggestion.text, written, has_stopped=False) is None


def unless_copied(cursor: CursorSurroundings, suggestion: Suggestion, written: str, *, has_stopped: bool) -> Suggestion:
    is_new = _is_new(cursor, suggestion.text, written, has_stopped=has_stopped)
    return suggestion if is_new else ended("", StopReason.BELOW)


def _is_new(cursor: CursorSurroundings, text: str, written: str, *, has_stopped: bool) -> bool | None:
    """None if more text could tell."""
    if not _equals_lines_below(cursor, text):
        return True
    own = [line.strip() for line in _lines_made(cursor, text)]
    if is_redundant_twice(own[0]):
        return False
    below = [line.strip() for line in _visible(cursor.lines_below)]
    whole_lines = written if has_stopped else written[: written.rfind("\n") + 1]
    # A model that loops also writes the lines again, so it must reach the first one below that breaks the pattern.
    telling = next((number for number, line in enumerate(below) if line != own[number % len(own)]), len(below))
    later = [line.strip() for line in _lines_made(cursor, whole_lines)[len(own) :][: telling + 1]]
    if later != below[: len(later)]:
        return False
    if len(later) > telling:
        return True
    return not later and is_positional_value("".join(own)) if has_stopped else None


def _equals_lines_below(cursor: CursorSurroundings, text: str) -> bool:
    """Whether the lines that the text would make are the very lines that come next."""
    if cursor.rest or not text:
        return False
    lines = _lines_made(cursor, text)
    if lines != _visible(cursor.lines_below)[: len(lines)] or all(map(is_nameless, lines)):
        return False
    starts_line = not cursor.typed.strip() or "\n" in leading_blanks(text)
    return starts_line or is_redundant_twice(lines[0])  # someone who began the line may want it twice


def _lines_made(cursor: CursorSurroundings, text: str) -> list[str]:
    return _visible((text if "\n" in leading_blanks(text) else cursor.typed + text).split("\n"))


def _visible(lines: list[str]) -> list[str]:
    return [line.rstrip() for line in lines if line.strip()]

"""Judges how the model's text joins the text after the cursor: which of the two supplies a closer or a body."""

import re
from collections.abc import Sequence

from kogd_lsp.completion.stopping.scope import SuggestionScope
from kogd_lsp.completion.stopping.surroundings import CursorSurroundings
from kogd_lsp.documents.document import indent_width
from kogd_lsp.languages import Language
from kogd_lsp.languages.scanner import Frame, Scanned

_CLOSER = re.compile(r"(?:\\?end|fi|done|esac)\b|[}\])]|</")


def fits_exactly(scope: SuggestionScope, frames: tuple[Frame, ...], lowest_depth: int) -> bool:
    """Whether a text closes a bracket at the cursor, yet still needs the closers after the cursor, as `a][b` does.

    A model that stops just there has seen those closers, and has written exactly what is missing. `frames` are open
    after the text, and `lowest_depth` is the least that it reached.
    """
    due = _closers(scope.frames[scope.depth_after_line :])
    left = len(frames) - len(due)  # the depth once the rest of the line has closed its brackets
    return (
        bool(due)
        and lowest_depth < len(scope.frames)
        and scope.closed_below < left <= min(lowest_depth, scope.depth_after_line)
        and _closers(frames[left:]) == due
        and not any(frame.is_block for frame in scope.frames[left : scope.depth_after_line])
    )


def heads_text_below(cursor: CursorSurroundings, scope: SuggestionScope, scanned: Scanned, line: str) -> bool:
    """Whether the cursor's line, now complete, opens a block or bracket whose contents already stand below."""
    state, typed, language = cursor.onward_scanner.end_line(scanned, line), cursor.typed, cursor.language
    frames, outer = state.frames, scope.closed_below + 1
    if not typed.strip() or not line[len(typed) :].strip() or not frames or frames == scope.frames:
        return False
    closes_old = any(closing.depth < outer and closing.end > len(typed) for closing in scanned.closings)
    if closes_old and _closers(frames[:outer]) == _closers(scope.frames[:outer]):
        return True  # as with `).then(`, the closer below now belongs to the new bracket
    if language.nests_by_indent or not state.opens_block or language.outdented.match(scope.next_line.lstrip()):
        return False
    is_argument = len(frames) > 1 and not frames[-2].is_block  # the arguments below it are indented too
    return indent_width(scope.next_line) > (indent_width(typed) if is_argument else frames[-1].indent)


def is_missing_clause(language: Language, scope: SuggestionScope, block: Frame, line: str) -> bool:
    """Whether the line is the closer or a further clause of an indented block, and the text below lacks it."""
    head, below = line.lstrip(), scope.next_line
    if not language.nests_by_indent or indent_width(line) != block.indent or not language.continuation.match(head):
        return False
    if indent_width(below) == block.indent and language.continuation.match(below.lstrip()):
        return bool(_CLOSER.match(below.lstrip())) and not _CLOSER.match(head)
    return indent_width(below) <= block.indent


def _closers(frames: Sequence[Frame]) -> list[str]:
    return [frame.closer for frame in frames]

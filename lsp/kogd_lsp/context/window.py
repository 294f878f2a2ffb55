"""Chooses the text that the model sees, so that it fits and changes as little as possible between keystrokes."""

from dataclasses import dataclass

from kogd_lsp.context.outline import lines_that_fit, summarize
from kogd_lsp.documents.document import Document, Position, plain, size_bytes
from kogd_lsp.languages import Language
from kogd_lsp.privacy.masking.masker import credentials

PART_LINES = 32
MAX_LINE_CHARACTERS = 4096  # of the cursor's line, on each side of the cursor
_CREDENTIAL_CHARACTERS = 400
_NAME_CHARACTERS = 80

# Shares of the budget. A new window starts well below its limit, so that it can grow for a long time before it moves.
_SUFFIX_SHARE = 1 / 4
_OUTLINE_SHARE = 1 / 5
_TYPED_SHARE = 1 / 4
_NEW_WINDOW_SHARE = 2 / 3
_SHRUNK_WINDOW_SHARE = 1 / 4
# The daemon reads the suffix again whenever the anchor moves, so a large budget goes to the text above the cursor.
_MOST_SUFFIX_BYTES = 4 * 1024
_MOST_WHOLE_SUFFIX_BYTES = 16 * 1024  # the limit when the whole file fits the budget


@dataclass(frozen=True)
class Context:
    prefix: tuple[str, ...]  # whole lines, from stable to volatile
    typed: str  # the cursor's line up to the cursor
    suffix: str


class ContextWindow:
    """Keeps a document's window starting at the same line for as long as possible: a move costs a full prefill."""

    def __init__(self, language: Language) -> None:
        self._language = language
        self._above: list[str] = []  # the lines above the cut, as they were when summarized
        self._outline = ""

    def context(self, document: Document, cursor: Position, budget_bytes: int) -> Context:
        lines, line = document.lines, document.lines[cursor.line]
        fits = document.characters <= budget_bytes + len(lines) and size_bytes(plain(document.text)) <= budget_bytes
        if fits and len(line) <= MAX_LINE_CHARACTERS:
            suffix = plain(line[cursor.column :] + "".join(lines[cursor.line + 1 :]))
            if size_bytes(suffix) <= _MOST_WHOLE_SUFFIX_BYTES:
                return Context(_parts(lines[: cursor.line]), plain(line[: cursor.column]), suffix)

        suffix = _text_after(lines, cursor, min(int(budget_bytes * _SUFFIX_SHARE), _MOST_SUFFIX_BYTES))
        typed, whole = _text_before(line, cursor.column, int(budget_bytes * _TYPED_SHARE))
        room_bytes = budget_bytes - size_bytes(suffix) - size_bytes(typed)
        return Context(self._prefix(lines, cursor.line, room_bytes) if whole else (), typed, suffix)

    def _prefix(self, lines: list[str], end: int, room_bytes: int) -> tuple[str, ...]:
        start = len(self._above)
        if start and start <= end and lines[:start] == self._above:
            parts = _parts_within(lines[start:end], room_bytes - size_bytes(self._outline))
            if parts is not None and not self._has_shrunk(lines, parts, room_bytes):
                return (self._outline, *parts) if self._outline else parts
        parts = _parts_within(lines[: min(end, room_bytes + 1)], room_bytes)
        if parts is not None:
            self._above = []
            return parts
        outline_bytes = int(room_bytes * _OUTLINE_SHARE)
        window_bytes = int((room_bytes - outline_bytes) * _NEW_WINDOW_SHARE)
        earliest = end - lines_that_fit(reversed(lines[max(end - window_bytes, 0) : end]), window_bytes)
        start, self._outline = summarize(self._language, lines, earliest, end, outline_bytes)
        self._above = lines[:start]
        parts = _parts(lines[start:end])
        return (self._outline, *parts) if self._outline else parts

    def _has_shrunk(self, lines: list[str], parts: tuple[str, ...], room_bytes: int) -> bool:
        """Whether the cursor has moved up close to the cut, and cutting earlier would show more."""
        wanted_bytes = int(room_bytes * _SHRUNK_WINDOW_SHARE)
        return sum(map(size_bytes, parts)) + size_bytes(lines[len(self._above) - 1]) < wanted_bytes


def _parts(lines: list[str]) -> tuple[str, ...]:
    return tuple(plain("".join(lines[start : start + PART_LINES])) for start in range(0, len(lines), PART_LINES))


def _parts_within(lines: list[str], room_bytes: int) -> tuple[str, ...] | None:
    # Skip joining the lines if they are too long even without their CRs.
    if len(lines) > room_bytes or sum(map(len, lines)) - len(lines) > room_bytes:
        return None
    parts = _parts(lines)
    return parts if sum(map(size_bytes, parts)) <= room_bytes else None


def _text_before(line: str, column: int, room_bytes: int) -> tuple[str, bool]:
    """The line up to the cursor, and whether it is uncut. The cut moves in steps, not with each keystroke."""
    step = max(min(room_bytes // 8, MAX_LINE_CHARACTERS // 2), 1)
    start = max(-(-(column - MAX_LINE_CHARACTERS) // step) * step, 0)
    while size_bytes(line[start:column]) > room_bytes:
        start += step
    return plain(line[_credential_at(line, start)[1] : column]), start == 0


def _credential_at(line: str, cut: int) -> tuple[int, int]:
    """The span of any credential that a cut here would split and so leave unmasked. Otherwise `(cut, cut)`."""
    first = max(cut - _CREDENTIAL_CHARACTERS, 0)
    spans = credentials(line[first : cut + _CREDENTIAL_CHARACTERS]) if 0 < cut < len(line) else []
    # A credential just after the cut may have lost the name that identifies it.
    split = [(first + start, first + end) for start, end in spans if start - _NAME_CHARACTERS < cut - first < end]
    return min([cut, *(start for start, _ in split)]), max([cut, *(end for _, end in split)])


def _text_after(lines: list[str], cursor: Position, room_bytes: int) -> str:
    rest = plain(lines[cursor.line][cursor.column : cursor.column + MAX_LINE_CHARACTERS])
    rest = rest.encode()[:room_bytes].decode(errors="ignore")
    if not rest.endswith("\n"):
        return rest[: max(_credential_at(lines[cursor.line], cursor.column + len(rest))[0] - cursor.column, 0)]
    below = lines[cursor.line + 1 : cursor.line + 1 + room_bytes]
    return rest + plain("".join(below[: lines_that_fit(below, room_bytes - size_bytes(rest))]))

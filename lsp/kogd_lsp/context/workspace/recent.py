"""Chooses, for one cursor, among recent edits, passages of open and recent files, and a notebook's earlier cells."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import NamedTuple

from kogd_comm.wire.messages import ContextFile
from kogd_lsp.context.workspace.nearby import keys_near
from kogd_lsp.context.workspace.passages import PassageIndex, most_similar
from kogd_lsp.documents.document import Document, Position, size_bytes

JUMP_LINES = 30
_FILE_OVERHEAD_BYTES = 8  # a marker and two line ends
_EDITS_BYTES = 1500
_MOST_PASSAGES = 4
_MOST_WORDS = 80


class Snippet(NamedTuple):
    origin: str  # the path whose exclusions apply
    file: ContextFile

    @property
    def cost_bytes(self) -> int:
        return cost_bytes(self.file.path, self.file.text)


class IndexedText(NamedTuple):
    origin: str
    path: str  # as it is shown
    passages: PassageIndex
    is_sibling_test: bool = False  # it is shown even if it shares no word


@dataclass(frozen=True)
class RecentText:
    """The texts, hunks and cells are safe to send."""

    texts: tuple[IndexedText, ...] = ()
    hunks: tuple[Snippet, ...] = ()  # the latest last
    cells: Snippet | None = None
    credentials: frozenset[str] = field(default=frozenset(), repr=False)  # a new one may withdraw a hunk that is shown


def cost_bytes(path: str, text: str = "") -> int:
    return size_bytes(path) + size_bytes(text) + _FILE_OVERHEAD_BYTES


class TextSelector:
    """Keeps one document's choice until the prompt changes anyway, or another file has changed."""

    def __init__(self) -> None:
        self._chosen_from: object = None
        self._snippets: tuple[Snippet, ...] = ()
        self._latest_foreign_hunk: Snippet | None = None
        self._line = 0

    def snippets(
        self,
        recent: RecentText,
        path: str,
        document: Document,
        cursor: Position,
        definitions: tuple[Snippet, ...],
        budget_bytes: int,
    ) -> tuple[Snippet, ...]:
        """What follows the `definitions`, from stable to volatile. The budget is for both."""
        latest = next((hunk for hunk in reversed(recent.hunks) if hunk.origin != path), self._latest_foreign_hunk)
        chosen_from = (definitions, recent.texts, latest, recent.credentials, recent.cells, budget_bytes)
        if chosen_from != self._chosen_from or abs(cursor.line - self._line) > JUMP_LINES:
            room_bytes = budget_bytes - sum(each.cost_bytes for each in definitions)
            cells = _last_lines(recent.cells, room_bytes * 3 // 4) if recent.cells else []
            room_bytes -= sum(each.cost_bytes for each in cells)
            edits = _joined(reversed(_fitting(reversed(recent.hunks), min(room_bytes * 2 // 3, _EDITS_BYTES))), "")
            room_bytes -= sum(each.cost_bytes for each in edits)
            self._snippets = (*_similar(recent.texts, document, cursor, room_bytes), *edits, *cells)
        self._chosen_from, self._latest_foreign_hunk, self._line = chosen_from, latest, cursor.line
        return self._snippets


def _similar(texts: Sequence[IndexedText], document: Document, cursor: Position, room_bytes: int) -> list[Snippet]:
    if not texts:
        return []
    words = list(islice((key for key in keys_near(document, cursor, 20, 5) if key.isidentifier()), _MOST_WORDS))
    places = most_similar([text.passages for text in texts], words)
    for file, text in enumerate(texts):
        if text.is_sibling_test and text.passages.texts:
            places.insert(0, next((place for place in places if place[0] == file), (file, 0)))
    found = {
        Snippet(texts[file].origin, ContextFile(texts[file].path, texts[file].passages.texts[number])): number
        for file, number in list(dict.fromkeys(places))[:_MOST_PASSAGES]
    }
    return _joined(sorted(_fitting(found, room_bytes), key=lambda each: (each.origin, found[each])), "\n")


def _fitting(snippets: Iterable[Snippet], room_bytes: int) -> list[Snippet]:
    fitting = []
    for snippet in snippets:
        if snippet.cost_bytes <= room_bytes:
            room_bytes -= snippet.cost_bytes
            fitting.append(snippet)
    return fitting


def _joined(snippets: Iterable[Snippet], separator: str) -> list[Snippet]:
    """Joins neighbours that come from one file."""
    return [
        Snippet(origin, ContextFile(path, separator.join(each.file.text for each in group)))
        for (origin, path), group in groupby(snippets, lambda each: (each.origin, each.file.path))
    ]


def _last_lines(snippet: Snippet, room_bytes: int) -> list[Snippet]:
    path, text = snippet.file.path, snippet.file.text
    if (excess_bytes := snippet.cost_bytes - room_bytes) > 0:
        text = text.encode()[excess_bytes:].partition(b"\n")[2].decode()
    return [Snippet(snippet.origin, ContextFile(path, text))] if text.strip() else []

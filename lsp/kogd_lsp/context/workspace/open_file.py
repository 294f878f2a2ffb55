"""A file that the editor has open, with the context that the index has found for it."""

from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from kogd_lsp.context.workspace.recent import RecentText, TextSelector
from kogd_lsp.context.workspace.related import RelatedFiles
from kogd_lsp.context.workspace.selection import ContextSelector
from kogd_lsp.context.workspace.summary import MAX_FILE_BYTES
from kogd_lsp.documents import disk
from kogd_lsp.documents.decoding import decode_source
from kogd_lsp.documents.document import Document, plain
from kogd_lsp.languages import Language
from kogd_lsp.languages.import_rules import Import

_FIRST_UNNUMBERED = 2**32


class Notebook(NamedTuple):
    """What the cells that see each other have in common."""

    path: str
    language_identifier: str


@dataclass(eq=False)
class OpenFile:
    document: Document
    language: Language
    notebook: Notebook | None = None  # if it is a cell
    # Until an editor gives a cell its number, it comes after the numbered ones and those that were opened earlier.
    order: int = field(default_factory=count(_FIRST_UNNUMBERED).__next__)
    version: object = field(default_factory=object)  # a new one after each edit
    imports: tuple[Import, ...] | None = None  # as they were last read
    related: RelatedFiles | None = None
    selection: ContextSelector = field(default_factory=ContextSelector)  # for refactors
    completion_selection: ContextSelector = field(default_factory=lambda: ContextSelector(guesses=True))
    recent: RecentText = field(default_factory=RecentText)
    text_selection: TextSelector = field(default_factory=TextSelector)

    def drop_context(self) -> None:
        self.related, self.selection, self.completion_selection = None, ContextSelector(), ContextSelector(guesses=True)
        self.recent, self.text_selection = RecentText(), TextSelector()

    def cells_among(self, opened: dict[str, "OpenFile"]) -> list["OpenFile"]:
        """Its notebook's cells from the top, itself included."""
        cells = (file for file in opened.values() if self.notebook and file.notebook == self.notebook)
        return sorted(cells, key=lambda cell: cell.order)


def stamp_of(path: str, file: OpenFile | None) -> object:
    """A value that changes with the text. None means that it may have changed."""
    return file.version if file else disk.stamp(path)


def text_of(path: str, file: OpenFile | None) -> str:
    """An open file is read as the editor has it, saved or not. One that is too large or not text reads as empty."""
    if file:
        return plain(file.document.text) if file.document.characters <= MAX_FILE_BYTES else ""
    try:
        decoded = decode_source(disk.read_bytes(path, MAX_FILE_BYTES))
    except OSError:
        return ""
    return plain(decoded.text) if decoded else ""

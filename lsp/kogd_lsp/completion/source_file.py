"""A file that is open for editing: its document, language, context window and workspace."""

from pathlib import Path

from kogd_comm.wire.messages import ContextFile
from kogd_lsp.completion.cursor import CursorSnapshot
from kogd_lsp.context.window import ContextWindow
from kogd_lsp.context.workspace import Notebook, Workspace
from kogd_lsp.documents import disk
from kogd_lsp.documents.document import Document, Position, plain
from kogd_lsp.languages import language_for
from kogd_lsp.preferences import Preferences

MAX_LINES = 200_000
MAX_CHARACTERS = 32 * 2**20


class SourceFile:
    """`location` is absolute, but need not exist. `part` tells apart the cells of a notebook, which share it."""

    def __init__(
        self,
        location: Path,
        text: str,
        workspace: Workspace,
        preferences: Preferences,
        language_identifier: str = "",
        part: str = "",
    ) -> None:
        self.location, self.workspace, self.preferences = location, workspace, preferences
        self.path = plain(workspace.shown_path(location))
        self.version = 0
        self.document = Document(text)
        self.language = language_for(self.path, language_identifier)
        self.window = ContextWindow(self.language)
        self.language_identifier = language_identifier
        self._key = Path(f"{location}#{part}") if part else location
        self._is_shared = False
        self._snapshot: CursorSnapshot | None = None  # reused while only its own line changes
        self._is_snapshot_current = False

    @property
    def is_whole_file(self) -> bool:
        """Whether it stands for the file at its location, as a notebook's cell or an old version does not."""
        return self._key == self.location

    def refusal(self) -> str | None:
        """The reason why none of its text may be sent, or None if it may."""
        if len(self.document.lines) > MAX_LINES or self.document.characters > MAX_CHARACTERS:
            return f"the file has over {MAX_LINES:,} lines or {MAX_CHARACTERS // 2**20} MiB"
        return self.workspace.refusal(self.location, self.language_identifier)

    def open(self) -> None:
        """Adds its text, saved or not, to the context that other files can use."""
        self._is_shared = self.refusal() is None
        if self._is_shared:
            is_cell = self._key != self.location
            notebook = Notebook(disk.absolute(self.location), self.language_identifier) if is_cell else None
            self.workspace.opened(self._key, self.document, self.language, notebook)

    def place_cell(self, number: int) -> None:
        """Says where it stands among its notebook's cells, from the top."""
        self.workspace.place_cell(self._key, number)

    def close(self) -> None:
        if self._is_shared:
            self.workspace.closed(self._key)

    def edit(self, start: Position, end: Position, text: str, *, continues: bool = False) -> None:
        """An edit `continues` the last if the editor sent them together."""
        if self._is_shared:
            self.workspace.will_change(self._key, self.document, start.line, continues=continues)
        line_count = len(self.document.lines)
        self.document.replace(start, end, text)
        # A new LF can join a CR that ends the line above, which changes that line and not the count.
        keeps_other_lines = len(self.document.lines) == line_count and "\n" not in text
        if self._snapshot is not None and not (
            keeps_other_lines and start.line == end.line == self._snapshot.cursor.line
        ):
            self._snapshot = None
        self._is_snapshot_current = False
        if self._is_shared:
            self.workspace.changed(self._key)

    def snapshot(self, cursor: Position) -> CursorSnapshot:
        if self._snapshot is None or not self._is_snapshot_current or self._snapshot.cursor != cursor:
            self._snapshot, self._is_snapshot_current = CursorSnapshot.at(self.document, cursor, self._snapshot), True
        return self._snapshot

    @property
    def context_version(self) -> int:
        return self.workspace.context_version

    def completion_files(self, cursor: Position, budget_bytes: int) -> tuple[ContextFile, ...]:
        return self.workspace.completion_files(self._key, self.document, self.language, cursor, budget_bytes)

    def context_files(self, cursor: Position, budget_bytes: int) -> tuple[ContextFile, ...]:
        return self.workspace.context_files(self._key, self.document, self.language, cursor, budget_bytes)

"""One project folder, as the language server and the commands see it."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from kogd_comm.wire.messages import ContextFile
from kogd_lsp.context.workspace.index import WorkspaceIndex
from kogd_lsp.context.workspace.listing import Project, allows_other_files
from kogd_lsp.context.workspace.open_file import Notebook, OpenFile
from kogd_lsp.context.workspace.recent import Snippet
from kogd_lsp.documents import disk
from kogd_lsp.documents.document import Document, Position, plain
from kogd_lsp.languages import Language
from kogd_lsp.preferences import Preferences
from kogd_lsp.privacy.exclusions.access import AccessPolicy, is_too_wide, settings_above
from kogd_lsp.privacy.masking.withheld import without_fragments

_DEFINITIONS_SHARE, _CELL_DEFINITIONS_SHARE = 3 / 4, 1 / 3  # of a completion's budget for other files, at most


class Workspace:
    """Without a root, exclusions still apply, but no other file serves as context."""

    def __init__(self, root: Path | None, preferences: Preferences) -> None:
        self.root = None if root is None else disk.absolute(root).rstrip("/")
        self.preferences = preferences
        self._access = AccessPolicy(self.root, preferences)
        self._index = (
            WorkspaceIndex(self.root, self._access) if self.root is not None and preferences.other_files else None
        )
        # A home folder's name is the user's, not a repository's.
        self.name = "" if self.root is None or is_too_wide(self.root) else plain(self.root.rpartition("/")[2])

    @property
    def problem(self) -> str | None:
        """What is wrong with the user's exclusions or the repository's settings, in one line."""
        above = [] if self.root is None else settings_above(self.root + "/")
        return self._access.problem or next((settings.problem for _, settings in above if settings.problem), None)

    @property
    def context_version(self) -> int:
        """Rises when the index catches up with more than typing, such as a move to another file."""
        return self._index.version if self._index else 0

    @property
    def credential_fragments(self) -> frozenset[str]:
        """Of the values that have been credentials in an edited file, even if their names have gone since."""
        return self._index.credential_fragments if self._index else frozenset()

    def refusal(self, path: Path, language_identifier: str = "") -> str | None:
        """Why this file gets no suggestions and never serves as context, or None if it may be used."""
        return self._access.refusal(disk.absolute(path), language_identifier)

    def shown_path(self, path: Path) -> str:
        """The model was trained on paths inside a repository, so it is not shown the folders above the root."""
        inside = None if self.root is None else disk.relative(disk.absolute(path), self.root)
        return plain(inside or path.name)

    def files(self, folder: Path) -> Iterator[Path]:
        """The source files under a folder, in order, except ignored, excluded and generated ones, and links."""
        top = disk.absolute(folder).rstrip("/")
        # The folder was asked for by name, so it is read even if git ignores it.
        for place, listed in Project(top, self._access).walk(top, {}):
            paths = (folder / place[len(top) + 1 :] / name for name in listed.files)
            yield from (path for path in paths if not self.refusal(path))

    def start(self) -> None:
        if self._index:
            self._index.start()

    def close(self) -> None:
        if self._index:
            self._index.close()

    async def settled(self) -> None:
        """Returns once the index reflects every change so far, in the editor and on the disk."""
        if self._index:
            await asyncio.wrap_future(self._index.settled())

    def opened(self, path: Path, document: Document, language: Language, notebook: Notebook | None = None) -> None:
        if self._index:
            self._index.open(disk.absolute(path), OpenFile(document, language, notebook))

    def place_cell(self, path: Path, number: int) -> None:
        if self._index:
            self._index.place_cell(disk.absolute(path), number)

    def will_change(self, path: Path, document: Document, line: int, *, continues: bool = False) -> None:
        """Enters an edit in the history. One that `continues` came together with the last."""
        if self._index:
            self._index.record_edit(disk.absolute(path), document, line, continues=continues)

    def changed(self, path: Path) -> None:
        if self._index:
            self._index.touch(disk.absolute(path), None, is_edit=True)

    def closed(self, path: Path) -> None:
        if self._index:
            self._index.forget(disk.absolute(path))

    def context_files(
        self, path: Path, document: Document, language: Language, cursor: Position, budget_bytes: int
    ) -> tuple[ContextFile, ...]:
        """Masked definitions from other files, within the budget. It never waits for the index."""
        file = self._in_use(path, document, language)
        related = file.related if file else None
        return self._allowed(file.selection.files(related, document, cursor, budget_bytes)) if file and related else ()

    def completion_files(
        self, path: Path, document: Document, language: Language, cursor: Position, budget_bytes: int
    ) -> tuple[ContextFile, ...]:
        """The same, followed by similar passages, recent edits and a notebook's earlier cells."""
        if (file := self._in_use(path, document, language)) is None:
            return ()
        share = _CELL_DEFINITIONS_SHARE if file.notebook else _DEFINITIONS_SHARE
        related, selection = file.related, file.completion_selection
        definitions = selection.files(related, document, cursor, int(budget_bytes * share)) if related else ()
        texts = file.text_selection.snippets(
            file.recent, disk.absolute(path), document, cursor, definitions, budget_bytes
        )
        return self._allowed((*definitions, *texts))

    def _in_use(self, path: Path, document: Document, language: Language) -> OpenFile | None:
        place = disk.absolute(path)
        file = self._index.touch(place, document, is_edit=False) if self._index else None
        return file if file and file.language is language and allows_other_files(place) else None

    def _allowed(self, snippets: tuple[Snippet, ...]) -> tuple[ContextFile, ...]:
        """A new exclusion must not wait for the index."""
        origins = {snippet.origin for snippet in snippets}
        folders = {folder for folder in set(map(disk.parent, origins)) if allows_other_files(f"{folder}/")}
        allowed = {path for path in origins if disk.parent(path) in folders and not self._access.refusal(path)}
        files = tuple(snippet.file for snippet in snippets if snippet.origin in allowed)
        if not (fragments := self.credential_fragments):
            return files
        return tuple(
            ContextFile(file.path, text) for file in files if (text := without_fragments(file.text, fragments))
        )

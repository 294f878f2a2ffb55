"""The documents that the editor has open, and the conversion of LSP positions in them."""

import asyncio
import re
import sys
from functools import cached_property
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from kogd_lsp.completion.cursor import cursor_after
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.context.workspace import Workspace
from kogd_lsp.documents import disk
from kogd_lsp.documents.document import Document, Position
from kogd_lsp.next_edit.predictor import Predictor
from kogd_lsp.next_edit.tracker import LineChange, edit_lines
from kogd_lsp.preferences import Preferences
from kogd_lsp.privacy.exclusions.access import find_root
from kogd_lsp.server.text_changes import LspPosition, TextChanges

BYTE_ORDER_MARK = "\ufeff"
_TYPING_SPAN_LINES = 2  # Enter may also trim the line that it leaves; changes farther apart are a tool's
_HIGH_BYTES = re.compile(r"(?:%[89A-F][0-9A-F])+", re.IGNORECASE)


class Documents:
    def __init__(self, lsp: LanguageServer, predictor: Predictor) -> None:
        self.preferences = Preferences()
        self.notebooks: dict[str, list[str]] = {}  # by URI, each one's cells from the top
        self._predictor = predictor
        self._lsp = lsp
        self._sources: dict[str, SourceFile] = {}
        self._workspaces: dict[Path | None, Workspace] = {}
        self._changed = asyncio.Event()

    def get(self, uri: str) -> SourceFile | None:
        return self._sources.get(uri)

    def uri_of(self, source: SourceFile) -> str:
        return next(uri for uri, each in self._sources.items() if each is source)

    def whole_files(self) -> list[SourceFile]:
        return [each for each in self._sources.values() if each.is_whole_file]

    async def next_change(self) -> None:
        """Returns once any document has been edited or closed."""
        self._changed.clear()
        await self._changed.wait()

    def items(self) -> list[types.TextDocumentItem]:
        """The `didOpen` items that would reopen every document."""
        return [
            types.TextDocumentItem(uri, source.language_identifier, source.version, source.document.text)
            for uri, source in self._sources.items()
        ]

    def open(self, item: types.TextDocumentItem) -> SourceFile:
        notebook_uri = next((uri for uri, cells in self.notebooks.items() if item.uri in cells), "")
        folders, location = self._folders(), _location(notebook_uri or item.uri)
        root: Path | None
        if location.is_absolute():
            holding = (folder for folder in folders if folder in location.parents)
            root = max(holding, key=lambda folder: len(folder.parts), default=None) or find_root(location)
        else:  # an unsaved buffer
            root = next(iter(folders), None)
            location = (root or Path.home()) / (location.name or "untitled")
        if root not in self._workspaces:
            self._workspaces[root] = Workspace(root, self.preferences)
            self._workspaces[root].start()
        # A notebook's cells, a file's old versions and an unsaved namesake have its path but not its text.
        scheme, _, _, _, fragment = _split(item.uri)
        is_own_text = scheme == "file" or (scheme == "untitled" and not disk.is_file(disk.absolute(location)))
        part = "" if is_own_text else fragment or scheme
        if notebook_uri:  # LSP lets a cell's URI be anything
            part = fragment = str(hash(item.uri))
        source = SourceFile(location, item.text, self._workspaces[root], self.preferences, item.language_id, part)
        source.version = item.version
        if fragment or not part:
            source.open()
        if notebook_uri:
            source.place_cell(self.notebooks[notebook_uri].index(item.uri))
        self._sources[item.uri] = source
        self._predictor.opened(source)
        return source

    def arrange(self, notebook_uri: str, cells: list[str]) -> None:
        """The cells need not be open yet."""
        self.notebooks[notebook_uri] = cells
        for number, uri in enumerate(cells):
            if source := self.get(uri):
                source.place_cell(number)

    def change(self, source: SourceFile, params: TextChanges) -> tuple[Position | None, list[LineChange]]:
        """Returns where the cursor probably is, if the changes look like typing, and the lines for the predictor."""
        source.version = params.text_document.version
        self._changed.set()
        cursor, lines, has_inserted = None, list[int](), False
        changes = []
        for change in params.content_changes:
            if not change.range:
                changes.append(edit_lines(source, Position(0, 0), source.document.end, change.text))
                cursor = None
                continue
            start, end = sorted((self.position(source, change.range.start), self.position(source, change.range.end)))
            changes.append(edit_lines(source, start, end, change.text, continues=bool(lines)))
            lines.append(start.line)
            if start.column == end.column == 0 and start != end and change.text.endswith("\n"):
                cursor = None  # no key replaces whole lines with others
            elif change.text or not has_inserted:
                cursor, has_inserted = cursor_after(start, change.text), bool(change.text)
        if cursor and max(lines) - min(lines) <= _TYPING_SPAN_LINES:
            return source.document.clamp(cursor), changes
        return None, changes

    def close(self, uri: str) -> SourceFile | None:
        if (source := self._sources.pop(uri, None)) is None:
            return None
        source.close()
        self._predictor.closed(source)
        self._changed.set()
        # The index of a repository that was only visited is not worth its memory.
        in_use, folders = {each.workspace for each in self._sources.values()}, self._folders()
        for root, workspace in list(self._workspaces.items()):
            if workspace not in in_use and root not in folders:
                self._workspaces.pop(root).close()
        return source

    def problem(self) -> str:
        """What is wrong with a repository's settings, or with the user's exclusions."""
        return next(filter(None, (workspace.problem for workspace in self._workspaces.values())), "")

    def close_workspaces(self) -> None:
        while self._workspaces:
            self._workspaces.popitem()[1].close()

    def position(self, source: SourceFile, position: types.Position | LspPosition) -> Position:
        return source.document.position(position.line, position.character, self._encoding)

    def plain_position(self, document: Document, position: Position) -> dict[str, int]:
        """In LSP's JSON form, counted in the editor's position encoding."""
        return {"line": position.line, "character": document.units(position, self._encoding)}

    def lsp_range(self, document: Document, start: Position, end: Position, *, skips_mark: bool = False) -> types.Range:
        """With `skips_mark`, the positions count from behind the document's byte-order mark, if it has one."""
        mark = skips_mark and document.lines[0].startswith(BYTE_ORDER_MARK)
        places = (Position(line, column + (mark and line == 0)) for line, column in (start, end))
        return types.Range(*(types.Position(**self.plain_position(document, each)) for each in places))

    @cached_property
    def _encoding(self) -> str:
        """`initialize` has settled it before any document opens."""
        encoding = self._lsp.workspace.position_encoding or types.PositionEncodingKind.Utf16
        return types.PositionEncodingKind(encoding).value

    def _folders(self) -> list[Path]:
        workspace = self._lsp.workspace
        uris = (folder.uri for folder in workspace.folders.values())  # pygls has unquoted the keys
        locations = map(_location, filter(None, [*uris, workspace.root_uri]))
        return [location for location in locations if location.is_absolute()]


def _location(uri: str) -> Path:
    """The path in a URI of any scheme. It is relative for an unsaved buffer."""
    scheme, host, path, _, _ = _split(uri)
    # pygls would replace a name's bytes that are not UTF-8, and its folder's exclusions would then not be found.
    path = _HIGH_BYTES.sub(lambda run: unquote(run[0], sys.getfilesystemencoding(), "surrogateescape"), path)
    if not path.startswith("/"):
        return Path(unquote(path).replace("\0", ""))
    share = host if scheme == "file" and host.lower() != "localhost" else ""
    return Path((to_fs_path(f"file://{share}{path}") or "").replace("\0", ""))


def _split(uri: str) -> SplitResult:
    try:
        return urlsplit(uri)
    except ValueError:  # its host is malformed, and the file's name still counts
        return urlsplit("unknown:" + uri.rpartition("/")[2])

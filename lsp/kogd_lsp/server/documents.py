"""The files that the editor has open, and positions in them as the editor counts."""

from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from kogd_lsp.document import Document, Position
from kogd_lsp.source import SourceFile


class Documents:
    def __init__(self, lsp: LanguageServer) -> None:
        self._lsp = lsp
        self._sources: dict[str, SourceFile] = {}

    def get(self, uri: str) -> SourceFile | None:
        return self._sources.get(uri)

    def open(self, item: types.TextDocumentItem) -> SourceFile:
        source = self._sources[item.uri] = SourceFile(
            self._shown_path(item.uri), item.text, item.language_id, Path(_uri_path(item.uri))
        )
        source.version = item.version
        return source

    def change(self, params: types.DidChangeTextDocumentParams) -> None:
        if (source := self.get(params.text_document.uri)) is None:
            return
        source.version = params.text_document.version
        for change in params.content_changes:
            if isinstance(change, types.TextDocumentContentChangePartial):
                start, end = (self.position(source, each) for each in (change.range.start, change.range.end))
                source.document.replace(start, end, change.text)
            else:
                source.document = Document(change.text)

    def close(self, uri: str) -> None:
        self._sources.pop(uri, None)

    def position(self, source: SourceFile, position: types.Position) -> Position:
        return source.document.position(position.line, position.character, self._encoding())

    def lsp_position(self, source: SourceFile, position: Position) -> types.Position:
        return types.Position(line=position.line, character=source.document.units(position, self._encoding()))

    def _encoding(self) -> str:
        encoding = self._lsp.workspace.position_encoding or types.PositionEncodingKind.Utf16
        return types.PositionEncodingKind(encoding).value

    def _shown_path(self, uri: str) -> str:
        workspace = self._lsp.workspace
        path = _uri_path(uri)
        for root in map(_uri_path, filter(None, [*workspace.folders, workspace.root_uri])):
            if root in path.parents:
                return str(path.relative_to(root))
        return path.name


def _uri_path(uri: str) -> PurePosixPath:
    return PurePosixPath(unquote(urlsplit(uri).path))

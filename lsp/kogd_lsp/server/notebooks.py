"""LSP's notebook synchronisation, which tells in what order a notebook's cells stand.

Each cell is an ordinary document. Its text may come with these messages, or with those for text documents.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from kogd_lsp.server.documents import Documents

_EVERY_NOTEBOOK = types.NotebookDocumentSyncOptions([types.NotebookDocumentFilterWithNotebook(notebook="*")])


@dataclass(frozen=True)
class TextHandlers:
    did_open: Callable[[types.DidOpenTextDocumentParams], None]
    did_change: Callable[[types.DidChangeTextDocumentParams], None]
    did_close: Callable[[types.DidCloseTextDocumentParams], None]


class Notebooks:
    def __init__(self, lsp: LanguageServer, documents: Documents, texts: TextHandlers) -> None:
        self._documents, self._texts = documents, texts
        self._cells: dict[str, list[str]] = {}  # by URI, each notebook's from the top
        features, pygls_initialize = lsp.protocol.fm, lsp.protocol.fm.builtin_features[types.INITIALIZE]

        def initialize(params: types.InitializeParams) -> Any:
            """A client library that is offered notebooks sends them all, past the switches of the plugin that uses
            it. So only a client that asks gets the offer."""
            result = yield from pygls_initialize(params)
            options = params.initialization_options
            if isinstance(options, dict) and options.get("notebookSync") is True:
                result.capabilities.notebook_document_sync = _EVERY_NOTEBOOK
            return result

        features.add_builtin_feature(types.INITIALIZE, initialize)
        features.add_builtin_feature(types.NOTEBOOK_DOCUMENT_DID_OPEN, self._did_open)
        features.add_builtin_feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE, self._did_change)
        features.add_builtin_feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE, self._did_close)

    def _did_open(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self._arrange(params.notebook_document.uri, [cell.document for cell in params.notebook_document.cells])
        for item in params.cell_text_documents:
            self._texts.did_open(types.DidOpenTextDocumentParams(item))

    def _did_change(self, params: types.DidChangeNotebookDocumentParams) -> None:
        uri, change = params.notebook_document.uri, params.change.cells
        if change is None or uri not in self._cells:
            return
        if structure := change.structure:
            for closed in structure.did_close or ():
                self._texts.did_close(types.DidCloseTextDocumentParams(closed))
            cells, splice = self._cells[uri], structure.array
            inserted = [cell.document for cell in splice.cells or ()]
            self._arrange(uri, [*cells[: splice.start], *inserted, *cells[splice.start + splice.delete_count :]])
            for item in structure.did_open or ():
                self._texts.did_open(types.DidOpenTextDocumentParams(item))
        for content in change.text_content or ():
            self._texts.did_change(types.DidChangeTextDocumentParams(content.document, content.changes))

    def _did_close(self, params: types.DidCloseNotebookDocumentParams) -> None:
        for closed in params.cell_text_documents:
            self._texts.did_close(types.DidCloseTextDocumentParams(closed))
        self._arrange(params.notebook_document.uri, [])
        del self._cells[params.notebook_document.uri]

    def _arrange(self, uri: str, cells: list[str]) -> None:
        for cell in self._cells.get(uri, ()):
            self._documents.forget_cell(cell)
        self._cells[uri] = cells
        for number, cell in enumerate(cells):
            self._documents.place_cell(cell, uri, number)

"""LSP's notebook synchronisation, which tells in what order a notebook's cells stand.

Each cell is an ordinary document. Its text may come with these messages, or with those for text documents.
"""

from collections.abc import Callable
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from kogd_lsp.server.documents import Documents
from kogd_lsp.server.text_changes import TextChanges, from_params

_EVERY_NOTEBOOK = types.NotebookDocumentSyncOptions([types.NotebookDocumentFilterWithNotebook(notebook="*")])


def register(
    lsp: LanguageServer,
    documents: Documents,
    open_cell: Callable[[types.TextDocumentItem], None],
    change_cell: Callable[[TextChanges], None],
    close_cell: Callable[[str], None],
) -> None:
    features, pygls_initialize = lsp.protocol.fm, lsp.protocol.fm.builtin_features[types.INITIALIZE]

    def initialize(params: types.InitializeParams) -> Any:
        """A client library that is offered notebooks sends them all, past the switches of the plugin that uses it.
        So only a client that asks gets the offer."""
        result = yield from pygls_initialize(params)
        options = params.initialization_options
        if isinstance(options, dict) and options.get("notebookSync") is True:
            result.capabilities.notebook_document_sync = _EVERY_NOTEBOOK
        return result

    def did_open(params: types.DidOpenNotebookDocumentParams) -> None:
        documents.arrange(params.notebook_document.uri, [cell.document for cell in params.notebook_document.cells])
        for item in params.cell_text_documents:
            open_cell(item)

    def did_change(params: types.DidChangeNotebookDocumentParams) -> None:
        uri, change = params.notebook_document.uri, params.change.cells
        if change is None or uri not in documents.notebooks:
            return
        if structure := change.structure:
            for closed in structure.did_close or ():
                close_cell(closed.uri)
            cells, splice = documents.notebooks[uri], structure.array
            inserted = [cell.document for cell in splice.cells or ()]
            documents.arrange(uri, [*cells[: splice.start], *inserted, *cells[splice.start + splice.delete_count :]])
            for item in structure.did_open or ():
                open_cell(item)
        for content in change.text_content or ():
            change_cell(from_params(types.DidChangeTextDocumentParams(content.document, content.changes)))

    def did_close(params: types.DidCloseNotebookDocumentParams) -> None:
        for closed in params.cell_text_documents:
            close_cell(closed.uri)
        documents.notebooks.pop(params.notebook_document.uri, None)

    features.add_builtin_feature(types.INITIALIZE, initialize)
    features.add_builtin_feature(types.NOTEBOOK_DOCUMENT_DID_OPEN, did_open)
    features.add_builtin_feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE, did_change)
    features.add_builtin_feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE, did_close)

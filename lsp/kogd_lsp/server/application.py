"""The language server: `textDocument/inlineCompletion` on stdio. Only this module knows LSP.

With `{"timings": true}` as its initialization options, the server follows each completed answer with a
`kogd/timings` notification. That holds the request's `id`, the figures of `kogd complete --json` (`context_ms`,
`first_token_ms`, `total_ms`, `chunks`), and `first_token_at_s`: the value of `time.perf_counter()` when the first
text came from the daemon. Processes on one machine share that clock, so a client can subtract the time of its edit.
"""

import asyncio
from importlib.metadata import version

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from kogd_comm.wire.client import DaemonError
from kogd_lsp.completion import Completion, complete
from kogd_lsp.connection import Connect, Connection, Status
from kogd_lsp.document import Position
from kogd_lsp.server import stdio
from kogd_lsp.server.documents import Documents
from kogd_lsp.source import SourceFile

TIMINGS_NOTIFICATION = "kogd/timings"


def serve_stdio(connect: Connect) -> None:
    """Serves until the editor exits. `connect` finds or starts the daemon, and raises `DaemonError`."""
    asyncio.run(_Server(connect).run())


class _Server:
    def __init__(self, connect: Connect) -> None:
        self._lsp = LanguageServer("kogd", version("kogd"))
        self._connection = Connection(connect, self._send_status, self._show_error)
        self._documents = Documents(self._lsp)
        self._sends_status = False
        self._running: dict[str, asyncio.Task[object]] = {}
        self._sends_timings = False

        # These take the place of pygls's own handlers, whose copy of the text is slow and splits lines wrongly.
        features = self._lsp.protocol.fm
        features.add_builtin_feature(types.TEXT_DOCUMENT_DID_OPEN, self._did_open)
        features.add_builtin_feature(types.TEXT_DOCUMENT_DID_CHANGE, self._did_change)
        features.add_builtin_feature(types.TEXT_DOCUMENT_DID_CLOSE, self._did_close)

        @self._lsp.feature(types.INITIALIZE)
        def initialize(params: types.InitializeParams) -> None:
            options = params.initialization_options
            self._sends_timings = isinstance(options, dict) and options.get("timings") is True
            self._sends_status = isinstance(options, dict) and options.get("status") is True

        @self._lsp.feature(types.TEXT_DOCUMENT_INLINE_COMPLETION, types.InlineCompletionOptions())
        async def inline_completion(params: types.InlineCompletionParams) -> types.InlineCompletionList:
            return types.InlineCompletionList(items=await self._inline_completion(params))

    async def run(self) -> None:
        try:
            await stdio.serve(self._lsp)
        finally:
            self._connection.close()

    def _did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        self._supersede(params.text_document.uri)
        self._documents.open(params.text_document)
        self._connection.begin()

    def _did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        self._supersede(params.text_document.uri)
        self._documents.change(params)

    def _did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        self._supersede(params.text_document.uri)
        self._documents.close(params.text_document.uri)

    async def _inline_completion(self, params: types.InlineCompletionParams) -> list[types.InlineCompletionItem]:
        uri, line = params.text_document.uri, params.position.line
        source = self._documents.get(uri)
        if source is None or line >= len(source.document.lines):
            cause = "is not open; send didOpen first" if source is None else f"has no line {line + 1}; reopen the file"
            self._lsp.window_log_message(
                types.LogMessageParams(type=types.MessageType.Warning, message=f"{uri} {cause}")
            )
            return []
        cursor = self._documents.position(source, params.position)
        completion = await self._complete_latest(uri, source, cursor)
        if completion is None or not completion.suggestion.text:
            return []
        end = Position(cursor.line, cursor.column + completion.suggestion.replaces)
        replaced = types.Range(
            start=self._documents.lsp_position(source, cursor), end=self._documents.lsp_position(source, end)
        )
        return [types.InlineCompletionItem(insert_text=completion.suggestion.text, range=replaced)]

    async def _complete_latest(self, uri: str, source: SourceFile, cursor: Position) -> Completion | None:
        """Runs the document's one live request. Returns None if the daemon fails."""
        task = asyncio.current_task()
        assert task is not None
        self._supersede(uri)
        self._running[uri] = task
        client = None
        try:
            client, _ = await self._connection.link()
            completion = await complete(source, cursor, client)
        except DaemonError as error:
            if client is not None:
                self._connection.failed(error)
            return None
        finally:
            if self._running.get(uri) is task:
                del self._running[uri]
        self._connection.succeeded(completion.timings["total_ms"])
        if self._sends_timings:
            request_id = self._lsp.protocol.msg_id
            task.add_done_callback(lambda _: self._send_timings(request_id, completion))  # runs after the answer
        return completion

    def _supersede(self, uri: str) -> None:
        """Neovim does not cancel a request when the user types on, so we do."""
        if task := self._running.pop(uri, None):
            task.cancel()

    def _send_timings(self, request_id: int | str | None, completion: Completion) -> None:
        params: dict[str, object] = {"id": request_id, **completion.timings}
        if "first_token_ms" in completion.timings:
            params["first_token_at_s"] = completion.started_at_s + completion.timings["first_token_ms"] / 1000
        self._lsp.protocol.notify(TIMINGS_NOTIFICATION, params)

    def _send_status(self, status: Status) -> None:
        if self._sends_status:
            fields = dict(vars(status))
            fields["latencyMs"] = fields.pop("latency_ms")
            self._lsp.protocol.notify("kogd/status", fields)

    def _show_error(self, message: str) -> None:
        if not self._sends_status:
            shown = types.ShowMessageParams(type=types.MessageType.Error, message=f"kogd: {message}")
            self._lsp.window_show_message(shown)

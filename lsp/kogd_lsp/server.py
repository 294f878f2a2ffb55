"""The language server: `textDocument/inlineCompletion` on stdio. Only this module knows LSP.

With `{"timings": true}` as its initialization options, the server follows each completed answer with a
`kogd/timings` notification. That holds the request's `id`, the figures of `kogd complete --json` (`context_ms`,
`first_token_ms`, `total_ms`, `chunks`), and `first_token_at_s`: the value of `time.perf_counter()` when the first
text came from the daemon. Processes on one machine share that clock, so a client can subtract the time of its edit.
"""

import asyncio
import gc
import os
import stat
import sys
import threading
from importlib.metadata import version
from pathlib import PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from lsprotocol import types
from pygls.io_ import StdinAsyncReader, StdoutWriter, run_async
from pygls.lsp.server import LanguageServer

from kogd_comm.wire.client import DaemonError
from kogd_lsp.completion import Completion, SourceFile, complete
from kogd_lsp.connection import Connect, Connection
from kogd_lsp.document import Document, Position

if TYPE_CHECKING:
    from pygls.io_ import AsyncReader

TIMINGS_NOTIFICATION = "kogd/timings"


def serve_stdio(connect: Connect) -> None:
    """Serves until the editor exits. `connect` finds or starts the daemon, and raises `DaemonError`."""
    asyncio.run(_Server(connect).run())


class _Server:
    def __init__(self, connect: Connect) -> None:
        self._lsp = LanguageServer("kogd", version("kogd"))
        self._connection = Connection(connect, self._show_error)
        self._sources: dict[str, SourceFile] = {}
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

        @self._lsp.feature(types.TEXT_DOCUMENT_INLINE_COMPLETION, types.InlineCompletionOptions())
        async def inline_completion(params: types.InlineCompletionParams) -> types.InlineCompletionList:
            return types.InlineCompletionList(items=await self._inline_completion(params))

    async def run(self) -> None:
        gc.freeze()  # a full collection would otherwise walk lsprotocol's many classes in the middle of a request
        self._lsp.protocol.set_writer(StdoutWriter(sys.stdout.buffer))
        try:
            reader = await _stdin_reader()
            await run_async(threading.Event(), reader, self._lsp.protocol, error_handler=self._lsp.report_server_error)
        except (BrokenPipeError, asyncio.IncompleteReadError):
            pass  # the editor has gone
        finally:
            self._connection.close()

    def _did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        opened = params.text_document
        self._supersede(opened.uri)
        self._sources[opened.uri] = SourceFile(self._shown_path(opened.uri), opened.text, opened.language_id)
        self._connection.begin()

    def _did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        self._supersede(params.text_document.uri)
        source = self._sources.get(params.text_document.uri)
        if source is None:
            return
        for change in params.content_changes:
            if isinstance(change, types.TextDocumentContentChangePartial):
                start, end = (self._position(source, each) for each in (change.range.start, change.range.end))
                source.document.replace(start, end, change.text)
            else:
                source.document = Document(change.text)

    def _did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        self._supersede(params.text_document.uri)
        self._sources.pop(params.text_document.uri, None)

    async def _inline_completion(self, params: types.InlineCompletionParams) -> list[types.InlineCompletionItem]:
        uri, line = params.text_document.uri, params.position.line
        source = self._sources.get(uri)
        if source is None or line >= len(source.document.lines):
            cause = "is not open; send didOpen first" if source is None else f"has no line {line + 1}; reopen the file"
            self._lsp.window_log_message(
                types.LogMessageParams(type=types.MessageType.Warning, message=f"{uri} {cause}")
            )
            return []
        cursor = self._position(source, params.position)
        completion = await self._complete_latest(uri, source, cursor)
        if completion is None or not completion.suggestion.text:
            return []
        end = Position(cursor.line, cursor.column + completion.suggestion.replaces)
        replaced = types.Range(start=self._lsp_position(source, cursor), end=self._lsp_position(source, end))
        return [types.InlineCompletionItem(insert_text=completion.suggestion.text, range=replaced)]

    async def _complete_latest(self, uri: str, source: SourceFile, cursor: Position) -> Completion | None:
        """Runs the document's one live request. Returns None if the daemon fails."""
        task = asyncio.current_task()
        assert task is not None
        self._supersede(uri)
        self._running[uri] = task
        client = None
        try:
            client = await self._connection.client()
            completion = await complete(source, cursor, client)
        except DaemonError as error:
            if client is not None:
                self._connection.failed(client, error)
            return None
        finally:
            if self._running.get(uri) is task:
                del self._running[uri]
        self._connection.succeeded()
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

    def _show_error(self, message: str) -> None:
        self._lsp.window_show_message(types.ShowMessageParams(type=types.MessageType.Error, message=f"kogd: {message}"))

    def _encoding(self) -> str:
        encoding = self._lsp.workspace.position_encoding or types.PositionEncodingKind.Utf16
        return types.PositionEncodingKind(encoding).value

    def _position(self, source: SourceFile, position: types.Position) -> Position:
        return source.document.position(position.line, position.character, self._encoding())

    def _lsp_position(self, source: SourceFile, position: Position) -> types.Position:
        return types.Position(line=position.line, character=source.document.units(position, self._encoding()))

    def _shown_path(self, uri: str) -> str:
        """The model was trained on paths inside a repository, so it is not shown the folders above the workspace."""
        workspace = self._lsp.workspace
        path = _uri_path(uri)
        for root in map(_uri_path, filter(None, [*workspace.folders, workspace.root_uri])):
            if root in path.parents:
                return str(path.relative_to(root))
        return path.name


def _uri_path(uri: str) -> PurePosixPath:
    return PurePosixPath(unquote(urlsplit(uri).path))


async def _stdin_reader() -> "AsyncReader":
    """Reads on the event loop where that is possible. pygls's reader makes three trips to a thread per message."""
    mode = os.fstat(sys.stdin.fileno()).st_mode
    if sys.platform == "win32" or not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        return StdinAsyncReader(sys.stdin.buffer)
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin.buffer)
    return reader

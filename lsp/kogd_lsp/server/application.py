"""The language server's LSP handlers. The docs describe these messages for the authors of editor clients."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lsprotocol import types

from kogd_comm.terminal import escape_controls
from kogd_comm.wire.client import DaemonError
from kogd_comm.wire.loop import run
from kogd_lsp.completion.acceptance import AcceptanceCounter
from kogd_lsp.completion.cache import CacheHit
from kogd_lsp.completion.completer import Completer
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.completion.suggester import EditorSession
from kogd_lsp.connection import Connect, ConnectionStatus, DaemonConnection
from kogd_lsp.documents.document import Position, plain
from kogd_lsp.next_edit.background import COMPLETIONS
from kogd_lsp.next_edit.model import DaemonEditModel
from kogd_lsp.next_edit.predictor import Predictor
from kogd_lsp.preferences import Preferences
from kogd_lsp.server import code_actions, completion_items, notebooks, rewrites, stdio
from kogd_lsp.server.activity import SlowRequests
from kogd_lsp.server.completion_items import InlineItem
from kogd_lsp.server.documents import Documents
from kogd_lsp.server.next_edits import NextEdits
from kogd_lsp.server.text_changes import TextChanges
from kogd_lsp.why import link
from kogd_lsp.why.report import report

ACCEPTED_COMMAND = "kogd.accepted"
_ON_ACCEPT = {"title": "kogd: suggestion accepted", "command": ACCEPTED_COMMAND}
_WHY_COUNT = 10
_SETTINGS_LAST_S = 1.0

ReadSettings = Callable[[], tuple[Preferences, str | None]]  # with the daemon's address, unless it is the user's own


def serve_stdio(
    connect: Connect, connect_standby: Connect, read_settings: ReadSettings, endpoints_folder: Path
) -> None:
    """Serves until the editor exits.

    `connect` finds or starts the daemon, and `connect_standby` one to use while that is down. They and
    `read_settings` raise `DaemonError`. `kogd why` finds the server through the folder `endpoints_folder`.
    """
    run(_Server(connect, connect_standby, read_settings).run(endpoints_folder))


class _Server:
    def __init__(self, connect: Connect, connect_standby: Connect, read_settings: ReadSettings) -> None:
        self._lsp = lsp = stdio.StdioServer(
            lambda fault: self._session.connection.failed(DaemonError(fault, "internal")), self._did_change
        )
        self._session = EditorSession(DaemonConnection(connect, self._send_status, self._show_error, connect_standby))
        self._completer = Completer(self._session, self._follow_settings)
        self._acceptance = AcceptanceCounter(self._session.connection)
        self._predictor = Predictor(DaemonEditModel(self._session.connection))
        self._documents = Documents(lsp, self._predictor)
        self._slow_requests = SlowRequests(self._send_status)
        self._read_settings, self._settings_until_s = read_settings, 0.0
        self._address: str | None = None
        self._options: dict[str, object] = {}
        self._editor_name, self._problem = "an editor", ""
        self._shows_ghost_text = False

        # These take the place of pygls's own handlers, whose copy of the text is slow and splits lines wrongly.
        take_over = lsp.protocol.fm.add_builtin_feature
        take_over(types.TEXT_DOCUMENT_DID_OPEN, lambda params: self._open(params.text_document))
        take_over(types.TEXT_DOCUMENT_DID_CLOSE, lambda params: self._close(params.text_document.uri))
        notebooks.register(lsp, self._documents, self._open, self._did_change, self._close)
        rewrite = rewrites.register(lsp, self._documents, connect, self._slow_requests)
        self._next_edits = NextEdits(
            lsp, self._documents, self._predictor, self._follow_settings, self._session.connection.begin, self._options
        )

        @lsp.feature(types.INITIALIZE)
        def initialize(params: types.InitializeParams) -> None:
            if isinstance(params.initialization_options, dict):
                self._options.update(params.initialization_options)
            if params.client_info:
                self._editor_name = params.client_info.name
            self._session.warms_up = self._session.has_deadlines = self._options.get("replay") is not True
            # Many clients announce inline completion and never ask. One that shows kogd's status is made for it.
            self._session.speculates = self._options.get("status") is True
            if completion_items.are_wanted(params.capabilities, self._options.get("completionItems")):
                completion_items.register(lsp, self._documents, self._inline_completion, lambda: self._shows_ghost_text)
            if code_actions.are_wanted(params.capabilities, self._options.get("codeActions")):
                code_actions.CodeActions(lsp, self._documents, self._next_edits, rewrite)

        @lsp.feature(types.TEXT_DOCUMENT_INLINE_COMPLETION, types.InlineCompletionOptions())
        async def inline_completion(params: types.InlineCompletionParams) -> dict[str, list[InlineItem]]:
            self._shows_ghost_text = self._session.speculates = True
            return {"items": await self._inline_completion(params, answers=True)}

        @lsp.command(ACCEPTED_COMMAND)
        def accepted(*_arguments: Any) -> None:
            self._completer.accepted()
            self._acceptance.accepted()

        @lsp.feature(types.SHUTDOWN)
        def shutdown(_params: None) -> None:
            self._acceptance.report()

        @lsp.feature("kogd/why")
        def why(params: Any) -> dict[str, str]:
            return {"text": self._why(_WHY_COUNT, getattr(params, "full", False) is True).text}

    async def run(self, endpoints_folder: Path) -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._documents.close_workspaces)
            stack.callback(self._session.connection.close)
            with contextlib.suppress(OSError):  # suggestions matter more, and the editor can still ask why
                await stack.enter_async_context(link.answering(endpoints_folder, self._why))
            await self._lsp.serve()

    def _open(self, item: types.TextDocumentItem) -> None:
        self._follow_settings()
        self._close(item.uri)
        self._completer.opened(self._documents.open(item))
        self._look_for_problem()

    def _did_change(self, params: TextChanges) -> None:
        fault = self._follow_settings()
        if source := self._documents.get(params.text_document.uri):
            with COMPLETIONS.holding(is_edit=True) if self._shows_ghost_text else contextlib.nullcontext():
                cursor, changes = self._documents.change(source, params)
                try:
                    self._completer.edited(source, None if fault else cursor, is_overtaken=self._lsp.has_unread_edit)
                finally:  # last, so that the request does not wait for it
                    self._predictor.changed(source, changes)
            if cursor:
                self._acceptance.edited(source, cursor, "".join(change.text for change in params.content_changes))

    def _close(self, uri: str) -> None:
        if source := self._documents.close(uri):
            self._completer.closed(source)

    def _follow_settings(self) -> str | None:
        """Applies changed exclusions or a changed daemon address. Returns the error if the settings are invalid."""
        if time.monotonic() < self._settings_until_s:
            return None
        try:
            preferences, address = self._read_settings()
        except DaemonError as error:
            self._session.connection.failed(error)
            return str(error)
        self._settings_until_s = time.monotonic() + _SETTINGS_LAST_S
        if (preferences, address) != (self._documents.preferences, self._address):
            items = self._documents.items()
            for item in items:
                self._close(item.uri)
            self._documents.close_workspaces()
            if address != self._address:
                self._session.connection.close()
            self._documents.preferences, self._address = preferences, address
            for item in items:
                self._completer.opened(self._documents.open(item))
        self._look_for_problem()
        return None

    def _look_for_problem(self) -> None:
        if (problem := self._documents.problem()) != self._problem:
            self._problem = problem
            self._send_status()
            if problem:
                self._show_error(problem)

    def _status(self) -> ConnectionStatus:
        status = self._session.connection.status
        return replace(status, warning="; ".join(filter(None, [self._problem, status.warning])))

    async def _inline_completion(
        self, params: types.InlineCompletionParams, *, answers: bool = False
    ) -> list[InlineItem]:
        """If it `answers`, the editor gets a suggestion as soon as it is known, ahead of the bookkeeping."""
        uri, line = params.text_document.uri, params.position.line
        fault = self._follow_settings()
        source = self._documents.get(uri)
        if source is None or line >= len(source.document.lines):
            cause = "is not open; send didOpen first" if source is None else f"has no line {line + 1}; reopen the file"
            self._session.request_log.add_skipped(
                uri, Position(line, params.position.character), "request", f"the file {cause}"
            )
            warning = types.LogMessageParams(type=types.MessageType.Warning, message=f"{uri} {cause}")
            self._lsp.window_log_message(warning)
            return []
        cursor = self._documents.position(source, params.position)
        if fault:
            self._session.request_log.add_skipped(source.path, cursor, "request", fault)
            return []
        manual = params.context.trigger_kind == types.InlineCompletionTriggerKind.Invoked
        with self._slow_requests.timing(), COMPLETIONS.holding():
            hits = await self._completer.suggest(source, cursor, manual=manual)
            items = [self._item(source, cursor, hit) for hit in hits]
            if answers:
                self._lsp.protocol.answer({"items": items})
        if self._options.get("timings") is True and hits and (task := asyncio.current_task()):
            timings = {"id": self._lsp.protocol.msg_id, **_timings(hits[0])}
            task.add_done_callback(lambda _: self._lsp.protocol.notify("kogd/timings", timings))  # after the answer
        self._acceptance.offered(source, hits)
        return items

    def _item(self, source: SourceFile, cursor: Position, hit: CacheHit) -> InlineItem:
        end = Position(cursor.line, cursor.column + hit.suggestion.replaces)
        start_at, end_at = (self._documents.plain_position(source.document, each) for each in (cursor, end))
        return {"insertText": hit.suggestion.text, "range": {"start": start_at, "end": end_at}, "command": _ON_ACCEPT}

    def _why(self, count: int, full: bool) -> link.WhyReply:
        request_log = self._session.request_log
        heading = escape_controls(f"language server {os.getpid()}, in {' '.join(self._editor_name.split())}", keep="\n")
        text = report(request_log, self._predictor.log, self._status(), count=count, full=full)
        times_s = (log.records[-1].clock_s for log in (request_log, self._predictor.log) if log.records)
        return link.WhyReply(f"{heading}\n{text}", max(times_s, default=0.0))

    def _send_status(self) -> None:
        if self._options.get("status") is True:
            status = self._status()
            # A path may hold a lone surrogate, for which Neovim drops the whole message.
            words = {name: plain(getattr(status, name)) for name in ("state", "message", "model", "warning")}
            figures = {"progress": status.progress, "latencyMs": status.latency_ms}
            self._lsp.protocol.notify("kogd/status", words | figures | {"busy": self._slow_requests.is_any_running})

    def _show_error(self, message: str) -> None:
        if self._options.get("status") is not True:
            shown = types.ShowMessageParams(type=types.MessageType.Error, message=f"kogd: {plain(message)}")
            self._lsp.window_show_message(shown)


def _timings(hit: CacheHit) -> dict[str, float]:
    record = hit.entry.record
    if record.answers > 1 or not hit.is_at_origin:
        return {"reused": True}
    first_token_at_s = record.started_at_s + record.timings["first_token_ms"] / 1000
    return {**record.figures(with_counts=record.daemon_ended_it), "first_token_at_s": first_token_at_s}

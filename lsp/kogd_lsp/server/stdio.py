"""LSP's messages on stdin and stdout, handled by pygls except where a keystroke would wait for it."""

import asyncio
import contextlib
import contextvars
import gc
import json
import logging
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import EnumType
from importlib.metadata import version
from typing import Any
from weakref import WeakSet

import msgspec
from lsprotocol import types
from pygls.exceptions import (
    FeatureRequestError,
    JsonRpcException,
    JsonRpcInvalidParams,
    JsonRpcInvalidRequest,
    JsonRpcServerNotInitialized,
)
from pygls.io_ import StdoutWriter
from pygls.lsp.server import LanguageServer
from pygls.protocol import JsonRPCNotification, JsonRPCRequestMessage, LanguageServerProtocol, default_converter

from kogd_lsp.server import text_changes
from kogd_lsp.server.message_reader import MessageReader
from kogd_lsp.server.next_edits import INLINE_EDIT
from kogd_lsp.server.text_changes import TextChanges

_ANSWER = b"Content-Length: %d\r\nContent-Type: application/vscode-jsonrpc; charset=utf-8\r\n\r\n%b"
_EDIT_METHOD = b'/didChange"'  # some editors escape the slash, and a document's own text has its quotes escaped


class StdioServer(LanguageServer):
    protocol: "_QuickProtocol"

    def __init__(self, on_fault: Callable[[str], None], on_edit: Callable[[TextChanges], None]) -> None:
        super().__init__("kogd", version("kogd"), protocol_cls=_QuickProtocol, converter_factory=_converter)
        self._on_fault, self._on_edit = on_fault, on_edit
        self._input = MessageReader(self._handle)
        self.protocol.fm.add_builtin_feature(
            types.TEXT_DOCUMENT_DID_CHANGE, lambda params: on_edit(text_changes.from_params(params))
        )

    @property
    def has_unread_edit(self) -> bool:
        """Whether one has arrived behind the message that is being handled."""
        return _EDIT_METHOD in self._input.unread

    async def serve(self) -> None:
        """Returns when the editor has gone."""
        # Editors keep stderr on disk. pygls would quote messages there, and note each cancellation that comes late.
        logging.getLogger("pygls").setLevel(logging.CRITICAL)
        gc.freeze()  # a full collection would otherwise walk lsprotocol's many classes in the middle of a request
        self.protocol.set_writer(_EditorPipe(on_closed=self._input.stop))
        await self._input.read(sys.stdin.fileno())

    def report_server_error(self, error: Exception, source: object) -> None:
        """pygls would open a pop-up each time, with a message that may quote the user's text."""
        if source is not FeatureRequestError:  # that one already got an error response
            self._on_fault("the language server could not handle a message; restart it, and report it if that recurs")

    def _handle(self, body: bytes) -> None:
        try:
            if self.protocol.is_serving and (changes := text_changes.decode(body)) is not None:
                self._on_edit(changes)
            else:
                self.protocol.handle_message(json.loads(body, object_hook=self.protocol.structure_message))
        except Exception as error:
            self._report_server_error(error, JsonRpcException)


class _EditorPipe(StdoutWriter):
    """Calls `on_closed` once nobody reads it, instead of raising in whichever callback happened to write."""

    def __init__(self, on_closed: Callable[[], None]) -> None:
        super().__init__(sys.stdout.buffer)
        self._on_closed = on_closed

    def write(self, data: bytes) -> None:
        try:
            super().write(data)
        except ConnectionError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail too
            self._on_closed()


def _converter() -> Any:
    """LSP lets a client name values that its enumerations gain later. lsprotocol would refuse the whole message."""
    converter = default_converter()  # type: ignore[no-untyped-call]
    for kind in vars(types).values():
        if isinstance(kind, EnumType):
            converter.register_structure_hook(kind, _member_or_value)
    return converter


def _member_or_value(value: object, kind: Any) -> object:
    try:
        return kind(value)
    except ValueError:
        return value


@dataclass(frozen=True)
class _RejectedRequest:
    id: int | str
    error: JsonRpcException


class _QuickProtocol(LanguageServerProtocol):
    """Replaces pygls's dispatch, whose run-time protocol checks take longer than a cache hit. That dispatch also leaves
    some requests unanswered, for which an editor would wait forever."""

    def __init__(self, server: LanguageServer, converter: Any) -> None:
        super().__init__(server, converter)
        self._answered = WeakSet[object]()  # the tasks that have called `answer`

    @property
    def is_serving(self) -> bool:
        return self._workspace is not None and not self._shutdown

    def answer(self, result: object) -> None:
        """Answers the current task's request now, with plain data. What the task then returns is not sent."""
        assert self.writer is not None
        try:
            body = msgspec.json.encode({"jsonrpc": self.VERSION, "id": self.msg_id, "result": result})
        except UnicodeEncodeError:  # half of a surrogate pair, which pygls escapes when the task returns
            return
        self.writer.write(_ANSWER % (len(body), body))
        self._answered.add(asyncio.current_task())
        if sys.platform == "linux":  # it wakes a pipe's reader on the writer's core, where that waits its turn
            os.sched_yield()

    def structure_message(self, data: dict[str, Any]) -> Any:
        if "jsonrpc" not in data:
            return data
        if "method" in data:
            data.setdefault("params", None)
            _as_copilot_expects(data)
        if data.get("method") == types.WORKSPACE_EXECUTE_COMMAND and "id" not in data:  # as copilot.el sends it
            return JsonRPCNotification(
                data["method"], data["jsonrpc"], super().structure_message(data | {"id": 0}).params
            )
        if "method" not in data or "id" not in data:
            return super().structure_message(data)
        if self._shutdown:
            return _RejectedRequest(data["id"], JsonRpcInvalidRequest("the server has shut down; start another"))
        if self._is_early(data["method"]):
            return _RejectedRequest(
                data["id"], JsonRpcServerNotInitialized("the server is not set up; send initialize first")
            )
        if data["method"] == INLINE_EDIT:  # pygls would define a class for each object in parameters it does not know
            return JsonRPCRequestMessage(data["id"], data["method"], data["jsonrpc"], data["params"])
        try:
            return super().structure_message(data)
        except JsonRpcException:
            return _RejectedRequest(
                data["id"], JsonRpcInvalidParams("the parameters are malformed; send them as in LSP 3.18")
            )

    def handle_message(self, message: Any) -> None:
        if isinstance(message, _RejectedRequest):
            self._send_response(message.id, error=message.error.to_response_error())
        elif self._shutdown or not hasattr(message, "method"):
            super().handle_message(message)
        elif hasattr(message, "id"):
            contextvars.copy_context().run(self._handle_request, message.id, message.method, message.params)
        elif not self._is_early(message.method):
            self._handle_notification(message.method, message.params)

    def _send_handler_result(self, future: Any, *, msg_id: int | str) -> None:
        if future in self._answered:
            self._request_futures.pop(msg_id, None)
            self._check_handler_result(future)
        else:
            super()._send_handler_result(future, msg_id=msg_id)

    def _is_early(self, method: str) -> bool:
        return self._workspace is None and method not in (types.INITIALIZE, types.EXIT)


def _as_copilot_expects(data: dict[str, Any]) -> None:
    """Plugins written for Copilot's server count in UTF-16, whatever their editor offers. They name themselves."""
    if data["method"] == types.INITIALIZE:
        with contextlib.suppress(KeyError, TypeError):
            if "editorPluginInfo" in data["params"]["initializationOptions"]:
                del data["params"]["capabilities"]["general"]["positionEncodings"]

"""pygls's message loop on stdin and stdout."""

import asyncio
import contextlib
import contextvars
import gc
import logging
import os
import stat
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from enum import EnumType
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from lsprotocol import types
from pygls.exceptions import (
    FeatureRequestError,
    JsonRpcException,
    JsonRpcInvalidParams,
    JsonRpcInvalidRequest,
    JsonRpcServerNotInitialized,
)
from pygls.io_ import StdinAsyncReader, StdoutWriter, run_async
from pygls.lsp.server import LanguageServer
from pygls.protocol import JsonRPCNotification, JsonRPCRequestMessage, LanguageServerProtocol, default_converter

from kogd_lsp.server.next_edits import INLINE_EDIT

if TYPE_CHECKING:
    from pygls.io_ import AsyncReader


class StdioServer(LanguageServer):
    def __init__(self, on_fault: Callable[[str], None]) -> None:
        super().__init__("kogd", version("kogd"), protocol_cls=_QuickProtocol, converter_factory=_converter)
        self._on_fault = on_fault

    def report_server_error(self, error: Exception, source: object) -> None:
        """pygls would open a pop-up each time, with a message that may quote the user's text."""
        if source is not FeatureRequestError:  # that one already got an error response
            self._on_fault("the language server could not handle a message; restart it, and report it if that recurs")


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

    def _is_early(self, method: str) -> bool:
        return self._workspace is None and method not in (types.INITIALIZE, types.EXIT)


def _as_copilot_expects(data: dict[str, Any]) -> None:
    """Plugins written for Copilot's server count in UTF-16, whatever their editor offers. They name themselves."""
    if data["method"] == types.INITIALIZE:
        with contextlib.suppress(KeyError, TypeError):
            if "editorPluginInfo" in data["params"]["initializationOptions"]:
                del data["params"]["capabilities"]["general"]["positionEncodings"]


async def serve(lsp: LanguageServer) -> None:
    """Returns when the editor has gone."""
    # Editors keep stderr on disk. pygls would quote messages there, and note each cancellation that comes late.
    logging.getLogger("pygls").setLevel(logging.CRITICAL)
    gc.freeze()  # a full collection would otherwise walk lsprotocol's many classes in the middle of a request
    lsp.protocol.set_writer(StdoutWriter(sys.stdout.buffer))
    try:
        reader = _InOrder(await _stdin_reader())
        await run_async(threading.Event(), reader, lsp.protocol, error_handler=lsp.report_server_error)
    except (BrokenPipeError, asyncio.IncompleteReadError):
        pass


class _InOrder:
    """Lets a request's task begin before the next message is handled. Otherwise an edit that arrived with the
    request would overtake it, and its position would be read in the wrong text."""

    def __init__(self, reader: "AsyncReader") -> None:
        self._reader = reader
        self._may_follow_request = False

    async def readline(self) -> bytes:
        if self._may_follow_request:
            self._may_follow_request = False
            await asyncio.sleep(0)
        return await self._reader.readline()

    async def readexactly(self, n: int) -> bytes:
        body = await self._reader.readexactly(n)
        self._may_follow_request = b'"id"' in body
        return body


async def _stdin_reader() -> "AsyncReader":
    """Reads on the event loop where that is possible. pygls's reader makes three trips to a thread per message."""
    mode = os.fstat(sys.stdin.fileno()).st_mode
    if sys.platform == "win32" or not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        return StdinAsyncReader(sys.stdin.buffer)
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin.buffer)
    return reader

"""The `EditModel` that a daemon serves."""

import asyncio
import contextlib
import time

from kogd_comm.wire.client import DaemonClient, DaemonError
from kogd_comm.wire.messages import Chunk, PredictEdit, Welcome
from kogd_lsp.connection import DaemonConnection
from kogd_lsp.next_edit.model.request import BURST_PAUSE_S, RequestBuilder
from kogd_lsp.next_edit.query import EditQuery, NoAnswerError, Rewrite

LOADING = "the edit model is still loading"
CUT_OFF = "the model's answer was cut off"
MALFORMED = "the model's answer was not in its format"

HANDSHAKE_WAIT_S = 1.0  # enough for a model that is loaded; one that is not goes on loading
_RETRY_S = 60.0  # after the model has failed to load


class DaemonEditModel:
    """The model is loaded by the first query, so an editor that never asks costs no memory."""

    def __init__(self, connection: DaemonConnection) -> None:
        self._connection, self._builder = connection, RequestBuilder()
        self._completion_welcome: Welcome | None = None  # another one means another daemon, or new settings
        self._handshake: asyncio.Task[Welcome | DaemonError] | None = None
        self._retry_at_s = 0.0

    @property
    def is_ready(self) -> bool:
        link = self._connection.now()
        if link is None or not link[1].predicts_edits:
            return False
        return link[1] is not self._completion_welcome or time.monotonic() >= self._retry_at_s

    async def rewrite(self, query: EditQuery) -> Rewrite:
        """If the frozen history of a burst gives no edit, it asks again with the true one once the typing pauses."""
        while True:
            client, welcome = await self._link()
            if welcome.edit_layout is None:
                raise NoAnswerError("the daemon did not say what its edit model takes")
            asked_at_s = time.monotonic()
            request = self._builder.build(query, welcome.edit_layout, welcome.context_bytes, asked_at_s)
            text = await _predict(client, request.message)
            if text != request.message.window or not request.is_history_stale:
                return Rewrite(query.first_line + request.window.start, query.first_line + request.window.stop, text)
            await asyncio.sleep(asked_at_s + BURST_PAUSE_S - time.monotonic())
            self._builder.end_burst()

    async def _link(self) -> tuple[DaemonClient, Welcome]:
        if (link := self._connection.now()) is None:
            raise NoAnswerError("the daemon is not connected")
        client, completion_welcome = link
        if welcome := client.welcome("edit"):
            return client, welcome
        if self._handshake is None or self._handshake.done() or completion_welcome is not self._completion_welcome:
            self._completion_welcome, self._retry_at_s = completion_welcome, 0.0
            self._handshake = asyncio.create_task(self._greet(client))
        await asyncio.wait([handshake := self._handshake], timeout=HANDSHAKE_WAIT_S)
        if not handshake.done():
            raise NoAnswerError(LOADING)
        if isinstance(result := handshake.result(), DaemonError):
            raise NoAnswerError(str(result))
        return client, result

    async def _greet(self, client: DaemonClient) -> Welcome | DaemonError:
        try:
            return await client.hello(purpose="edit")
        except DaemonError as error:
            if client.is_welcomed:  # otherwise the daemon is gone, which the connection reports
                self._retry_at_s = time.monotonic() + _RETRY_S
                self._connection.tell(DaemonError(f"the edit model cannot be used: {error}", "edit_model"))
            return error


async def _predict(client: DaemonClient, message: PredictEdit) -> str:
    """The window, rewritten or not. Cancelling the caller cancels the daemon's work."""
    text = message.window
    try:
        async with contextlib.aclosing(client.complete(message)) as replies:
            async for reply in replies:
                if isinstance(reply, Chunk):
                    text = reply.text
                elif reply.reason != "stop":
                    raise NoAnswerError(MALFORMED if reply.reason == "malformed" else CUT_OFF)
    except DaemonError as error:
        raise NoAnswerError(str(error)) from None
    return text

"""The asyncio client of a daemon."""

import asyncio
import contextlib
import itertools
import weakref
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass

import msgspec
import zmq
from zmq.utils.monitor import parse_monitor_message

from kogd_comm.wire.channel import Channel
from kogd_comm.wire.codec import WireError, decode_reply, encode
from kogd_comm.wire.messages import (
    Cancel,
    Chat,
    Chunk,
    Complete,
    Failed,
    Finished,
    Hello,
    Progress,
    Promote,
    Purpose,
    Reply,
    Report,
    Request,
    Status,
    Stop,
    Unloaded,
    Welcome,
)


class DaemonError(Exception):
    """One line that names the cause and the cure. `code` is that of the daemon's `Failed`, if it sent one."""

    def __init__(self, reason: str, code: str = "") -> None:
        super().__init__(reason)
        self.code = code


class DaemonLostError(DaemonError):
    """The daemon went away or fell silent."""


class NoDaemonError(DaemonLostError):
    """Nothing listens at the address."""


_Inbox = asyncio.Queue[Reply | DaemonError]


@dataclass(frozen=True)
class _Connection:
    messages: Channel
    events: Channel
    stop_events: Callable[[], object]

    def close(self) -> None:
        # First, because an event with no reader blocks ZeroMQ's I/O thread for ever, and every later client with it.
        self.stop_events()
        self.messages.close()
        self.events.close()


class DaemonClient:
    """Connects on first use, and again on the first use after a loss. A request is never sent twice.

    A daemon whose process gives no sign of life for `silence_timeout_s` counts as lost; a busy one does not.
    """

    def __init__(self, address: str, *, silence_timeout_s: float = 10.0) -> None:
        self.address = address
        self._silence_timeout_ms = round(silence_timeout_s * 1000)
        self._request_ids = itertools.count(1)
        self._inboxes: dict[int, _Inbox] = {}
        self._connection: _Connection | None = None
        self._welcomes: dict[Purpose, Welcome] = {}

    @property
    def is_welcomed(self) -> bool:
        """False until `hello` succeeds, and again once the daemon is lost or unloads its model."""
        return "complete" in self._welcomes

    async def hello(
        self, on_progress: Callable[[Progress], None] | None = None, purpose: Purpose = "complete"
    ) -> Welcome:
        """Waits while the model loads. The answer is cached until the daemon is lost or unloads its model."""
        if purpose in self._welcomes:
            return self._welcomes[purpose]
        with self._exchange(Hello(purpose=purpose)) as (_, inbox):
            while isinstance(reply := await inbox.get(), Progress):
                if on_progress is not None:
                    on_progress(reply)
        if not isinstance(reply, Welcome):
            raise _as_error(reply)
        return reply

    async def complete(
        self,
        request: Complete | Chat,
        has_enough: Callable[[], bool] = lambda: False,
        on_sent: Callable[[int], object] | None = None,
    ) -> AsyncGenerator[Chunk | Finished, None]:
        """Yields chunks, then one `Finished`.

        Leaving early cancels the request. So does `has_enough`, asked after each chunk, and `Finished` still follows.
        `on_sent` gets the request's id, for `promote`.
        """
        with self._exchange(request) as (request_id, inbox):
            if on_sent is not None:
                on_sent(request_id)
            is_cancelled = False
            while isinstance(reply := await inbox.get(), Chunk):
                if not is_cancelled:
                    yield reply
                    if is_cancelled := has_enough():
                        self._tell(Cancel(id=request_id))
        if not isinstance(reply, Finished):
            raise _as_error(reply)
        yield reply

    def promote(self, request_id: int) -> None:
        """Someone now waits for this speculative request."""
        if request_id in self._inboxes:
            self._tell(Promote(id=request_id))

    async def status(self) -> Report:
        return await self._report(Status())

    async def stop(self) -> Report:
        """Returns the daemon's last report, once it has ended its worker and is about to exit."""
        return await self._report(Stop())

    def close(self) -> None:
        """The daemon drops this client's requests when it finds the client gone."""
        self._disconnect(DaemonLostError("the connection to the daemon was closed; ask again"))

    async def _report(self, request: Status | Stop) -> Report:
        with self._exchange(request) as (_, inbox):
            reply = await inbox.get()
        if not isinstance(reply, Report):
            raise _as_error(reply)
        return reply

    @contextlib.contextmanager
    def _exchange(self, request: Request) -> Iterator[tuple[int, _Inbox]]:
        request_id = next(self._request_ids)
        try:
            frame = encode(msgspec.structs.replace(request, id=request_id))
            (self._connection or self._connect()).messages.send(frame)
        except WireError as error:
            raise DaemonError(str(error)) from None
        except zmq.ZMQError as error:
            raise DaemonError(f"cannot send to {self.address} ({error.strerror}); check `kogd status`") from None
        inbox = self._inboxes[request_id] = _Inbox()
        try:
            yield request_id, inbox
        finally:
            if self._inboxes.pop(request_id, None) is not None:  # still there, so its last reply has not come
                self._tell(Cancel(id=request_id))

    def _tell(self, message: Cancel | Promote) -> None:
        if self._connection is not None:
            with contextlib.suppress(zmq.ZMQError):
                self._connection.messages.send(encode(message))

    def _connect(self) -> _Connection:
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        socket.linger = 0
        socket.rcvhwm = 0  # `max_tokens` bounds the replies, and a busy client must not lose any
        socket.handshake_ivl = socket.heartbeat_timeout = self._silence_timeout_ms
        socket.heartbeat_ivl = self._silence_timeout_ms // 4
        monitor = socket.get_monitor_socket(zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED)
        monitor.linger = 0
        connection = _Connection(
            messages=Channel(socket, self._on_reply),
            events=Channel(monitor, self._on_connection_event),
            stop_events=weakref.finalize(self, socket.disable_monitor),  # also for a client that is never closed
        )
        try:
            socket.connect(self.address)
        except zmq.ZMQError:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _disconnect(self, error: DaemonError) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = None
        self._welcomes.clear()
        for inbox in self._inboxes.values():
            inbox.put_nowait(error)
        self._inboxes.clear()

    def _on_reply(self, frames: list[bytes]) -> None:
        try:
            reply = decode_reply(frames[0])
        except WireError as error:
            self._disconnect(DaemonError(str(error)))
            return
        if isinstance(reply, Welcome):
            self._welcomes[reply.purpose] = reply
        elif isinstance(reply, Unloaded):
            self._welcomes.pop(reply.purpose, None)
        if (inbox := self._inboxes.get(reply.id)) is not None:
            inbox.put_nowait(reply)
            if not isinstance(reply, Chunk | Progress):
                del self._inboxes[reply.id]
        elif isinstance(reply, Failed) and reply.id == 0:  # the daemon could not tell which request it refused
            self._disconnect(DaemonError(reply.error))

    def _on_connection_event(self, frames: list[bytes]) -> None:
        if self._connection is not None:
            self._connection.messages.drain()  # the daemon's last words explain more than its silence
        if parse_monitor_message(frames)["event"] == zmq.EVENT_CLOSED:
            self._disconnect(NoDaemonError(f"no daemon is running at {self.address}; start one with `kogd serve`"))
        else:
            self._disconnect(DaemonLostError(f"the daemon at {self.address} stopped answering; check `kogd status`"))


def _as_error(reply: Reply | DaemonError) -> DaemonError:
    if isinstance(reply, DaemonError):
        return reply
    if isinstance(reply, Failed):
        return DaemonError(reply.error, reply.code)
    return DaemonError(f"the daemon sent an unexpected {type(reply).__name__}; run the same kogd on both sides")

"""A bound ZeroMQ ROUTER socket, and the connections behind it.

A ROUTER's routing ids prove nothing, since a client may choose its own, and it never says when a client leaves. So each
handshake gets a serial number, which ZeroMQ attaches to that connection's messages, and the socket's monitor tells
which file descriptors have closed.
"""

import asyncio
import contextlib
import itertools
import logging
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import Protocol

import zmq
from zmq.utils.monitor import parse_monitor_message

from kogd.config.paths import IPC_SCHEME
from kogd.errors import KogdError
from kogd.frontends.zmq import descriptors
from kogd.frontends.zmq.backlog import Backlog
from kogd_comm.wire.channel import Channel
from kogd_comm.wire.codec import MAX_MESSAGE_BYTES
from kogd_comm.wire.curve import KEYS_UNREADABLE_STATUS

MAX_CONNECTIONS = 512
MAX_UNIDENTIFIED_CONNECTIONS = 128  # TCP connections that have not yet sent a message
MAX_BACKLOG_BYTES = 4 * MAX_MESSAGE_BYTES  # that one TCP connection has sent, and the daemon has not yet read
MAX_PRIVATE_BACKLOG_BYTES = 20 * MAX_MESSAGE_BYTES  # the same, for all of the private socket's connections together
_BUSY_WATCH_INTERVAL_S = 0.005
_HANDSHAKE_MS = 10_000
_LAST_REPLIES_MS = 500
_UNREAD_REPLIES = 20_000  # for each client; past this it counts as gone
_SILENCE_MS = 15_000
_AUTHENTICATOR = "inproc://zeromq.zap.01"  # ZeroMQ asks here, once for each handshake (RFC 27)

_log = logging.getLogger("kogd")


@dataclass(eq=False)
class ClientConnection:
    serial: int
    key: str  # the client's public key, which the handshake proved; empty on the private socket
    route: bytes
    descriptor: int | None  # ZeroMQ does not tell it for an ipc socket on every system


@dataclass(eq=False)
class _Descriptor:
    least_serial: int  # lower ones belong to connections that had this descriptor before
    backlog: Backlog
    connection: ClientConnection | None = None
    is_closing: bool = False


class ConnectionHandler(Protocol):
    def admits(self, key: str) -> bool:
        """Raises `KogdError` if it cannot tell."""

    def on_message(self, connection: ClientConnection, frames: list[zmq.Frame]) -> None: ...

    def on_end(self, connection: ClientConnection) -> None: ...


class RouterSocket:
    """With `secret_key`, `address` is a TCP one, and every client must prove a key that `handler` admits."""

    def __init__(self, address: str, handler: ConnectionHandler, secret_key: str | None = None) -> None:
        self._handler = handler
        self._serials = itertools.count()
        self._descriptors: dict[int, _Descriptor] = {}
        self._connections: OrderedDict[int, ClientConnection] = OrderedDict()  # by serial; the last heard comes last
        self._is_remote = secret_key is not None
        self._local_address = int(address.rpartition(":")[2]) if self._is_remote else address.removeprefix(IPC_SCHEME)
        self._watched_at_s = 0.0
        self._is_discarding = False  # what a flood on the private socket left behind
        self._has_discarded = False  # any message, since `watch_backlogs` was last called
        self._postponed_handshake: list[zmq.Frame] | None = None
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._context.linger = 0
        authenticator = self._context.socket(zmq.REP)
        authenticator.bind(_AUTHENTICATOR)
        router = self._router = _router(self._context, secret_key, is_ipv6="[" in address)
        # Set up by hand, so that its queue has no limit: a full one would block ZeroMQ's thread.
        router.monitor("inproc://events", zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        monitor = self._context.socket(zmq.PAIR)
        monitor.rcvhwm = 0
        monitor.connect("inproc://events")
        self._handshakes = Channel(authenticator, self._on_handshake)
        self._events = Channel(monitor, self._on_event)
        self._messages = Channel(router, self._on_message)
        try:
            router.bind(address)
        except zmq.ZMQError:
            self.close()
            raise

    def send(self, connection: ClientConnection, frame: bytes) -> bool:
        if self._is_remote:
            self._events.drain()  # if this connection has ended, another client may have claimed its route
        if self._connections.get(connection.serial) is not connection:
            return False
        try:
            self._messages.send(connection.route, frame)
        except zmq.ZMQError:
            self.dismiss(connection)
            return False
        return True

    def dismiss(self, connection: ClientConnection) -> None:
        """Stops exchanging messages, and disconnects once what was already sent has had a moment to arrive."""
        self._forget(connection)
        number = connection.descriptor
        if number is not None and (held := self._descriptors.get(number)) and held.connection is connection:
            self._disconnect_after(_LAST_REPLIES_MS / 1000, number)

    def watch_backlogs(self) -> None:
        """Disconnects a client that floods, or sends an endless message, which ZeroMQ would buffer. Call this often."""
        if not self._has_discarded:
            self._is_discarding = False
            if (handshake := self._postponed_handshake) is not None:
                self._postponed_handshake = None
                self._on_handshake(handshake)
        self._has_discarded = False
        self._disconnect_floods()

    def close(self) -> None:
        self._router.disable_monitor()
        for channel in (self._messages, self._events, self._handshakes):
            channel.close()
        self._descriptors.clear()
        self._connections.clear()
        self._context.term()

    def _on_handshake(self, frames: list[zmq.Frame]) -> None:
        if self._is_discarding:  # else a client that reconnects by itself would pile one backlog upon another
            self._postponed_handshake = frames  # the authenticator reads no other until this one is answered
            return
        version, request_id, _domain, _address, _identity, _mechanism, *credentials = (each.bytes for each in frames)
        self._events.drain()  # so that this connection's descriptor is known before it has a serial
        key = credentials[0].hex() if credentials else ""
        try:
            status = 200 if not self._is_remote or self._handler.admits(key) else 400
        except KogdError:
            status = KEYS_UNREADABLE_STATUS
        self._handshakes.send(version, request_id, b"%d" % status, b"", f"{next(self._serials)} {key}".encode(), b"")

    def _on_event(self, frames: list[zmq.Frame]) -> None:
        event = parse_monitor_message([frame.bytes for frame in frames])
        number = int(event["value"])
        if (ended := self._descriptors.pop(number, None)) and ended.connection:
            self._forget(ended.connection)
        if event["event"] == zmq.EVENT_ACCEPTED:
            backlog = Backlog(number, self._local_address, is_encrypted=self._is_remote)
            self._descriptors[number] = _Descriptor(next(self._serials), backlog)
            unidentified = [
                each for each, held in self._descriptors.items() if not (held.connection or held.is_closing)
            ]
            if self._is_remote and len(unidentified) > MAX_UNIDENTIFIED_CONNECTIONS:
                self._disconnect_after(0, unidentified[0])  # the oldest, so that idle ones cannot lock the users out

    def _on_message(self, frames: list[zmq.Frame]) -> None:
        route, *body = frames
        serial, _, key = str(body[0].get("User-Id")).partition(" ")
        connection = self._connections.get(int(serial)) or self._register(int(serial), key, route.bytes, body[0])
        if connection is None:
            self._has_discarded = True
        else:
            self._connections.move_to_end(connection.serial)
            if connection.descriptor is not None:
                self._descriptors[connection.descriptor].backlog.note_read(body)
            self._handler.on_message(connection, body)
        # A Unix socket carries hundreds of megabytes in the time that a run of slow messages keeps the loop busy.
        is_watch_due = not self._is_remote and time.monotonic() > self._watched_at_s + _BUSY_WATCH_INTERVAL_S
        if is_watch_due and self._messages.has_backlog():
            self._disconnect_floods()

    def _disconnect_floods(self) -> None:
        self._watched_at_s = time.monotonic()
        self._events.drain()
        sizes = {
            number: held.backlog.estimate_bytes(are_messages_waiting=self._messages.has_backlog())
            for number, held in self._descriptors.items()
            if not held.is_closing
        }
        if self._is_remote:
            for number in [number for number, size in sizes.items() if size > MAX_BACKLOG_BYTES]:
                self._disconnect_after(0, number)
            return
        while sum(sizes.values()) > MAX_PRIVATE_BACKLOG_BYTES:
            del sizes[number := max(sizes, key=sizes.__getitem__)]
            _log.warning("disconnecting a client that sends faster than the daemon can read")
            held = self._descriptors[number]
            held.is_closing = self._is_discarding = self._has_discarded = True
            descriptors.hang_up(number, self._local_address)
            if held.connection is not None:
                self._forget(held.connection)

    def _register(self, serial: int, key: str, route: bytes, frame: zmq.Frame) -> ClientConnection | None:
        """None if the connection has ended already, which makes its messages stale."""
        self._events.drain()
        connection = ClientConnection(serial, key, route, descriptor=None)
        with contextlib.suppress(zmq.ZMQError):
            connection.descriptor = int(frame.get(zmq.SRCFD))
        if connection.descriptor is not None:
            held = self._descriptors.get(connection.descriptor)
            if held is None or held.is_closing or serial < held.least_serial:
                return None
            held.connection = connection
        elif len(self._connections) >= MAX_CONNECTIONS:  # ends go unseen, and the longest silent has most likely gone
            self._forget(next(iter(self._connections.values())))
        self._connections[serial] = connection
        return connection

    def _forget(self, connection: ClientConnection) -> None:
        if self._connections.pop(connection.serial, None) is not None:
            self._handler.on_end(connection)

    def _disconnect_after(self, delay_s: float, number: int) -> None:
        held = self._descriptors[number]
        held.is_closing = True
        asyncio.get_running_loop().call_later(delay_s, self._disconnect, number, held)

    def _disconnect(self, number: int, held: _Descriptor) -> None:
        self._events.drain()  # its descriptor may have passed to another client
        if self._descriptors.get(number) is held:
            descriptors.hang_up(number, self._local_address)


def _router(context: zmq.Context[zmq.Socket[bytes]], secret_key: str | None, *, is_ipv6: bool) -> zmq.Socket[bytes]:
    router = context.socket(zmq.ROUTER)
    router.router_mandatory = 1
    router.linger = _LAST_REPLIES_MS
    router.sndhwm = _UNREAD_REPLIES
    # Never push back: libzmq 4.3.5 aborts the process if a client dies while its heartbeat is held up.
    router.rcvhwm = 0
    router.zap_domain = b"kogd"
    router.zap_enforce_domain = 1  # else CURVE admits anyone while there is no authenticator
    # ZeroMQ cuts the connection at its own limit without a word, so that limit is above the one that we explain.
    if secret_key is None:
        router.maxmsgsize = 16 * MAX_MESSAGE_BYTES
        return router
    router.maxmsgsize = MAX_MESSAGE_BYTES + 2**16  # barely, since it is also the limit before authentication
    router.curve_server = 1
    router.curve_secretkey = bytes.fromhex(secret_key)
    router.handshake_ivl = _HANDSHAKE_MS
    router.ipv6 = is_ipv6
    # Our own heartbeats, because the time limit that a client's carry lapses with its next message.
    router.heartbeat_ivl = _SILENCE_MS // 3
    router.heartbeat_timeout = _SILENCE_MS
    return router

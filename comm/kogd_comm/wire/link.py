"""One connection from a client to a daemon, and the reason why it ended."""

import asyncio
import weakref
from collections.abc import Callable

import zmq
from zmq.utils.monitor import parse_monitor_message

from kogd_comm.wire.channel import Channel
from kogd_comm.wire.curve import KEYS_UNREADABLE_STATUS, ClientKeys
from kogd_comm.wire.errors import DaemonError, DaemonLostError, NoDaemonError

TCP_SCHEME = "tcp://"
_CONNECT_TIMEOUT_S = 4.0  # long enough for TCP to repeat a lost first packet twice
_NEVER_MS = 2**30
_EVENTS = (
    zmq.EVENT_CONNECTED
    | zmq.EVENT_CLOSED
    | zmq.EVENT_CONNECT_RETRIED
    | zmq.EVENT_HANDSHAKE_SUCCEEDED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_DISCONNECTED
)


class Link:
    """Calls `on_end` when it fails, after `on_frame` for everything that did arrive. It never connects twice."""

    def __init__(
        self,
        address: str,
        keys: ClientKeys | None,
        silence_timeout_s: float,
        on_frame: Callable[[bytes], None],
        on_end: Callable[[DaemonError], None],
    ) -> None:
        self._address, self._on_end = address, on_end
        self._is_remote = address.startswith(TCP_SCHEME)
        if self._is_remote and keys is None:
            raise DaemonError(
                f"the daemon at {address} needs a key; ask its owner for an invitation, and run `kogd keys join`",
                "denied",
            )
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        socket.linger = 0
        socket.rcvhwm = 0  # `max_tokens` bounds the replies, and a busy client must not lose any
        socket.reconnect_ivl = _NEVER_MS  # a second connection would replay what the first had not yet sent
        silence_ms = round(silence_timeout_s * 1000)
        socket.handshake_ivl = socket.heartbeat_timeout = silence_ms
        socket.heartbeat_ivl = silence_ms // 4
        if self._is_remote and keys is not None:
            keys.secure(socket)
            socket.ipv6 = "[" in address
            socket.tcp_maxrt = silence_ms  # else the system would still deliver a request that we have given up
        monitor = socket.get_monitor_socket(_EVENTS)
        monitor.linger = 0
        self._messages = Channel(socket, lambda frames: on_frame(frames[0].bytes))
        self._events = Channel(monitor, self._on_event)
        self._stop_events = weakref.finalize(self, socket.disable_monitor)  # also for a link that is never closed
        self._is_connected = self._is_admitted = self._is_closed = False
        self._deadline: asyncio.TimerHandle | None = None
        self._handshake_timeout_s = 0.9 * silence_timeout_s  # before ZeroMQ's, which looks like a wrong key
        if self._is_remote:
            self._set_deadline(min(_CONNECT_TIMEOUT_S, silence_timeout_s))
        try:
            socket.connect(address)
        except zmq.ZMQError:
            self.close()
            raise

    def send(self, frame: bytes) -> None:
        try:
            self._messages.send(frame)
        except zmq.Again:  # the connection has ended before we heard of it, or the daemon has long read nothing
            asyncio.get_running_loop().call_soon(self._on_unsent)

    def close(self) -> None:
        self._is_closed = True
        self._set_deadline(None)
        # First, because an event with no reader blocks ZeroMQ's I/O thread for ever, and every later client with it.
        self._stop_events()
        self._messages.close()
        self._events.close()

    def _set_deadline(self, seconds: float | None) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        self._deadline = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self._on_deadline)

    def _on_deadline(self) -> None:
        deadline = self._deadline
        self._events.drain()  # it may be this process that was slow
        if self._deadline is deadline:
            self._end(self._silence_error() if self._is_connected else self._unreachable_error("no answer"))

    def _on_unsent(self) -> None:
        self._events.drain()  # the pending events distinguish a refused key from a lost daemon
        self._end(self._silence_error())

    def _on_event(self, frames: list[zmq.Frame]) -> None:
        event = parse_monitor_message([frame.bytes for frame in frames])
        match event["event"]:
            case zmq.EVENT_CONNECTED:
                self._is_connected = True
                self._set_deadline(self._handshake_timeout_s if self._is_remote else None)
            case zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._is_admitted = True
                self._set_deadline(None)
            case zmq.EVENT_CLOSED:
                self._end(self._unreachable_error("nothing accepts connections there"))
            case zmq.EVENT_CONNECT_RETRIED:  # with no socket to close first, so it never had an address to try
                self._end(self._unreachable_error("its host's name is not known"))
            case zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                self._end(self._refusal_error(event["value"]))
            case zmq.EVENT_DISCONNECTED:
                self._end(
                    self._impostor_error() if self._is_remote and not self._is_admitted else self._silence_error()
                )

    def _end(self, error: DaemonError) -> None:
        self._messages.drain()  # deliver the daemon's last message first, since it may give the reason
        if not self._is_closed:
            self._on_end(error)

    def _unreachable_error(self, cause: str) -> DaemonError:
        if not self._is_remote:
            return NoDaemonError(f"no daemon is running at {self._address}; start one with `kogd serve`")
        return NoDaemonError(
            f"cannot reach {self._address} ({cause}); check your network or VPN, and that the team's daemon is running"
        )

    def _silence_error(self) -> DaemonError:
        cure = "check `kogd status`" + ("" if self._is_remote else ", or end it with `kogd stop`")
        return DaemonLostError(f"the daemon at {self._address} stopped answering; {cure}")

    def _refusal_error(self, status: int) -> DaemonError:
        if status == KEYS_UNREADABLE_STATUS:
            return DaemonError(
                f"the daemon at {self._address} cannot read its key file, and admits nobody; tell its owner",
                "unavailable",
            )
        return DaemonError(
            f"the daemon at {self._address} does not list your key, which may have expired or been revoked; "
            "ask its owner for an invitation, and run `kogd keys join`",
            "denied",
        )

    def _impostor_error(self) -> DaemonError:
        return DaemonError(
            f"what listens at {self._address} hung up without proving that it is the daemon whose key you hold; "
            "check the address, or ask its owner for a new invitation",
            "denied",
        )

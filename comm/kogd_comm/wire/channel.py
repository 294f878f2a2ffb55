"""A ZeroMQ socket on an asyncio loop, by callback: `zmq.asyncio` takes several loop iterations for each message."""

import asyncio
from collections.abc import Callable

import zmq

# Plain integers, because arithmetic on pyzmq's enums takes longer than a send.
_EVENTS = int(zmq.EVENTS)
_POLLIN = int(zmq.POLLIN)
_DONTWAIT = int(zmq.DONTWAIT)
_DONTWAIT_MORE = int(zmq.DONTWAIT | zmq.SNDMORE)

_MESSAGES_PER_ITERATION = 64  # so that a flood cannot starve the rest of the loop
_MOST_FRAMES = 8  # that are kept of one message; none of ours has more


class Channel:
    """Owns `socket`, and calls `on_message` with the frames of each message that arrives."""

    def __init__(self, socket: zmq.Socket[bytes], on_message: Callable[[list[zmq.Frame]], None]) -> None:
        self._socket = socket
        self._on_message = on_message
        self._loop = asyncio.get_running_loop()
        self._descriptor = socket.fileno()
        self._is_read_due = False
        self._loop.add_reader(self._descriptor, self._read)
        self._read_soon()

    def send(self, *frames: bytes) -> None:
        """Never blocks: raises `zmq.ZMQError` if the peer is full or gone."""
        try:
            for frame in frames[:-1]:
                self._socket.send(frame, _DONTWAIT_MORE)
            self._socket.send(frames[-1], _DONTWAIT)
        finally:
            self.has_backlog()

    def has_backlog(self) -> bool:
        """Whether messages are waiting."""
        # ZeroMQ's descriptor is edge-triggered, and a send, or this check, can consume the edge of an arriving message.
        if has_any := self._readable():
            self._read_soon()
        return has_any

    def drain(self) -> None:
        """Delivers everything that has arrived."""
        while self._readable():
            self._on_message(self._receive())

    def close(self) -> None:
        if not self._socket.closed:
            self._loop.remove_reader(self._descriptor)
            self._socket.close()

    def _readable(self) -> bool:
        return not self._socket.closed and bool(int(self._socket.get(_EVENTS)) & _POLLIN)

    def _receive(self) -> list[zmq.Frame]:
        frames = [frame := self._socket.recv(_DONTWAIT, copy=False)]
        while frame.more:
            frame = self._socket.recv(_DONTWAIT, copy=False)
            if len(frames) < _MOST_FRAMES:
                frames.append(frame)
        return frames

    def _read(self) -> None:
        for _ in range(_MESSAGES_PER_ITERATION):
            if not self._readable():
                return
            try:
                self._on_message(self._receive())
            except Exception:
                self._read_soon()  # no new edge will announce the messages behind this one
                raise
        self._read_soon()

    def _read_soon(self) -> None:
        """At most once per loop iteration. If every reply scheduled a read, the reads of a backlog would multiply."""
        if not self._is_read_due:
            self._is_read_due = True
            self._loop.call_soon(self._read_as_due)

    def _read_as_due(self) -> None:
        self._is_read_due = False
        self._read()

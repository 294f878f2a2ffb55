"""The worker's end of its socket pair."""

import selectors
import socket
import threading

from kogd_comm.wire.worker_messages import LENGTH, Command, Event, commands, framed


class DaemonLink:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)  # a compiler that outlived us must not keep the link open
        self._socket.setblocking(True)
        self._send_lock = threading.Lock()  # downloads report progress from threads of their own
        self._commands = selectors.DefaultSelector()  # not `select`: a busy daemon hands us a descriptor over 1,023
        self._commands.register(self._socket, selectors.EVENT_READ)

    def send(self, event: Event) -> None:
        frame = framed(event)
        with self._send_lock:
            self._socket.sendall(frame)

    def receive(self) -> Command:
        (length,) = LENGTH.unpack(self._read(LENGTH.size))
        return commands.decode(self._read(length))

    def has_command(self) -> bool:
        return bool(self._commands.select(0))

    def _read(self, length: int) -> bytes:
        # Unbuffered, so that `has_command` sees everything that is still unread.
        received = b""
        while len(received) < length:
            if not (more := self._socket.recv(length - len(received))):
                raise ConnectionResetError
            received += more
        return received

"""What ZeroMQ cannot do with a connection that it has accepted, done through that connection's descriptor.

ZeroMQ's thread may have closed the descriptor, and anything may have its number by now. So everything here takes the
`local_address` that accepted the connection, a TCP port or a socket's path, and touches no other socket.
"""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Iterator

_RECEIVED_BYTES = struct.Struct("=128xQ")  # `tcpi_bytes_received` in Linux's `struct tcp_info`
_SO_PEEK_OFF = 42  # Linux's; Python has no name for it
_COUNTDOWN_START = 2**30


def hang_up(descriptor: int, local_address: int | str) -> None:
    """ZeroMQ then sees the connection end, and closes the descriptor."""
    with contextlib.suppress(OSError), _borrowed(descriptor, local_address) as connection:
        connection.shutdown(socket.SHUT_RDWR)


class ReceivedBytes:
    """Counts what has arrived on a connection, whether or not ZeroMQ has handed it over. Only Linux can tell."""

    def __init__(self, descriptor: int, local_address: int | str) -> None:
        self._descriptor, self._local_address = descriptor, local_address
        self._before_rewind = 0
        self.total()  # a Unix socket's count starts here

    def total(self) -> int | None:
        if sys.platform == "linux":
            with (
                contextlib.suppress(OSError, struct.error),
                _borrowed(self._descriptor, self._local_address) as connection,
            ):
                if isinstance(self._local_address, str):
                    return self._unix_total(connection)
                details = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _RECEIVED_BYTES.size)
                return int(_RECEIVED_BYTES.unpack(details)[0])
        return None

    def _unix_total(self, connection: socket.socket) -> int:
        """A Unix socket has no statistics, but each read lowers its peek offset by the bytes taken (see socket(7)).

        ZeroMQ never peeks, so the offset is free to serve as a countdown. It is negative until it is first set.
        """
        offset = connection.getsockopt(socket.SOL_SOCKET, _SO_PEEK_OFF)
        total = self._before_rewind + (_COUNTDOWN_START - offset if offset >= 0 else 0)
        if offset < _COUNTDOWN_START // 2:
            connection.setsockopt(socket.SOL_SOCKET, _SO_PEEK_OFF, _COUNTDOWN_START)
            self._before_rewind = total
        return total


@contextlib.contextmanager
def _borrowed(descriptor: int, local_address: int | str) -> Iterator[socket.socket]:
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, copy := os.dup(descriptor))
        connection = socket.socket(fileno=copy)
        cleanup.callback(connection.detach)
        name = connection.getsockname()
        if (name[1] if isinstance(name, tuple) else name) != local_address:
            raise ConnectionError
        yield connection

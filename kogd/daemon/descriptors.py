"""What ZeroMQ cannot do with a connection that it has accepted, done through that connection's descriptor.

ZeroMQ's thread may have closed the descriptor, and anything may have its number by now. So each function takes the
`place` where the connection was accepted, a TCP port or a socket's path, and touches nothing else.
"""

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Iterator

_RECEIVED_BYTES = struct.Struct("=128xQ")  # `tcpi_bytes_received` in Linux's `struct tcp_info`


def hang_up(descriptor: int, place: int | str) -> None:
    """ZeroMQ then sees the connection end, and closes the descriptor."""
    with contextlib.suppress(OSError), _borrowed(descriptor, place) as connection:
        connection.shutdown(socket.SHUT_RDWR)


def received_bytes(descriptor: int, place: int | str) -> int | None:
    """None where the system does not count them."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, struct.error), _borrowed(descriptor, place) as connection:
            details = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _RECEIVED_BYTES.size)
            return int(_RECEIVED_BYTES.unpack(details)[0])
    return None


@contextlib.contextmanager
def _borrowed(descriptor: int, place: int | str) -> Iterator[socket.socket]:
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, copy := os.dup(descriptor))
        connection = socket.socket(fileno=copy)
        cleanup.callback(connection.detach)
        name = connection.getsockname()
        if (name[1] if isinstance(name, tuple) else name) != place:
            raise ConnectionError
        yield connection

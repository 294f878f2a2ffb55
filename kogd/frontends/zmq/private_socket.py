"""The ipc socket that only the daemon's owner can reach. A lock keeps two daemons from binding the same path."""

import contextlib
import os
import socket
import sys
from pathlib import Path

import filelock
import zmq

from kogd.config.paths import prepare_socket_folder
from kogd.config.settings import address_of
from kogd.errors import KogdError
from kogd.frontends.zmq.router_socket import ConnectionHandler, RouterSocket

_PREDECESSOR_WAIT_S = 5.0


def daemon_lock(path: Path) -> filelock.BaseFileLock:
    """Held for as long as a daemon owns the socket at `path`; a second `bind` would silently steal it."""
    return filelock.FileLock(f"{path}.lock", mode=0o600)


class PrivateSocket:
    def __init__(self, path: Path, handler: ConnectionHandler) -> None:
        self._path = path
        prepare_socket_folder(path)
        self._lock = daemon_lock(path)
        try:
            self._lock.acquire(timeout=_PREDECESSOR_WAIT_S)
        except filelock.Timeout:
            raise KogdError(f"another daemon holds {path}; end it with `kogd stop`") from None
        _refuse_if_taken(path)
        previous_mask = os.umask(0o177)
        try:
            self.router_socket = RouterSocket(address_of(path), handler)
        except zmq.ZMQError as error:
            raise KogdError(
                f"cannot listen at {path} ({os.strerror(error.errno or 0)}); choose another --listen"
            ) from None
        finally:
            os.umask(previous_mask)
        self._file = path.stat()

    def reachable(self) -> bool:
        """False once someone has deleted the socket's file."""
        try:
            return os.path.samestat(self._file, self._path.stat())
        except OSError:
            return False

    def close(self) -> None:
        if self.reachable():
            self._path.unlink()
        self.router_socket.close()
        self._lock.release()


def _refuse_if_taken(path: Path) -> None:
    """`bind` would replace whatever is there."""
    if sys.platform == "win32":
        return
    if path.exists() and not path.is_socket():
        raise KogdError(f"{path} exists and is not a socket; move it, or choose another --listen")
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
        probe.settimeout(1.0)
        probe.connect(str(path))
        raise KogdError(f"another program listens at {path}; end it, or choose another --listen")

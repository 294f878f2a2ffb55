"""The daemon's socket: claimed safely, and answering what cannot be decoded."""

import contextlib
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import filelock
import zmq

from kogd.daemon.service import OWNER
from kogd.errors import KogdError, log_failure
from kogd.paths import prepare_socket_folder
from kogd.settings import Settings, address_of
from kogd_comm.wire.channel import Channel
from kogd_comm.wire.codec import MAX_MESSAGE_BYTES, WireError, decode_request, encode
from kogd_comm.wire.messages import Failed, Reply, Request

_PREDECESSOR_WAIT_S = 5.0
_LAST_REPLIES_MS = 500
_UNREAD_REPLIES = 100_000  # for each client; past this it counts as gone
_UNREAD_REQUESTS = 16  # for each client; past this its socket pushes back
# ZeroMQ cuts the connection at its own limit without a word, so that limit is well above the one that we explain.
_CUT_OFF_BYTES = 4 * MAX_MESSAGE_BYTES


class Peer(NamedTuple):
    """One connection, and the user who is proven to be behind it."""

    route: bytes
    user: str


def daemon_lock(path: Path) -> filelock.BaseFileLock:
    """Held for as long as a daemon owns the socket at `path`; a second `bind` would silently steal it."""
    return filelock.FileLock(f"{path}.lock", mode=0o600)


class Listener:
    """Calls `on_gone` when it learns that a connection has ended, or that its user's key was revoked."""

    def __init__(
        self, settings: Settings, on_request: Callable[[Peer, Request], None], on_gone: Callable[[Peer], None]
    ) -> None:
        path = self._path = settings.socket
        self._on_gone = on_gone
        self._on_request = on_request
        prepare_socket_folder(path)
        self._lock = daemon_lock(path)
        try:
            self._lock.acquire(timeout=_PREDECESSOR_WAIT_S)
        except filelock.Timeout:
            raise KogdError(f"another daemon holds {path}; end it with `kogd stop`") from None
        _refuse_if_taken(path)

        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        router = self._context.socket(zmq.ROUTER)
        router.router_mandatory = 1
        router.linger = _LAST_REPLIES_MS
        router.sndhwm = _UNREAD_REPLIES
        router.rcvhwm = _UNREAD_REQUESTS
        router.maxmsgsize = _CUT_OFF_BYTES
        previous_mask = os.umask(0o177)
        try:
            router.bind(address_of(path))
        except zmq.ZMQError as error:
            router.close()
            raise KogdError(
                f"cannot listen at {path} ({os.strerror(error.errno or 0)}); choose another --listen"
            ) from None
        finally:
            os.umask(previous_mask)
        self._file = path.stat()
        self._channel = Channel(router, self._on_message)

    def send(self, peer: Peer, reply: Reply) -> bool:
        """False if the client has gone or has stopped reading."""
        try:
            self._channel.send(peer.route, encode(reply))
        except zmq.ZMQError:
            return False
        return True

    def reachable(self) -> bool:
        """False once someone has deleted the socket's file."""
        try:
            return os.path.samestat(self._file, self._path.stat())
        except OSError:
            return False

    def close(self) -> None:
        if self.reachable():
            self._path.unlink()
        self._channel.close()
        self._context.term()
        self._lock.release()

    def _on_message(self, frames: list[bytes]) -> None:
        peer = Peer(frames[0], OWNER)
        try:
            if len(frames) != 2:
                raise WireError("malformed message (more than one frame); send one frame from a DEALER socket")
            request = decode_request(frames[1])
        except WireError as error:
            self.send(peer, Failed(id=error.request_id, error=str(error)))
            return
        try:
            self._on_request(peer, request)
        except Exception as error:  # a bug must not leave the client waiting
            log_failure(error)
            self.send(peer, Failed(id=request.id, error=f"the daemon failed ({type(error).__name__}); report it"))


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

"""Receives ZeroMQ messages: identifies the sender, applies the limits, and passes valid requests to the daemon."""

import asyncio
import logging
import os
import socket
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

import zmq

from kogd.config.settings import Settings
from kogd.config.values import host_and_port
from kogd.daemon.service import OWNER
from kogd.errors import KogdError, log_failure
from kogd.frontends.limits import TokenBucket
from kogd.frontends.zmq.private_socket import PrivateSocket
from kogd.frontends.zmq.router_socket import MAX_CONNECTIONS, ClientConnection, RouterSocket
from kogd.keys import KeyStore
from kogd.keys.uses import UseRecorder
from kogd.processes import allow_open_files
from kogd_comm.wire.codec import WireError, decode_request, encode, request_id_of
from kogd_comm.wire.link import TCP_SCHEME
from kogd_comm.wire.messages import Cancel, Failed, Packed, Reply, Request
from kogd_comm.wire.packing import TextCache, texts_of, unpack

MAX_USER_CONNECTIONS = 64
MESSAGES_PER_S = 1000  # from one user over TCP
BURST_MESSAGES = 2000
BYTES_PER_MESSAGE = 16 * 2**10  # a larger message counts as several
MESSAGES_PER_READING_S = 5000  # and so does one that is slow to read, which leaves a user a fifth of the loop
USER_TEXT_BYTES = 4 * 2**20
MAX_REMEMBERED_USERS = 128
OPEN_FILES = 10_240  # far above all limits on connections, HTTP's too, and the most that every macOS grants
_CANCEL_BYTES = 64
_WATCH_INTERVAL_S = 0.1

_log = logging.getLogger("kogd")


class Peer(NamedTuple):
    """One connection, and the user who is proven to be behind it. No two connections ever have the same."""

    connection: ClientConnection
    user: str


class _Account(NamedTuple):
    """What all of one user's connections share."""

    texts: TextCache
    rate: TokenBucket


class Listener:
    """Calls `on_gone` once for each connection that has ended or whose key was revoked, never from within `send`."""

    def __init__(
        self, settings: Settings, on_request: Callable[[Peer, Request], None], on_gone: Callable[[Peer], None]
    ) -> None:
        self._on_request, self._on_gone = on_request, on_gone
        self._loop = asyncio.get_running_loop()
        self._keys = KeyStore()
        self._uses = UseRecorder(self._keys)
        self._key_fault: str | None = None
        self._peers: dict[ClientConnection, Peer] = {}
        self._accounts: OrderedDict[str, _Account] = OrderedDict()
        self._watch: asyncio.TimerHandle | None = None
        self._remote: RouterSocket | None = None
        allow_open_files(OPEN_FILES)  # libzmq aborts the process if it has no descriptor for a private socket's client
        self._private = PrivateSocket(settings.socket, self)
        if settings.listen_tcp is not None:
            try:
                self._remote = self._open_remote(settings.listen_tcp)
            except BaseException:
                self._private.close()
                raise
        self._watch_periodically()

    def send(self, peer: Peer, reply: Reply) -> bool:
        """False if the client has gone or has stopped reading."""
        return self._router_socket_of(peer.connection).send(peer.connection, encode(reply))

    @property
    def client_count(self) -> int:
        return len(self._peers)

    def reachable(self) -> bool:
        """False once someone has deleted the private socket's file, unless there is a team to go on serving."""
        return self._remote is not None or self._private.reachable()

    def close(self) -> None:
        if self._watch is not None:
            self._watch.cancel()
        if self._remote is not None:
            self._remote.close()
        self._private.close()

    def admits(self, key: str) -> bool:
        return self._user_of(key) is not None

    def on_message(self, connection: ClientConnection, frames: list[zmq.Frame]) -> None:
        if (peer := self._identify(connection)) is None:
            return
        if connection.key:
            self._uses.note(connection.key)
        try:
            request = _read(frames, self._account(peer.user), is_limited=peer.user != OWNER)
        except WireError as error:
            self.send(peer, Failed(id=error.request_id, error=str(error), code=error.code))
            return
        try:
            self._on_request(peer, request)
        except Exception as error:  # a bug must not leave the client waiting
            log_failure(error)
            self.send(peer, Failed(id=request.id, error=f"the daemon failed ({type(error).__name__}); report it"))

    def on_end(self, connection: ClientConnection) -> None:
        if (peer := self._peers.pop(connection, None)) is not None:
            self._loop.call_soon(self._on_gone, peer)

    def _open_remote(self, address: str) -> RouterSocket:
        secret_key = self._keys.secret_key()
        host, port = host_and_port(address.removeprefix(TCP_SCHEME))
        try:
            numeric_host = f"[{host}]" if ":" in host else socket.gethostbyname(host)  # ZeroMQ binds no names
            return RouterSocket(f"{TCP_SCHEME}{numeric_host}:{port}", self, secret_key)
        except zmq.ZMQError as error:
            cause = os.strerror(error.errno or 0)
        except (OSError, UnicodeError):
            cause = "that host's name is not known"
        raise KogdError(f"cannot listen at {address} ({cause}); choose another --listen")

    def _router_socket_of(self, connection: ClientConnection) -> RouterSocket:
        return self._remote if connection.key and self._remote else self._private.router_socket

    def _user_of(self, key: str) -> str | None:
        try:
            user = self._keys.user_of_key(key)
        except KogdError as fault:
            if self._key_fault != str(fault):
                self._key_fault = str(fault)
                _log.error("admitting nobody over TCP, because %s", fault)
            raise
        self._key_fault = None
        return user

    def _identify(self, connection: ClientConnection) -> Peer | None:
        """The connection's user. Disconnects it, and returns None, if its key is revoked or it is over a limit."""
        peer = self._peers.get(connection)
        if not connection.key:
            return peer or self._peers.setdefault(connection, Peer(connection, OWNER))
        try:
            user = self._user_of(connection.key)
        except KogdError:
            refusal = "the daemon cannot read its key file, and admits nobody; tell its owner", "unavailable"
        else:
            if user is None or (peer is not None and peer.user != user):
                refusal = "your key was revoked; ask the daemon's owner for an invitation", "denied"
                if peer is not None:
                    self._accounts.pop(peer.user, None)  # the name may pass to someone else
            elif peer is not None:
                return peer
            elif (limit_error := self._connection_limit_error(user)) is not None:
                refusal = limit_error, "busy"
            else:
                return self._peers.setdefault(connection, Peer(connection, user))
        router_socket = self._router_socket_of(connection)
        router_socket.send(connection, encode(Failed(error=refusal[0], code=refusal[1])))
        router_socket.dismiss(connection)
        return None

    def _connection_limit_error(self, user: str) -> str | None:
        users = [peer.user for peer in self._peers.values() if peer.user != OWNER]
        if users.count(user) >= MAX_USER_CONNECTIONS:
            return f"you have {MAX_USER_CONNECTIONS} connections to the daemon, which is the limit; close some editors"
        if len(users) >= MAX_CONNECTIONS:
            return f"the daemon has {MAX_CONNECTIONS} connections, which is its limit; ask again later"
        return None

    def _account(self, user: str) -> _Account:
        if user not in self._accounts:
            self._accounts[user] = _Account(TextCache(USER_TEXT_BYTES), TokenBucket(MESSAGES_PER_S, BURST_MESSAGES))
            if len(self._accounts) > MAX_REMEMBERED_USERS:
                self._accounts.popitem(last=False)
        self._accounts.move_to_end(user)
        return self._accounts[user]

    def _watch_periodically(self) -> None:
        self._watch = self._loop.call_later(_WATCH_INTERVAL_S, self._watch_periodically)
        self._private.router_socket.watch_backlogs()
        if self._remote is None:
            return
        self._remote.watch_backlogs()
        # A client that only listens must lose its running requests with its key too.
        for connection in list(self._peers):
            if connection in self._peers:  # dismissing one can bring word of another's end
                self._identify(connection)


def _read(frames: list[zmq.Frame], account: _Account, *, is_limited: bool) -> Request:
    if not is_limited:
        return _decode(frames, account)
    if account.rate.available() <= 0:
        if len(frame := frames[0].bytes) <= _CANCEL_BYTES and isinstance(request := decode_request(frame), Cancel):
            return request  # which only ever saves work
        reason = f"you sent over {MESSAGES_PER_S:,} messages a second, or fewer large ones; send less"
        raise WireError(reason, request_id_of(frame), "busy")
    began_s = time.thread_time()
    try:
        return _decode(frames, account)
    finally:
        reading_s = time.thread_time() - began_s
        account.rate.spend(max(1 + sum(map(len, frames)) / BYTES_PER_MESSAGE, reading_s * MESSAGES_PER_READING_S))


def _decode(frames: list[zmq.Frame], account: _Account) -> Request:
    if len(frames) != 1:
        raise WireError("malformed message (more than one frame); send one frame from a DEALER socket")
    request = decode_request(frames[0].bytes)
    if not isinstance(request, Packed):
        return request
    whole = unpack(request, account.texts)
    account.rate.spend(sum(map(len, texts_of(whole))) / BYTES_PER_MESSAGE)
    return whole

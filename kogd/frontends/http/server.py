"""Serves HTTP on the daemon's event loop, and limits what an unauthenticated connection may cost."""

import asyncio
import contextlib
import errno
import os
import socket
from collections.abc import AsyncIterator
from http import HTTPStatus

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from kogd.config.settings import Settings
from kogd.daemon.service import Service
from kogd.errors import KogdError
from kogd.frontends.http.access import AccessControl, is_loopback
from kogd.frontends.http.app import App
from kogd.frontends.http.errors import ApiError
from kogd.frontends.http.limits import MAX_HEADER_BYTES, MAX_PIPELINED_BYTES, Limits
from kogd.keys import KeyStore

_FLUSH_S = 1.0
_LINGER_S = 1.0  # closing a socket with unread input resets it, which would destroy the refusal on its way
_MOST_LINGERING = 64


@contextlib.asynccontextmanager
async def serving_http(settings: Settings, service: Service, limits: Limits | None = None) -> AsyncIterator[None]:
    """Serves at `settings.http`. On exit, replies that are under way get a moment to leave."""
    assert settings.http is not None
    host, port = settings.http
    bounds = limits or Limits()
    config = uvicorn.Config(
        App(service, AccessControl(KeyStore(), host, settings.http_hosts), bounds),
        ws="none",
        proxy_headers=False,  # `AccessControl` needs the true peer
        log_config=None,
        log_level="critical",  # uvicorn's tracebacks could quote a prompt; the app logs its own faults
        access_log=False,
        timeout_keep_alive=round(bounds.idle_timeout_s),
        h11_max_incomplete_event_size=MAX_HEADER_BYTES,
    )
    config.load()
    state = ServerState()
    try:  # not uvicorn's own server, which takes the signals, wakes ten times a second and exits on a fault
        server = await asyncio.get_running_loop().create_server(lambda: _Connection(config, state, bounds), host, port)
    except (socket.gaierror, UnicodeError):
        raise KogdError(f"cannot find the host {host}; give --http an address of this machine") from None
    except OSError as error:
        cause = os.strerror(error.errno or errno.EADDRNOTAVAIL)
        raise KogdError(f"cannot serve HTTP on {host}:{port} ({cause}); choose another --http address") from None
    try:
        yield
    finally:
        server.close()
        await _finish_requests(state)
        for connection in list(state.connections):
            connection.transport.abort()
        await _finish_requests(state)  # each now sees a hang-up, and cancels its work


async def _finish_requests(state: ServerState) -> None:
    if state.tasks:
        await asyncio.wait(state.tasks, timeout=_FLUSH_S)


class _Connection(H11Protocol):
    """Adds what uvicorn lacks: a 4xx past the connection limits, and deadlines for headers and for reading."""

    def __init__(self, config: uvicorn.Config, state: ServerState, limits: Limits) -> None:
        super().__init__(config, state, {})
        self._limits = limits
        self._is_refused = False
        self._read_deadline: asyncio.TimerHandle | None = None
        self._write_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(high=0)  # or a last few unread bytes would keep it open with no deadline
        if (most := self._exceeded_limit()) is None:
            self._expect_headers()
        else:
            self._refuse(ApiError(429, f"over {most:,} connections are open; close some, and reuse the rest"))

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._read_deadline)
        _cancel(self._write_deadline)
        _cancel(self.timeout_keep_alive_task)  # after a reset, uvicorn leaves it holding the connection's memory
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        self._expect_headers()
        super().data_received(data)
        # uvicorn reads on for each pipelined request that it starts, far faster than it answers them.
        if self.conn.their_state is h11.DONE and len(self.conn.trailing_data[0]) > MAX_PIPELINED_BYTES:
            self.transport.abort()

    def on_response_complete(self) -> None:
        _cancel(self._read_deadline)
        self._read_deadline = None
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_deadline = self.loop.call_later(self._limits.write_timeout_s, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        _cancel(self._write_deadline)

    def send_400_response(self, msg: str) -> None:
        if self.conn.our_state not in (h11.IDLE, h11.SEND_RESPONSE):  # too late for a status
            self.transport.abort()
        elif len(self.conn.trailing_data[0]) > MAX_HEADER_BYTES:
            self._refuse(ApiError(431, f"the headers are over {MAX_HEADER_BYTES:,} bytes; send fewer"))
        else:
            self._refuse(ApiError(400, "the request is not valid HTTP/1.1; for https://, put a TLS proxy in front"))

    def _exceeded_limit(self) -> int | None:
        served = [other for other in self.connections if isinstance(other, _Connection) and not other._is_refused]
        if len(served) > self._limits.connections:
            return self._limits.connections
        if self.client is None or is_loopback(self.client[0]):
            return None
        alike = sum(other.client is not None and other.client[0] == self.client[0] for other in served)
        return self._limits.connections_per_address if alike > self._limits.connections_per_address else None

    def _expect_headers(self) -> None:
        """The clock runs from a request's first byte, so that sending slowly does not extend it."""
        is_answering = self.cycle is not None and not self.cycle.response_complete
        if not is_answering and self._read_deadline is None:
            self._read_deadline = self.loop.call_later(self._limits.header_timeout_s, self._time_out)

    def _time_out(self) -> None:
        if self.cycle is not None and not self.cycle.response_complete:
            return
        if self.conn.their_state is h11.IDLE and self.conn.trailing_data[0]:
            self._refuse(ApiError(408, f"the headers took over {self._limits.header_timeout_s:g} s; send them at once"))
        else:  # silent, or still sending a body that was refused
            self.transport.close()

    def _refuse(self, error: ApiError) -> None:
        self._is_refused = True
        if self.cycle is not None:  # discard whatever the app has yet to send
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        response = error.response()
        lines = [f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}".encode(), b"connection: close"]
        lines += [name + b": " + value for name, value in response.raw_headers]
        self.transport.write(b"\r\n".join([*lines, b"", bytes(response.body)]))
        with contextlib.suppress(OSError):  # the peer may have gone already
            self.transport.write_eof()
        may_linger = len(self.connections) <= self._limits.connections + _MOST_LINGERING
        _cancel(self._read_deadline)
        self._read_deadline = self.loop.call_later(_LINGER_S if may_linger else 0, self.transport.abort)


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer is not None:
        timer.cancel()

"""The asyncio client of a daemon."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator

import msgspec
import zmq

from kogd_comm.wire.codec import UnknownTypeError, WireError, decode_reply, encode
from kogd_comm.wire.curve import ClientKeys
from kogd_comm.wire.errors import DaemonError, DaemonLostError, NoDaemonError
from kogd_comm.wire.link import TCP_SCHEME, Link
from kogd_comm.wire.messages import (
    Cancel,
    Chat,
    Chunk,
    Complete,
    Failed,
    Finished,
    Hello,
    PredictEdit,
    Progress,
    Promote,
    Purpose,
    Reload,
    Reply,
    Report,
    Request,
    Status,
    Stop,
    SuggestionCounts,
    Unloaded,
    UsageReport,
    Welcome,
)
from kogd_comm.wire.packing import Packer

__all__ = ["DaemonClient", "DaemonError", "DaemonLostError", "NoDaemonError"]


class _Inbox(asyncio.Queue[Reply | DaemonError]):
    is_cancelled = False


class DaemonClient:
    """Connects on first use, and again on the first use after a loss. No request outlives its connection.

    A daemon whose process gives no sign of life for `silence_timeout_s` counts as lost; a busy one does not.
    A TCP address needs `keys`, and there the text that the daemon already holds travels as hashes.
    With `accepts`, each new connection asks for the daemon's report first, and carries nothing else unless that is
    accepted. Otherwise requests fail with `NoDaemonError`: another daemon may have taken the address meanwhile.
    """

    def __init__(
        self,
        address: str,
        *,
        keys: ClientKeys | None = None,
        silence_timeout_s: float = 10.0,
        accepts: Callable[[Report], bool] | None = None,
    ) -> None:
        self.address = address
        self._keys = keys
        self._silence_timeout_s = silence_timeout_s
        self._accepts = accepts
        self._verification_id: int | None = None  # of the pending `Status` whose report goes to `accepts`
        self._withheld: list[bytes] = []  # frames that wait for that report
        self._request_ids = itertools.count(1)
        self._inboxes: dict[int, _Inbox] = {}
        self._link: Link | None = None
        self._packer = Packer()
        self._resendable: dict[int, Complete] = {}  # open requests, in case the daemon lacks a hash in one
        self._welcomes: dict[Purpose, Welcome] = {}

    @property
    def is_welcomed(self) -> bool:
        """False until `hello` succeeds, and again once the daemon is lost or unloads its model."""
        return "complete" in self._welcomes

    def welcome(self, purpose: Purpose) -> Welcome | None:
        """The answer to an earlier `hello`, while it holds."""
        return self._welcomes.get(purpose)

    async def hello(
        self, on_progress: Callable[[Progress], None] | None = None, purpose: Purpose = "complete"
    ) -> Welcome:
        """Waits while the model loads. The answer is cached until the daemon is lost or unloads its model."""
        if purpose in self._welcomes:
            return self._welcomes[purpose]
        with self._exchange(Hello(purpose=purpose)) as inbox:
            while isinstance(reply := await inbox.get(), Progress):
                if on_progress is not None:
                    on_progress(reply)
        if not isinstance(reply, Welcome):
            raise _as_error(reply)
        return reply

    def complete(
        self,
        request: Complete | Chat | PredictEdit,
        on_sent: Callable[[int], object] | None = None,
        *,
        joins_chunks: bool = False,
    ) -> AsyncGenerator[Chunk | Finished, None]:
        """Sends the request at once. The result yields chunks and then one `Finished`, or raises `DaemonError`.

        Leaving it early cancels the request; a caller that may never begin to read it must use `cancel`.
        `on_sent` gets the request's id. With `joins_chunks`, those that arrived together come as one.
        """
        try:
            request_id, inbox = self._open(request)
        except DaemonError as error:
            request_id, inbox = 0, _Inbox()
            inbox.put_nowait(error)
        else:
            if on_sent is not None:
                on_sent(request_id)
        return self._replies(request_id, inbox, joins_chunks=joins_chunks)

    def cancel(self, request_id: int) -> None:
        """The request's last reply still follows, and so do the chunks that are under way."""
        self._resendable.pop(request_id, None)
        if (inbox := self._inboxes.get(request_id)) is not None and not inbox.is_cancelled:
            inbox.is_cancelled = True
            self._tell(Cancel(id=request_id))

    def promote(self, request_id: int) -> None:
        """Someone now waits for this speculative request."""
        if request_id in self._inboxes:
            self._tell(Promote(id=request_id))
        if (request := self._resendable.get(request_id)) is not None:
            self._resendable[request_id] = msgspec.structs.replace(request, priority="interactive")

    def report_usage(self, counts: Iterable[SuggestionCounts]) -> None:
        """Sends nothing to a daemon that has not said that it takes them."""
        if (welcome := self._welcomes.get("complete")) and welcome.takes_usage:
            self._tell(UsageReport(id=next(self._request_ids), counts=tuple(counts)))

    async def reload(self) -> Report:
        """Waits until the daemon uses the settings that its files now hold."""
        return await self._report(Reload())

    async def status(self) -> Report:
        return await self._report(Status())

    async def stop(self) -> Report:
        """Returns the daemon's last report, once it has ended its worker and is about to exit."""
        return await self._report(Stop())

    def close(self) -> None:
        """The daemon drops this client's requests when it finds the client gone."""
        self._disconnect(DaemonLostError("the connection to the daemon was closed; ask again"))

    async def _report(self, request: Status | Stop | Reload) -> Report:
        with self._exchange(request) as inbox:
            reply = await inbox.get()
        if not isinstance(reply, Report):
            raise _as_error(reply)
        return reply

    async def _replies(
        self, request_id: int, inbox: _Inbox, *, joins_chunks: bool
    ) -> AsyncGenerator[Chunk | Finished, None]:
        try:
            reply = await inbox.get()
            while isinstance(reply, Chunk):
                following = None
                while joins_chunks and not inbox.empty() and isinstance(following := inbox.get_nowait(), Chunk):
                    reply, following = Chunk(id=request_id, text=reply.text + following.text), None
                yield reply
                reply = following or await inbox.get()
        finally:
            self._abandon(request_id)
        if not isinstance(reply, Finished):
            raise _as_error(reply)
        yield reply

    @contextlib.contextmanager
    def _exchange(self, request: Request) -> Iterator[_Inbox]:
        request_id, inbox = self._open(request)
        try:
            yield inbox
        finally:
            self._abandon(request_id)

    def _open(self, request: Request) -> tuple[int, _Inbox]:
        request_id = next(self._request_ids)
        request = msgspec.structs.replace(request, id=request_id)
        self._send(request)
        inbox = self._inboxes[request_id] = _Inbox()
        if isinstance(request, Complete):
            self._resendable[request_id] = request
        return request_id, inbox

    def _abandon(self, request_id: int) -> None:
        self.cancel(request_id)
        self._inboxes.pop(request_id, None)

    def _send(self, request: Request) -> None:
        try:
            if isinstance(request, Complete) and self.address.startswith(TCP_SCHEME):
                frame = encode(self._packer.pack(request))
            else:
                frame = encode(request)
            if self._link is None:
                self._link = Link(self.address, self._keys, self._silence_timeout_s, self._on_reply, self._disconnect)
                if self._accepts is not None:
                    self._verification_id = next(self._request_ids)
                    self._link.send(encode(Status(id=self._verification_id)))
            self._transmit(frame)
        except WireError as error:
            raise DaemonError(str(error), error.code) from None
        except zmq.ZMQError as error:
            raise DaemonError(f"cannot send to {self.address} ({error.strerror}); check `kogd status`") from None

    def _tell(self, message: Cancel | Promote | UsageReport) -> None:
        with contextlib.suppress(zmq.ZMQError):
            self._transmit(encode(message))

    def _transmit(self, frame: bytes) -> None:
        if self._verification_id is not None:
            self._withheld.append(frame)
        elif self._link is not None:
            self._link.send(frame)

    def _verify_daemon(self, reply: Reply) -> None:
        if not isinstance(reply, Report):
            self._disconnect(_as_error(reply))
        elif self._accepts is not None and not self._accepts(reply):
            self._disconnect(NoDaemonError(f"the daemon now at {self.address} has other settings; ask again"))
        else:
            frames, self._withheld, self._verification_id = self._withheld, [], None
            for frame in frames:
                self._transmit(frame)

    def _disconnect(self, error: DaemonError) -> None:
        if self._link is not None:
            self._link.close()
        self._link = self._verification_id = None
        self._withheld.clear()
        self._welcomes.clear()
        for inbox in self._inboxes.values():
            inbox.put_nowait(error)
        self._inboxes.clear()
        self._resendable.clear()

    def _on_reply(self, frame: bytes) -> None:
        try:
            reply = decode_reply(frame)
        except UnknownTypeError:  # a newer daemon's notification, which this client can ignore
            return
        except WireError as error:
            self._disconnect(DaemonError(str(error), error.code))
            return
        if reply.id == self._verification_id:
            self._verify_daemon(reply)
            return
        if isinstance(reply, Welcome):
            self._welcomes[reply.purpose] = reply
        elif isinstance(reply, Unloaded):
            self._welcomes.pop(reply.purpose, None)
        elif isinstance(reply, Failed) and reply.code == "missing" and self._resend_in_full(reply.id):
            return
        if (inbox := self._inboxes.get(reply.id)) is not None:
            inbox.put_nowait(reply)
            if not isinstance(reply, Chunk | Progress):
                del self._inboxes[reply.id]
                self._resendable.pop(reply.id, None)
        elif isinstance(reply, Failed) and reply.id == 0:  # of the whole connection, or of a request with no id
            self._disconnect(_as_error(reply))

    def _resend_in_full(self, request_id: int) -> bool:
        """The daemon lacks some text. Sends the request again with all of it, once, if someone still waits for it."""
        self._packer.forget()
        if (request := self._resendable.pop(request_id, None)) is None:
            return False
        try:
            self._send(request)
        except DaemonError as error:
            self._disconnect(error)
        return True


def _as_error(reply: Reply | DaemonError) -> DaemonError:
    if isinstance(reply, DaemonError):
        return reply
    if isinstance(reply, Failed):
        return DaemonError(reply.error, reply.code)
    return DaemonError(f"the daemon sent an unexpected {type(reply).__name__}; run the same kogd on both sides")

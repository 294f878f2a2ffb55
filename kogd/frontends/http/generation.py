"""Submits one HTTP request's choices to the daemon, and buffers their text until the client reads it."""

import asyncio
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from kogd.daemon.service import RequestHandle, Service
from kogd.frontends.http.errors import ApiError
from kogd.frontends.http.infill_limits import LineLimits
from kogd.frontends.http.limits import MAX_INTERACTIVE_TOKENS
from kogd.prompts.requests import TextRequest
from kogd.prompts.stops import StopStrings
from kogd_comm.wire.messages import Chunk, Failed, Finished

_EVENT_BYTES = 256  # about what a delta costs beside its text, in memory and as an event


class ChoiceState:
    """One of a request's `n` choices: its stop conditions, and how it ended."""

    def __init__(self, request: TextRequest, stops: Sequence[str], lines: LineLimits | None = None) -> None:
        self.request = request
        self.finished: Finished | None = None
        self._stops = StopStrings(stops)
        self._lines = lines or LineLimits()

    @property
    def stop_string(self) -> str | None:
        return self._stops.found

    @property
    def is_cut(self) -> bool:
        return self._stops.found is not None or self._lines.is_reached

    @property
    def met_limit(self) -> bool:
        """Whether it ended before the model or a stop string ended it."""
        assert self.finished is not None
        return self._lines.is_reached or (self.stop_string is None and self.finished.reason != "stop")

    def push(self, text: str) -> str:
        return "" if self.is_cut else self._lines.push(self._stops.push(text))

    def flush(self) -> str:
        return "" if self._lines.is_reached else self._lines.push(self._stops.flush()) + self._lines.flush()


@dataclass(frozen=True, slots=True)
class TextDelta:
    index: int  # of the choice
    text: str
    is_last: bool = False


class HttpGeneration:
    def __init__(self, choices: Sequence[ChoiceState], most_unread_bytes: int) -> None:
        self._choices = choices
        self._most_unread_bytes = most_unread_bytes
        self._handles: list[RequestHandle] = []
        self._sources: set[str | None] = set()  # of the text so far: the upstream's model, or None for our own
        self._chunk_counts = [0] * len(choices)  # the daemon sends each token as a chunk of its own
        self._unread: list[TextDelta] = []
        self._unread_bytes = 0
        self._error: ApiError | None = None
        self._changed = asyncio.Event()

    @property
    def is_read(self) -> bool:
        return self._error is None and not self._unread and all(choice.finished for choice in self._choices)

    @property
    def upstream_model(self) -> str | None:
        """The upstream's model, if the text that has been read came from there."""
        return next(iter(self._sources), None)

    def start(self, service: Service, user: str) -> None:
        for index, choice in enumerate(self._choices):
            if self._error is None:
                deliver, first = functools.partial(self._deliver, index), next(iter(self._handles), None)
                self._handles.append(service.submit(user, choice.request, deliver, first))

    async def read(self) -> list[TextDelta]:
        """Waits for deltas, and takes all there are. An error is raised after the text that came before it."""
        while not self._unread:
            if self._error is not None:
                raise self._error
            self._changed.clear()
            await self._changed.wait()
        pieces, self._unread, self._unread_bytes = self._unread, [], 0
        self._sources |= {self._handles[piece.index].upstream_model for piece in pieces}
        if len(self._sources) > 1:
            raise ApiError(503, "a model failed, and another would have had to finish the choices; ask again")
        return pieces

    def abort(self, error: ApiError) -> None:
        self._fail(error)
        self._unread.clear()
        self.cancel()

    def cancel(self) -> None:
        for handle in self._handles:
            handle.cancel()

    def _deliver(self, index: int, reply: Chunk | Finished | Failed) -> bool:
        """Applies the stops as the text arrives, not as it is read, so that the model stops at that very token."""
        choice = self._choices[index]
        if self._error is not None:
            return False
        if isinstance(reply, Chunk):
            self._keep(TextDelta(index, choice.push(reply.text)))
            self._chunk_counts[index] += 1
            if self._chunk_counts[index] == MAX_INTERACTIVE_TOKENS and index < len(self._handles):
                self._handles[index].demote()
        elif isinstance(reply, Failed):
            self._fail(ApiError.from_failure(reply))
        elif reply.reason == "cancelled" and not choice.is_cut:
            self._fail(ApiError(503, "the daemon cancelled the request; ask again"))
        else:
            choice.finished = reply
            self._keep(TextDelta(index, choice.flush(), is_last=True))
        return self._error is None and not choice.is_cut

    def _keep(self, piece: TextDelta) -> None:
        self._unread.append(piece)
        self._unread_bytes += len(piece.text) + _EVENT_BYTES
        self._changed.set()
        if self._unread_bytes > self._most_unread_bytes:
            self._unread.clear()
            self._fail(ApiError(408, "the reply was not read as fast as it came; read it without pausing"))

    def _fail(self, error: ApiError) -> None:
        self._error = self._error or error
        self._changed.set()

"""Sends a generation's text, whole or as server-sent events, for as long as its client is there and allowed."""

import abc
import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
from starlette.types import Receive, Scope, Send

from kogd.frontends.http.errors import ApiError, json_response
from kogd.frontends.http.generation import Choice, Generation, Piece

Json = dict[str, Any]
_RECHECK_S = 0.25
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold the events back
]


class Answer(abc.ABC):
    """What a route asks of the model, and how it words the result."""

    stream_ending = b""

    def __init__(self, choices: Sequence[Choice], is_streamed: bool) -> None:
        self.choices = choices
        self.is_streamed = is_streamed

    @abc.abstractmethod
    def model_name(self) -> str:
        """Raises `ApiError` if that model cannot do what is asked, which may be known only once it has loaded."""

    @abc.abstractmethod
    def whole(self, model: str, texts: list[str]) -> Json: ...

    @abc.abstractmethod
    def events(self, model: str, piece: Piece) -> Iterable[Json]: ...

    def closing_events(self, model: str) -> Iterable[Json]:
        return ()


class Reply:
    """An ASGI response. Until its first byte it raises `ApiError`, so that even a stream gets its true status."""

    def __init__(self, answer: Answer, generation: Generation, check_access: Callable[[], object]) -> None:
        self._answer = answer
        self._generation = generation
        self._check_access = check_access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watchers = [asyncio.create_task(self._watch_client(receive)), asyncio.create_task(self._watch_access())]
        try:
            pieces = await self._generation.read()
            meant = self._answer.model_name()
            model = self._generation.upstream_model or meant
            self._check_access()
            if self._answer.is_streamed:
                await self._stream(model, pieces, send)
            else:
                texts = await self._collect(pieces)
                await json_response(self._answer.whole(model, texts))(scope, receive, send)
        finally:
            for watcher in watchers:
                watcher.cancel()

    async def _collect(self, pieces: list[Piece]) -> list[str]:
        while not self._generation.is_read:
            pieces += await self._generation.read()
        self._check_access()
        indexes = range(len(self._answer.choices))
        return ["".join(piece.text for piece in pieces if piece.index == index) for index in indexes]

    async def _stream(self, model: str, pieces: list[Piece], send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        try:
            while True:
                body = _encode(event for piece in pieces for event in self._answer.events(model, piece))
                if self._generation.is_read:
                    body += _encode(self._answer.closing_events(model))
                    break
                if body:
                    await send({"type": "http.response.body", "body": body, "more_body": True})
                pieces = await self._generation.read()
                self._check_access()
        except ApiError as error:
            self._generation.cancel()
            body = _encode([error.body()])
        await send({"type": "http.response.body", "body": body + self._answer.stream_ending})

    async def _watch_client(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._generation.abort(ApiError(400, "the client hung up"))

    async def _watch_access(self) -> None:
        """For a request that is waiting, and so has no text at which to check."""
        try:
            while True:
                await asyncio.sleep(_RECHECK_S)
                self._check_access()
        except ApiError as error:
            self._generation.abort(error)


def _encode(events: Iterable[Json]) -> bytes:
    return b"".join(b"data: " + msgspec.json.encode(event) + b"\n\n" for event in events)

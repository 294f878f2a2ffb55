"""Sends the generated text, whole or as server-sent events, while the client is connected and authorised."""

import abc
import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
from starlette.types import Receive, Scope, Send

from kogd.daemon.service import ServedModel, Service
from kogd.frontends.http.errors import ApiError, json_response
from kogd.frontends.http.generation import ChoiceState, HttpGeneration, TextDelta
from kogd.frontends.http.models import choose_model
from kogd.prompts.requests import purpose_of

Json = dict[str, Any]
_RECHECK_S = 0.25
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-accel-buffering", b"no"),  # or nginx would hold the events back
]


class RouteHandler(abc.ABC):
    """Handles one request to a route: what it asks of the model, and how the result is formatted."""

    stream_ending = b""

    def __init__(self, service: Service, choices: Sequence[ChoiceState], is_streamed: bool) -> None:
        self._service = service
        self.choices = choices
        self.is_streamed = is_streamed

    def served_model(self) -> ServedModel:
        return choose_model(self._service.models(), "", purpose_of(self.choices[0].request))

    def model_name(self) -> str:
        """Raises `ApiError` if that model cannot do what is asked, which may be known only once it has loaded."""
        return self.served_model().name

    @abc.abstractmethod
    def whole(self, model: str, texts: list[str]) -> Json | list[Json]: ...

    @abc.abstractmethod
    def events(self, model: str, piece: TextDelta) -> Iterable[Json]: ...

    def closing_events(self, model: str) -> Iterable[Json]:
        return ()


class GenerationResponse:
    """An ASGI response. Until its first byte it raises `ApiError`, so that even a stream gets its true status."""

    def __init__(self, handler: RouteHandler, generation: HttpGeneration, check_access: Callable[[], object]) -> None:
        self._handler = handler
        self._generation = generation
        self._check_access = check_access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watchers = [asyncio.create_task(self._watch_client(receive)), asyncio.create_task(self._watch_access())]
        try:
            pieces = await self._generation.read()
            local_model = self._handler.model_name()
            model = self._generation.upstream_model or local_model
            self._check_access()
            if self._handler.is_streamed:
                await self._stream(model, pieces, send)
            else:
                texts = await self._collect(pieces)
                await json_response(self._handler.whole(model, texts))(scope, receive, send)
        finally:
            for watcher in watchers:
                watcher.cancel()

    async def _collect(self, pieces: list[TextDelta]) -> list[str]:
        while not self._generation.is_read:
            pieces += await self._generation.read()
        self._check_access()
        indexes = range(len(self._handler.choices))
        return ["".join(piece.text for piece in pieces if piece.index == index) for index in indexes]

    async def _stream(self, model: str, pieces: list[TextDelta], send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        body = bytearray()
        try:
            while True:
                for piece in pieces:  # one by one, so that the events before an error are still sent
                    for event in self._handler.events(model, piece):
                        body += _encode([event])
                if self._generation.is_read:
                    body += _encode(self._handler.closing_events(model))
                    break
                if body:
                    await send({"type": "http.response.body", "body": bytes(body), "more_body": True})
                    body.clear()
                pieces = await self._generation.read()
                self._check_access()
        except ApiError as error:
            self._generation.cancel()
            body += _encode([error.body()])
        await send({"type": "http.response.body", "body": bytes(body) + self._handler.stream_ending})

    async def _watch_client(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self._generation.abort(ApiError(400, "the client hung up"))

    async def _watch_access(self) -> None:
        """Checks access periodically, since a queued request has no output that would trigger a check."""
        try:
            while True:
                await asyncio.sleep(_RECHECK_S)
                self._check_access()
        except ApiError as error:
            self._generation.abort(error)


def _encode(events: Iterable[Json]) -> bytes:
    return b"".join(b"data: " + msgspec.json.encode(event) + b"\n\n" for event in events)

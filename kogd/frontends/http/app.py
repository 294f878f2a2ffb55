"""The routes, and the checks that come before each."""

import contextlib
import functools
import time
from collections import defaultdict
from collections.abc import Callable
from importlib import resources

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from kogd.daemon.service import Service
from kogd.errors import log_failure
from kogd.frontends.http.access import AccessControl
from kogd.frontends.http.bodies import read_body
from kogd.frontends.http.chat import ChatHandler
from kogd.frontends.http.completions import CompletionHandler
from kogd.frontends.http.errors import ApiError, json_response
from kogd.frontends.http.generation import HttpGeneration
from kogd.frontends.http.limits import MAX_HEADER_BYTES, Limits
from kogd.frontends.http.llama_cpp import InfillHandler, RawPromptHandler
from kogd.frontends.http.models import choose_model, model_card, model_cards
from kogd.frontends.http.quota import UserQuota
from kogd.frontends.http.replies import GenerationResponse, RouteHandler

_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/playground.css": ("playground.css", "text/css"),
    "/playground.js": ("playground.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_HANDLERS = {
    "/v1/completions": CompletionHandler,
    "/v1/chat/completions": ChatHandler,
    "/infill": InfillHandler,
    "/completion": RawPromptHandler,
}


class App:
    """An ASGI application."""

    def __init__(self, service: Service, access: AccessControl, limits: Limits) -> None:
        self._service, self._access, self._limits = service, access, limits
        self._quotas: dict[str, UserQuota] = defaultdict(lambda: UserQuota(limits))
        self._started = int(time.time())
        routes = [
            *(
                Route(path, functools.partial(self._generate, kind), methods=["POST"])
                for path, kind in _HANDLERS.items()
            ),
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._model),
            Route("/metrics", self._metrics),
            Route("/health", self._health),
            *(Route(path, _page(*file), methods=["GET"]) for path, file in _PAGE_FILES.items()),
        ]
        self._router = Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # makes the router raise its errors, so that they get OpenAI's error shape
        try:
            with contextlib.ExitStack() as scope["held"]:
                self._admit(Request(scope))
                await self._router(scope, receive, send)
            return
        except ClientDisconnect:
            return
        except ApiError as error:
            response = error.response()
        except HTTPException as error:
            response = _no_route(error)
        except Exception as error:
            log_failure(error)
            response = ApiError(500, f"kogd has a bug ({type(error).__name__}); report it with the log").response()
        await response(scope, receive, send)  # in mid-reply this fails, and uvicorn closes the connection

    def _admit(self, request: Request) -> None:
        """Every path needs a user unless it is listed here, so that a new route starts out closed."""
        scope = request.scope
        if len(scope["raw_path"]) + sum(len(name) + len(value) for name, value in scope["headers"]) > MAX_HEADER_BYTES:
            raise ApiError(431, f"the headers are over {MAX_HEADER_BYTES:,} bytes; send fewer")
        self._access.check_host(request)
        if scope["path"] in _PAGE_FILES:  # other sites may link to the page
            return
        self._access.check_origin(request)
        if scope["path"] != "/health":
            scope["user"] = self._access.user_of(request)
            scope["reserve"] = scope["held"].enter_context(self._quotas[request.user].request())

    async def _generate(self, kind: Callable[[Service, bytes], RouteHandler], request: Request) -> GenerationResponse:
        handler = kind(self._service, await read_body(request, self._limits.body_timeout_s, request.scope["reserve"]))
        handler.model_name()  # raises if the model is already known not to support this request
        generation = HttpGeneration(handler.choices, self._limits.unread_bytes)
        request.scope["held"].callback(generation.cancel)
        generation.start(self._service, request.user)
        return GenerationResponse(handler, generation, lambda: self._access.user_of(request))

    async def _models(self, request: Request) -> Response:
        return json_response({"object": "list", "data": model_cards(self._service.models(), self._started)})

    async def _model(self, request: Request) -> Response:
        model = choose_model(self._service.models(), request.path_params["name"], "complete")
        return json_response(model_card(model, self._started))

    async def _metrics(self, request: Request) -> Response:
        return Response(self._service.metrics(), media_type=CONTENT_TYPE_LATEST)

    async def _health(self, request: Request) -> Response:
        """Says only whether a request would be served, since anyone may ask."""
        report = self._service.report()
        if not self._access.can_read_keys():
            status = "damaged_keys"
        elif report.ready or (report.state == "unloaded" and not report.error):  # a request loads an idle model again
            status = "ok"
        else:
            status = "stopping" if report.state in ("ready", "unloaded") else report.state
        return json_response({"status": status}, 200 if status == "ok" else 503)


def _page(name: str, media_type: str) -> Response:
    content = resources.files("kogd.frontends.http").joinpath("playground", name).read_bytes()
    return Response(content, headers=_PAGE_HEADERS, media_type=media_type)


def _no_route(error: HTTPException) -> Response:
    if allowed := (error.headers or {}).get("Allow"):
        response = ApiError(405, f"this route does not take that method; use {allowed}").response()
        response.headers["allow"] = allowed
        return response
    return ApiError(404, f"there is no such route; use /v1/models, {', '.join(_HANDLERS)}").response()

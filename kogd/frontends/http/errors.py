"""HTTP errors, in OpenAI's format."""

from http import HTTPStatus
from typing import Any

import msgspec
from starlette.responses import Response

from kogd_comm.wire.messages import Failed

_FAILURES = {
    "invalid": (400, None),
    "too_long": (400, "context_length_exceeded"),
    "denied": (403, None),
    "busy": (429, "rate_limit_exceeded"),
}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error", 501: "not_supported_error"}
_CODES = {413: "request_entity_too_large"}  # Python 3.13 renames this status
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


class ApiError(Exception):
    """`message` is one line that names the cause and the fix, and `param` the field at fault."""

    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param = status, param
        self.code = code or _CODES.get(status) or HTTPStatus(status).name.lower()

    @classmethod
    def from_failure(cls, failed: Failed) -> "ApiError":
        status, code = _FAILURES.get(failed.code, (503, None))
        return cls(status, failed.error, code=code)

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        response = json_response(self.body(), self.status)
        response.headers.update(_HEADERS.get(self.status, {}))
        return response


def invalid(param: str, complaint: str) -> ApiError:
    return ApiError(400, f"`{param}` {complaint}", param)


def unsupported(param: str, cure: str = "leave it out") -> ApiError:
    return ApiError(400, f"`{param}` is not supported with this value; {cure}", param, "unsupported_parameter")


def json_response(content: object, status: int = 200) -> Response:
    # Compact, because llama.vim looks for `"content":"` before it parses a reply.
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
    return Response(msgspec.json.encode(content), status, headers, "application/json")

"""An error message for each way in which an upstream server can fail."""

import re
import ssl

import httpx
import msgspec

from kogd.config.settings import UpstreamSettings
from kogd.errors import RequestError
from kogd_comm.terminal import printable_line
from kogd_comm.wire.messages import FailureCode

_MAX_QUOTE_CHARACTERS = 200
_PAST_CONTEXT = re.compile(r"context.(?:length|size|window)|maximum model length", re.IGNORECASE)
_TOO_LONG = re.compile(r"too long|too many tokens", re.IGNORECASE)  # also said of a time-out and of an overload
_UNKNOWN_MODEL = re.compile(
    r"model\b.{0,200}(?:not.found|not exist)|model_not_found|(?:unknown|invalid|no such) model", re.IGNORECASE
)


class UpstreamErrors:
    def __init__(self, settings: UpstreamSettings) -> None:
        self._settings = settings

    def error(self, what: str, code: FailureCode = "unavailable") -> RequestError:
        return RequestError(f"the upstream at {self._settings.url} {what}", code)

    def quote(self, text: str) -> str:
        """A server's own words, safe for a terminal and without the key, which some servers echo."""
        if key := self._settings.key:
            text = text.replace(key, "(the key)")
        printable = printable_line(text[: 4 * _MAX_QUOTE_CHARACTERS])
        return " ".join(printable.split())[:_MAX_QUOTE_CHARACTERS]

    def of_transport(self, error: httpx.HTTPError | TimeoutError, *, in_answer: bool) -> RequestError:
        if isinstance(error, TimeoutError):
            what = "froze in mid-answer" if in_answer else "gave no answer"
            return self.error(f"{what} for {self._settings.timeout_s:g} s; check its load, or raise upstream_timeout")
        if in_answer:
            return self.cut()
        cause: BaseException = error
        while not isinstance(cause, ssl.SSLError) and (deeper := cause.__cause__ or cause.__context__):
            cause = deeper
        why = self.quote(str(cause if isinstance(cause, ssl.SSLError) else error)) or type(error).__name__
        if isinstance(cause, ssl.SSLError):
            return self.error(f"failed TLS ({why}); check the URL's scheme, or name its authority in SSL_CERT_FILE")
        return self.error(f"is unreachable ({why}); start it, or correct the upstream setting")

    def cut(self) -> RequestError:
        return self.error("broke off in mid-answer; look at its log, and try again")

    def not_openai(self, what: str) -> RequestError:
        return self.error(f"{what}; set upstream to the base of an OpenAI-style API, which usually ends in /v1")

    def of_refusal(self, status: int, content: bytes, route: str, model: str | None) -> RequestError:
        """`status` is 200 for an error that came as an event of the stream."""
        words = self.quote(_message(content))
        said = f" ({words})" if words else ""
        whole = content.decode(errors="replace")
        if status in (401, 403):  # not in its own words, which may hold a part of the key
            fault = "refused the key" if self._settings.key else "needs a key"
            return self.error(f"{fault} (HTTP {status}); set upstream_key to one that it accepts")
        if 300 <= status < 400:
            return self.error(f"redirects (HTTP {status}), which kogd never follows; set upstream to the final URL")
        if status == 429:
            return self.error("is limiting requests (HTTP 429); wait, or raise your quota there", "busy")
        if status == 413 or _PAST_CONTEXT.search(whole) or (status in (400, 422) and _TOO_LONG.search(whole)):
            return self.error(f"finds the prompt too long{said}; send less text, or give it more context", "too_long")
        if model is not None and status < 500 and _UNKNOWN_MODEL.search(whole):
            return self.error(f"has no model {self.quote(model)!r}; set upstream_model to one that it lists")
        if status in (404, 405):
            return self.not_openai(f"has no {route} (HTTP {status})")
        if 400 <= status < 500:
            cure = 'set upstream_suffix = "inline"' if "suffix" in words else "check the request and its settings"
            return self.error(f"refused the request with HTTP {status}{said}; {cure}", "invalid")
        how = f"with HTTP {status}" if status != 200 else "in mid-answer"
        return self.error(f"failed {how}{said}; look at its log, and try again")


def _message(content: bytes) -> str:
    """Servers nest it in several ways. A page of HTML has none worth showing."""
    try:
        found = msgspec.json.decode(content)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return ""
    while isinstance(found, dict):
        found = found.get("error") or found.get("message") or found.get("detail")
    return found if isinstance(found, str) else ""

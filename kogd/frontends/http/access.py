"""Access control: Host and Origin checks against other sites' pages, and bearer tokens that identify users."""

import ipaddress
import logging
import re
import socket

from starlette.requests import Request

from kogd.errors import KogdError
from kogd.frontends.http.errors import ApiError
from kogd.keys import KeyStore
from kogd.keys.uses import UseRecorder

LOOPBACK_USER = "(loopback)"  # shared by callers without a token; no listed user can have this name
_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+?)\.?)(?::[0-9]{1,5})?")
_TOKEN_CURE = "get one from `kogd keys` on the daemon's machine, and send it as `Authorization: Bearer TOKEN`"


class AccessControl:
    def __init__(self, keys: KeyStore, bound_host: str, extra_hosts: tuple[str, ...]) -> None:
        self._keys, self._uses = keys, UseRecorder(keys)
        self._extra_sites = {_site(host) for host in extra_hosts}
        self._names = {"localhost", bound_host.lower(), socket.gethostname().lower()}
        self._names |= {name for site in self._extra_sites if (name := _host_name(site))}
        self._logged_fault: str | None = None

    def check_host(self, request: Request) -> None:
        """Guards against DNS rebinding: a page can point its own name here, but not an address or one of our names."""
        name = _host_name(request.headers.get("host", ""))
        if name not in self._names and _address(name) is None:
            raise ApiError(403, "the Host header is not a name of this server; add it to the `http_hosts` setting")

    def check_origin(self, request: Request) -> None:
        origin = request.headers.get("origin")
        ours = {request.headers.get("host", "").lower(), *self._extra_sites}
        is_foreign = origin is not None and not (origin.startswith(("http://", "https://")) and _site(origin) in ours)
        # A browser's plain GET, as for an image, has no Origin.
        if is_foreign or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise ApiError(403, "the request's Origin is another site; only this server's own pages may use its API")

    def user_of(self, request: Request) -> str:
        """Also called while a reply is being sent, so that revoking a token ends the reply."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        try:
            credential = self._keys.find_token(token) if token else None
            is_open = credential is None and self._keys.is_empty() and self._is_local(request)
        except KogdError as fault:
            raise self._unreadable_keys_error(fault, request) from None
        self._logged_fault = None
        if is_open:
            return LOOPBACK_USER
        if credential is None:
            cause = "the token is unknown or revoked" if token else "this server needs a token"
            raise ApiError(401, f"{cause}; {_TOKEN_CURE}", code="invalid_api_key")
        if credential.kind == "metrics" and request.scope["path"] != "/metrics":
            raise ApiError(403, f"this token is for /metrics alone; for the other routes, {_TOKEN_CURE}")
        self._uses.note(credential.proof)
        # A scraper has limits of its own, so that it cannot use up those of the user whose name it bears.
        return credential.user if credential.kind == "token" else f"(metrics) {credential.user}"

    def can_read_keys(self) -> bool:
        try:
            self._keys.is_empty()
        except KogdError:
            return False
        return True

    def _is_local(self, request: Request) -> bool:
        """A proxy connects from loopback too. It may leave no trace in the headers, but `http_hosts` declares it."""
        name = _host_name(request.headers.get("host", ""))
        return (
            request.client is not None
            and is_loopback(request.client.host)
            and (name in ("localhost", "0.0.0.0", "::") or is_loopback(name))
            and not any(header in request.headers for header in _PROXY_HEADERS)
            and not self._extra_sites
        )

    def _unreadable_keys_error(self, fault: KogdError, request: Request) -> ApiError:
        if str(fault) != self._logged_fault:
            self._logged_fault = str(fault)
            logging.getLogger("kogd").error("HTTP refuses everyone: %s", fault)
        if self._is_local(request):
            return ApiError(503, str(fault))
        return ApiError(503, "the daemon cannot read its key file; ask its administrator to look at the log")


def is_loopback(host: str) -> bool:
    return (address := _address(host)) is not None and address.is_loopback


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _site(url: str) -> str:
    """The host and any port."""
    return url.lower().split("://")[-1].rstrip("/")


def _host_name(site: str) -> str:
    match = _HOST.fullmatch(site.lower())
    return match[1] or match[2] if match else ""

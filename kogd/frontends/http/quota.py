"""Each user's share of the HTTP server: a rate, open requests, and the bytes of their bodies."""

import contextlib
from collections.abc import Callable, Iterator

from kogd.frontends.http.errors import ApiError
from kogd.frontends.http.limits import Limits
from kogd.frontends.limits import TokenBucket


class UserQuota:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._rate = TokenBucket(limits.requests_per_s, limits.request_burst)
        self._open_requests = 0
        self._open_bytes = 0

    @contextlib.contextmanager
    def request(self) -> Iterator[None]:
        limits = self._limits
        if self._rate.available() < 1:
            raise _too_many(f"you sent over {limits.requests_per_s:g} requests a second; slow down")
        self._rate.spend(1)
        if self._open_requests >= limits.open_requests:
            raise _too_many(f"you have {limits.open_requests:,} requests open; wait for one to end")
        self._open_requests += 1
        try:
            yield
        finally:
            self._open_requests -= 1

    @contextlib.contextmanager
    def body(self) -> Iterator[Callable[[int], None]]:
        """Gives the function that reserves room for more of a body, until its request ends."""
        reserved_bytes = 0

        def reserve(size_bytes: int) -> None:
            nonlocal reserved_bytes
            if self._open_bytes + size_bytes > (most := self._limits.open_body_bytes):
                raise _too_many(f"your open requests hold over {most:,} bytes; wait for one to end")
            self._open_bytes += size_bytes
            reserved_bytes += size_bytes

        try:
            yield reserve
        finally:
            self._open_bytes -= reserved_bytes


def _too_many(message: str) -> ApiError:
    return ApiError(429, message, code="rate_limit_exceeded")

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
    def request(self) -> Iterator[Callable[[int], None]]:
        """Admits a request. Gives the function that reserves room for more of its body, until the request ends."""
        limits, reserved_bytes = self._limits, 0

        def reserve(size_bytes: int) -> None:
            nonlocal reserved_bytes
            if self._open_bytes + size_bytes > limits.open_body_bytes:
                raise _too_many(f"your open requests hold over {limits.open_body_bytes:,} bytes; wait for one to end")
            self._open_bytes += size_bytes
            reserved_bytes += size_bytes

        if self._rate.available() < 1:
            raise _too_many(f"you sent over {limits.requests_per_s:g} requests a second; slow down")
        self._rate.spend(1)
        if self._open_requests >= limits.open_requests:
            raise _too_many(f"you have {limits.open_requests:,} requests open; wait for one to end")
        self._open_requests += 1
        try:
            yield reserve
        finally:
            self._open_requests -= 1
            self._open_bytes -= reserved_bytes


def _too_many(message: str) -> ApiError:
    return ApiError(429, message, code="rate_limit_exceeded")

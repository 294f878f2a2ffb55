"""The rate limiter that both front ends use."""

import time


class TokenBucket:
    """Holds at most `capacity` tokens, and gains `rate_per_s` of them. Spending may take it below zero."""

    def __init__(self, rate_per_s: float, capacity: float) -> None:
        self._rate_per_s, self._capacity = rate_per_s, capacity
        self._tokens, self._refilled_at_s = capacity, time.monotonic()

    def available(self) -> float:
        now_s = time.monotonic()
        self._tokens = min(self._capacity, self._tokens + (now_s - self._refilled_at_s) * self._rate_per_s)
        self._refilled_at_s = now_s
        return self._tokens

    def spend(self, tokens: float) -> None:
        self._tokens -= tokens

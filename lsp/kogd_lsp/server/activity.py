"""Whether the user is waiting for the model, which editors show as a sign of work."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

SLOW_S = 0.3  # a sign for quicker requests would flicker at every key


class SlowRequests:
    """`on_change` is called when `is_any_running` changes."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._slow: set[object] = set()

    @property
    def is_any_running(self) -> bool:
        return bool(self._slow)

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """Goes around the handling of one request."""
        request = object()
        timer = asyncio.get_running_loop().call_later(SLOW_S, lambda: self._update(self._slow | {request}))
        try:
            yield
        finally:
            timer.cancel()
            self._update(self._slow - {request})

    def _update(self, slow: set[object]) -> None:
        was_any_running, self._slow = self.is_any_running, slow
        if self.is_any_running != was_any_running:
            self._on_change()

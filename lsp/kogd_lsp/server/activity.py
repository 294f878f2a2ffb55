"""Whether the user is waiting for the model, which editors show as a sign of work."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

SLOW_S = 0.3  # a sign for quicker requests would flicker at every key


class SlowRequests:
    """`on_change` is called when `is_any_running` changes."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._count = 0

    @property
    def is_any_running(self) -> bool:
        return self._count > 0

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """Goes around the handling of one request."""
        is_slow = False

        def turn_slow() -> None:
            nonlocal is_slow
            is_slow = True
            self._add(1)

        timer = asyncio.get_running_loop().call_later(SLOW_S, turn_slow)
        try:
            yield
        finally:
            timer.cancel()
            if is_slow:
                self._add(-1)

    def _add(self, step: int) -> None:
        was_any_running = self.is_any_running
        self._count += step
        if self.is_any_running != was_any_running:
            self._on_change()

"""Lets eight requests run at a time, or only one once that has proved too many.

An upstream may answer one request at a time, so that the others time out in its queue, or may limit how many it takes.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kogd_comm.wire.client import DaemonError

MAX_CONCURRENT_REQUESTS = 8
_OVERLOAD_CODES = ("busy", "unavailable")

_Result = TypeVar("_Result")


class Throttle:
    def __init__(self) -> None:
        self._slots, self._alone = asyncio.Semaphore(MAX_CONCURRENT_REQUESTS), asyncio.Lock()
        self._running = 0
        self._is_idle = asyncio.Event()
        self._was_crowded = self._is_overloaded = False
        self._failure: DaemonError | None = None

    async def run(self, request: Callable[[], Awaitable[_Result]]) -> _Result:
        """A request that fails beside others is sent once more, alone. If one fails alone, so do all that follow."""
        async with self._slots:
            if not self._is_overloaded:
                try:
                    return await self._run_beside_others(request)
                except DaemonError as error:
                    if not self._was_crowded or error.code not in _OVERLOAD_CODES:
                        raise
                    self._is_overloaded = True
            async with self._alone:
                await self._is_idle.wait()
                if self._failure is None:
                    try:
                        return await request()
                    except DaemonError as error:
                        self._failure = error
                raise self._failure

    async def _run_beside_others(self, request: Callable[[], Awaitable[_Result]]) -> _Result:
        self._running += 1
        self._was_crowded |= self._running > 1
        self._is_idle.clear()
        try:
            return await request()
        finally:
            self._running -= 1
            if not self._running:
                self._is_idle.set()

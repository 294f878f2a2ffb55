"""The thread on which predictions parse and search, so that a keystroke never waits for one."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kogd_lsp.next_edit.syntax import Pause

_SLICE_S = 0.0005  # the longest that the thread holds the GIL between pauses
_BREAK_S = 0.00005

Result = TypeVar("Result")


class _AbandonedError(Exception):
    """Nobody waits for the result any more."""


class Background:
    """One thread, so that the work needs no locks."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "kogd next edit")

    async def run(self, work: Callable[[Pause], Result]) -> Result:
        """If this is cancelled, the work ends at its next pause."""
        is_abandoned, slice_end_s = False, time.perf_counter() + _SLICE_S

        def pause() -> None:
            nonlocal slice_end_s
            if is_abandoned:
                raise _AbandonedError
            if time.perf_counter() > slice_end_s:
                time.sleep(_BREAK_S)
                slice_end_s = time.perf_counter() + _SLICE_S

        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, pause)
        finally:
            is_abandoned = True

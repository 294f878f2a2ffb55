"""The threads on which predictions parse and search, so that a keystroke never waits for one."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

from kogd_lsp.next_edit.syntax import Pause

MOST_SEARCH_S = 5.0  # of CPU time

_SLICE_S = 0.0005  # the longest that a thread holds the GIL between pauses
_BREAK_S = 0.00005
_POLL_S = 0.002
_FORGOTTEN_S = 60.0

Result = TypeVar("Result")


class _AbandonedError(Exception):
    """Nobody waits for the result any more."""


class Background:
    """One thread, so that the work needs no locks."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "kogd next edit")

    async def run(self, work: Callable[[Pause], Result]) -> Result:
        """If this is cancelled, the work ends at its next pause."""
        is_wanted = True
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work, _pause_while(lambda: is_wanted))
        finally:
            is_wanted = False


class LongSearch(Generic[Result]):
    """Work that runs only while a prediction waits for it, and goes on where it was when the next one does."""

    def __init__(self, work: Callable[[Pause], Result]) -> None:
        self._is_awaited, self._result = threading.Event(), Future[Result | None]()
        threading.Thread(target=self._run, args=(work,), name="kogd search", daemon=True).start()

    def result(self, pause: Pause) -> Result | None:
        """None if it took more than `MOST_SEARCH_S`, or was left alone for a minute."""
        self._is_awaited.set()
        try:
            while wait([self._result], _POLL_S).not_done:
                pause()
        finally:
            self._is_awaited.clear()
        return self._result.result()

    def _run(self, work: Callable[[Pause], Result]) -> None:
        pause = _pause_while(lambda: self._is_awaited.wait(_FORGOTTEN_S) and time.thread_time() < MOST_SEARCH_S)
        try:
            self._result.set_result(work(pause))
        except _AbandonedError:
            self._result.set_result(None)
        except Exception as error:
            self._result.set_exception(error)


def _pause_while(is_wanted: Callable[[], bool]) -> Pause:
    slice_end_s = time.perf_counter() + _SLICE_S

    def pause() -> None:
        nonlocal slice_end_s
        if time.perf_counter() > slice_end_s:
            time.sleep(_BREAK_S)
            if not is_wanted():
                raise _AbandonedError
            slice_end_s = time.perf_counter() + _SLICE_S

    return pause

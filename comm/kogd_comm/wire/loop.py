"""The event loop that a client needs."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

_Result = TypeVar("_Result")


def run(main: Coroutine[Any, Any, _Result]) -> _Result:
    """`asyncio.run` on the selector loop, because the default loop of Windows cannot watch a ZeroMQ socket.

    On Windows this loop has no asyncio subprocesses, pipes or signal handlers: use threads for those.
    """
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        return runner.run(main)

"""The language server's link to the daemon: made when first needed, and again whenever it has lapsed."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from kogd_comm.wire.client import DaemonClient, DaemonError, DaemonLostError

Connect = Callable[[], Awaitable[DaemonClient]]


class Connection:
    def __init__(self, connect: Connect, tell_user: Callable[[str], None]) -> None:
        self._connect, self._tell_user = connect, tell_user
        self._attempt: asyncio.Task[DaemonClient] | None = None
        self._told: set[str] = set()

    def begin(self) -> asyncio.Task[DaemonClient]:
        """Connects and has the model loaded in the background, unless that is done or under way."""
        client = self._connected()
        if self._attempt is None or (client and not client.is_welcomed):
            self._attempt = asyncio.create_task(self._open(client))
            self._attempt.add_done_callback(self._check)
        return self._attempt

    async def client(self) -> DaemonClient:
        attempt = self.begin()
        # Shielded, so that a cancelled request does not abandon a daemon that is starting.
        return attempt.result() if attempt.done() else await asyncio.shield(attempt)

    def failed(self, client: DaemonClient, error: DaemonError) -> None:
        self._tell_once(str(error))
        if client is self._connected():
            self.close()

    def succeeded(self) -> None:
        """The next failure is news again."""
        self._told.clear()

    def close(self) -> None:
        if client := self._connected():
            client.close()
        elif self._attempt:
            self._attempt.cancel()
        self._attempt = None

    async def _open(self, previous: DaemonClient | None) -> DaemonClient:
        if previous:  # its daemon may only have unloaded the model, and still hold requests of other documents
            with contextlib.suppress(DaemonLostError):
                return await _greet(previous)
        return await _greet(await self._connect())

    def _connected(self) -> DaemonClient | None:
        attempt = self._attempt
        if attempt is None or not attempt.done() or attempt.cancelled() or attempt.exception():
            return None
        return attempt.result()

    def _check(self, attempt: asyncio.Task[DaemonClient]) -> None:
        if not attempt.cancelled() and (error := attempt.exception()):
            self._attempt = None
            self._tell_once(str(error))

    def _tell_once(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            self._tell_user(message)


async def _greet(client: DaemonClient) -> DaemonClient:
    try:
        await client.hello()
    except BaseException:
        client.close()
        raise
    return client

"""The language server's connection to the daemon: opened on first use, reopened when lost, and its status tracked."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal

from kogd_comm.wire.client import DaemonClient, DaemonError, DaemonLostError
from kogd_comm.wire.messages import Progress, Welcome

Connect = Callable[[], Awaitable[DaemonClient]]

WATCH_INTERVAL_S = 1.0
QUIET_S = 60.0  # the least time between two pop-ups for one kind of error
# A model that fails to load costs the daemon seconds, so keystrokes must not ask for it again and again.
_FIRST_RETRY_S, _LONGEST_RETRY_S = 1.0, 10.0
_ACTIVITIES = {
    "start": "starting",
    "download": "downloading",
    "convert": "converting",
    "load": "loading",
    "compile": "compiling for",
}


@dataclass(frozen=True)
class ConnectionStatus:
    state: Literal["ready", "loading", "offline", "error"] = "loading"
    message: str = ""
    model: str = ""
    progress: float | None = None
    warning: str = ""
    latency_ms: int | None = None


class DaemonConnection:
    """`on_status` is called on every status change. `tell_user` is called for new errors, with a rate limit."""

    def __init__(
        self,
        connect: Connect,
        on_status: Callable[[], None] = lambda: None,
        tell_user: Callable[[str], None] = lambda message: None,
    ) -> None:
        self.status = ConnectionStatus()
        self._connect, self._on_status, self._tell_user = connect, on_status, tell_user
        self._client: DaemonClient | None = None
        self._welcome: Welcome | None = None
        self._attempt: asyncio.Task[tuple[DaemonClient, Welcome]] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._told: dict[tuple[type, str], tuple[str, float]] = {}  # by kind: the last message and its time
        self._retry_at_s = self._retry_s = 0.0

    def now(self) -> tuple[DaemonClient, Welcome] | None:
        """The client and the daemon's `Welcome`, if a request could be sent right now."""
        if self._client and self._welcome and self._client.is_welcomed:
            return self._client, self._welcome
        return None

    def begin(self, *, force: bool = False) -> None:
        """Finds or starts the daemon in the background, and has it load its model. `force` skips the retry delay."""
        if self.now() or (self._attempt and not self._attempt.done()):
            return
        if self._watcher is None:
            self._show(ConnectionStatus(message="connecting to the daemon"))
            self._watcher = asyncio.create_task(self._watch())
        if force or time.monotonic() >= self._retry_at_s:
            self._start(self._open())

    async def link(self, *, force: bool = False) -> tuple[DaemonClient, Welcome]:
        """Waits until the model is loaded. Raises `DaemonError`, which has already been reported to the user."""
        if link := self.now():
            return link
        self.begin(force=force)
        assert self._attempt is not None
        # Shielded, so that a cancelled request does not abandon a daemon that is starting.
        return await asyncio.shield(self._attempt)

    def failed(self, error: DaemonError) -> None:
        self._show_error(error)
        kind, now_s = (type(error), error.code), time.monotonic()
        told, told_at_s = self._told.get(kind, ("", -math.inf))
        # A full queue is too short-lived to be worth a pop-up.
        if error.code != "busy" and str(error) != told and now_s - told_at_s >= QUIET_S:
            self._told[kind] = str(error), now_s
            self._tell_user(str(error))

    def succeeded(self, latency_ms: float) -> None:
        if self.now():
            self._told = {kind: ("", at_s) for kind, (_, at_s) in self._told.items()}  # report them again if they recur
            self._show(replace(self.status, state="ready", message="", progress=None, latency_ms=round(latency_ms)))

    def close(self) -> None:
        """A later call to `begin` reconnects, with the settings as they are then."""
        for task in filter(None, (self._attempt, self._watcher)):
            task.cancel()
        if self._client:
            self._client.close()
        self._client = self._attempt = self._watcher = None
        self._retry_at_s = self._retry_s = 0.0

    def _start(self, opening: Awaitable[tuple[DaemonClient, Welcome]]) -> None:
        self._attempt = asyncio.ensure_future(opening)
        self._attempt.add_done_callback(self._check)

    def _check(self, attempt: asyncio.Task[tuple[DaemonClient, Welcome]]) -> None:
        if attempt.cancelled() or (error := attempt.exception()) is None:
            return
        if not isinstance(error, DaemonError):
            raise error
        if not isinstance(error, DaemonLostError):
            self._retry_s = min(max(2 * self._retry_s, _FIRST_RETRY_S), _LONGEST_RETRY_S)
            self._retry_at_s = time.monotonic() + self._retry_s
        self.failed(error)

    async def _open(self) -> tuple[DaemonClient, Welcome]:
        if self._client and self.status.state == "ready":  # perhaps the model was only unloaded
            with contextlib.suppress(DaemonLostError):
                return await self._greet(self._client)
        if self._client:
            self._client.close()
            self._client = None
        self._client = await self._connect()  # this rereads the settings, which the user may have fixed
        return await self._greet(self._client)

    async def _greet(self, client: DaemonClient) -> tuple[DaemonClient, Welcome]:
        self._welcome = None
        self._welcome = welcome = await client.hello(self._show_progress)
        self._retry_at_s = self._retry_s = 0.0
        self._show(ConnectionStatus("ready", model=welcome.model, warning=welcome.warning))
        return client, welcome

    async def _watch(self) -> None:
        """Keeps the status current while the user is idle. It starts no daemon and loads no model, since that would
        undo `kogd stop` and the idle unload."""
        while True:
            await asyncio.sleep(WATCH_INTERVAL_S)
            client, attempt = self._client, self._attempt
            if client is None or attempt is None or not attempt.done() or self.now():
                continue
            try:
                report = await client.status()
            except DaemonError as error:
                if attempt is self._attempt:
                    self._show_error(error)
                continue
            if attempt is not self._attempt:
                continue
            if report.state == "unloaded":  # a handshake would load the model again
                self._show(replace(self.status, state="ready", message="the model is unloaded; typing loads it"))
            elif report.ready or (report.state == "loading" and not report.error):
                if time.monotonic() >= self._retry_at_s:
                    self._start(self._greet(client))
            elif report.error:
                self._show_error(DaemonError(report.error))

    def _show_progress(self, progress: Progress) -> None:
        fraction = round(min(progress.done / progress.total, 1.0), 2) if progress.total else None
        activity = f"{_ACTIVITIES.get(progress.stage, progress.stage)} {progress.model}"
        if progress.stage == "download":
            activity += f" ({progress.total / 1e9:.1f} GB)"
        self._show(ConnectionStatus("loading", activity, progress.model, fraction))

    def _show_error(self, error: DaemonError) -> None:
        state: Literal["offline", "error"] = "offline" if isinstance(error, DaemonLostError) else "error"
        self._show(replace(self.status, state=state, message=str(error), progress=None))

    def _show(self, status: ConnectionStatus) -> None:
        if status != self.status:
            self.status = status
            self._on_status()

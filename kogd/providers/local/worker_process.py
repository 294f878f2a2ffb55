"""The daemon's handle on one worker process."""

import asyncio
import contextlib
import socket
import subprocess
import sys
from collections.abc import AsyncIterator

from kogd.errors import KogdError
from kogd.processes import child_environment, describe_exit, module_command
from kogd_comm.wire.worker_messages import LENGTH, Command, Event, events, framed

_EXIT_WAIT_S = 2.0


class WorkerEndedError(KogdError):
    """The worker is gone, or has said that it is going."""

    def __init__(self, reason: str, *, memory_taken: bool = False) -> None:
        super().__init__(reason)
        self.memory_taken = memory_taken


class WorkerHungError(WorkerEndedError):
    """The worker has work, and has said nothing for too long."""


class WorkerProcess:
    def __init__(
        self, process: subprocess.Popen[bytes], reader: asyncio.StreamReader, writer: asyncio.StreamWriter, name: str
    ) -> None:
        self.process, self._reader, self._writer, self._name = process, reader, writer, name
        self._watchdog_s: float | None = None
        self._waiting: asyncio.Timeout | None = None
        self._failure: WorkerEndedError | None = None

    def send(self, command: Command) -> None:
        self._writer.write(framed(command))

    def expect_events(self, watchdog_s: float | None) -> None:
        """From now on, a silence of this length ends the worker. None is for a worker with nothing to do."""
        self._watchdog_s = watchdog_s
        if self._waiting is not None and not self._waiting.expired():
            self._waiting.reschedule(watchdog_s and asyncio.get_running_loop().time() + watchdog_s)

    def fail(self, error: WorkerEndedError) -> None:
        """Ends the worker for a fault elsewhere, which `receive` then raises."""
        self._failure = self._failure or error
        self.process.kill()

    async def receive(self) -> Event:
        try:
            async with asyncio.timeout(self._watchdog_s) as self._waiting:
                (length,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
                return events.decode(await self._reader.readexactly(length))
        except TimeoutError:
            raise WorkerHungError(f"{self._name} hung for {self._watchdog_s:g} s") from None
        except (asyncio.IncompleteReadError, ConnectionError):
            self._waiting = None  # `expect_events` may be called during the wait below
            raise self._failure or WorkerEndedError(f"{self._name} {await self._describe_end()}") from None
        finally:
            self._waiting = None

    async def _describe_end(self) -> str:
        try:
            status = await asyncio.to_thread(self.process.wait, _EXIT_WAIT_S)
        except subprocess.TimeoutExpired:
            return "closed its socket"
        return describe_exit(status)


def start_worker() -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            module_command("kogd.worker", str(theirs.fileno())),
            env=child_environment(),
            stdin=subprocess.PIPE,  # never written: its closing tells the worker that the daemon has died
            stdout=sys.stderr,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C is for the daemon alone
        )
    return process, ours


@contextlib.asynccontextmanager
async def worker_process(name: str = "the worker") -> AsyncIterator[WorkerProcess]:
    """On leaving, the process has ended, so its memory is free for a successor."""
    process, ours = start_worker()
    try:
        reader, writer = await asyncio.open_connection(sock=ours)
        with contextlib.closing(writer):
            yield WorkerProcess(process, reader, writer, name)
    finally:
        process.kill()
        await asyncio.to_thread(process.communicate)

"""Starts and watches a replica's other tensor-parallel ranks. If one rank ends, all of them are ended."""

import asyncio
import contextlib
import logging
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import msgspec

from kogd.config.settings import Settings, load_command
from kogd.errors import KogdError
from kogd.processes import child_environment, module_command
from kogd.providers.local.worker_process import WorkerEndedError, WorkerProcess, start_worker, worker_process
from kogd_comm.wire.worker_messages import Load, Refused, framed

_DISMISSAL_TIMEOUT_S = 60.0
_MOST_FAILED_STARTS = 3
_log = logging.getLogger("kogd")


class RankRefusedError(WorkerEndedError):
    """A follower has said why it cannot go on, and how to fix that."""


@contextlib.contextmanager
def _local_commands(settings: Settings, replica: int = 0) -> Iterator[list[Load]]:
    """A `Load` for each rank. They rendezvous in a file that only this user can open."""
    with tempfile.TemporaryDirectory(prefix="kogd-ranks-", ignore_cleanup_errors=True) as folder:
        commands = (load_command(settings, "complete", replica, rank) for rank in range(settings.tp))
        yield [msgspec.structs.replace(command, rendezvous=str(Path(folder) / "store")) for command in commands]


@contextlib.asynccontextmanager
async def local_followers(
    leader: WorkerProcess, command: Load, settings: Settings, replica: int
) -> AsyncIterator[tuple[Load, tuple[int, ...]]]:
    """Yields rank 0's `Load` and the followers' pids. If a follower ends, rank 0 is killed."""
    if command.ranks == 1 or settings.torchrun is not None:
        yield command, ()
        return

    async def watch(follower: _Follower) -> None:
        leader.fail(await follower.end())

    async with contextlib.AsyncExitStack() as stack:
        command, *other_commands = stack.enter_context(_local_commands(settings, replica))
        followers = [await stack.enter_async_context(_following(other, settings)) for other in other_commands]
        for follower in followers:
            stack.callback(asyncio.create_task(watch(follower)).cancel)
        # All at once, or each would have time to report the end of the one before.
        for worker in (leader, *(follower.worker for follower in followers)):
            stack.callback(worker.process.kill)
        yield command, tuple(follower.worker.process.pid for follower in followers)


@contextlib.contextmanager
def unwatched_followers(settings: Settings) -> Iterator[Load]:
    """For a process that is rank 0 itself, and has its own deadlines. Yields its `Load`."""
    with _local_commands(settings) as (command, *other_commands), contextlib.ExitStack() as stack:
        for other in other_commands:
            process, link = start_worker()
            stack.enter_context(process)
            stack.callback(process.kill)
            with link:
                link.sendall(framed(other))
        yield command


async def keep_following(settings: Settings) -> None:
    """All that a rank above 0 does under torchrun: it gives each of the daemon's workers a new follower."""
    command, failed_starts = load_command(settings), 0
    if (task := asyncio.current_task()) is not None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    _log.info("rank %d of %d follows the daemon, which is rank 0", command.rank, command.ranks)
    with contextlib.suppress(asyncio.CancelledError):
        while True:
            async with _following(command, settings) as follower:
                error = await follower.end()
            if follower.worker.process.returncode == 0:
                _log.info("rank %d ends, as the daemon has", command.rank)
                return
            failed_starts = 0 if follower.has_joined else failed_starts + 1
            if failed_starts == _MOST_FAILED_STARTS:
                raise KogdError(str(error))
            _log.info("%s; waiting for the daemon's next worker", error)


async def dismiss_followers() -> None:
    """Under torchrun they cannot otherwise tell a daemon that has stopped from one that has unloaded its model."""
    with contextlib.suppress(subprocess.TimeoutExpired):
        command = module_command("kogd.worker.dismissal")
        await asyncio.to_thread(subprocess.run, command, env=child_environment(), timeout=_DISMISSAL_TIMEOUT_S)


class _Follower:
    def __init__(self, worker: WorkerProcess, command: Load, watchdog_s: float) -> None:
        self.worker, self.has_joined = worker, False
        self._rank, self._watchdog_s = command.rank, watchdog_s

    async def end(self) -> WorkerEndedError:
        """Waits until it fails, freezes or exits."""
        try:
            while not isinstance(event := await self.worker.receive(), Refused):
                self.has_joined = True
                self.worker.expect_events(self._watchdog_s)
        except WorkerEndedError as error:
            return error
        return RankRefusedError(f"rank {self._rank}: {event.error}", memory_taken=event.memory_taken)


@contextlib.asynccontextmanager
async def _following(command: Load, settings: Settings) -> AsyncIterator[_Follower]:
    async with worker_process(f"rank {command.rank}") as worker:
        worker.send(command)
        yield _Follower(worker, command, settings.watchdog_s)

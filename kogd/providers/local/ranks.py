"""Starts and watches the ranks that follow a worker. A group lives and dies as one."""

import asyncio
import contextlib
import logging
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import msgspec

from kogd.config.settings import Settings, load_order
from kogd.errors import KogdError
from kogd.processes import child_environment, module_command
from kogd.providers.local.worker_process import WorkerEndedError, WorkerProcess, start_worker, worker_process
from kogd_comm.wire.worker_messages import Load, Refused, framed

_DISMISSAL_TIMEOUT_S = 60.0
_MOST_FAILED_STARTS = 3
_log = logging.getLogger("kogd")


class RankRefusedError(WorkerEndedError):
    """A follower has said why it cannot go on, with the cure."""


@contextlib.contextmanager
def _local_orders(settings: Settings, replica: int = 0) -> Iterator[list[Load]]:
    """For each rank. They meet in a file that only this user can open."""
    with tempfile.TemporaryDirectory(prefix="kogd-ranks-", ignore_cleanup_errors=True) as folder:
        orders = (load_order(settings, "complete", replica, rank) for rank in range(settings.tp))
        yield [msgspec.structs.replace(order, rendezvous=str(Path(folder) / "store")) for order in orders]


@contextlib.asynccontextmanager
async def local_followers(
    leader: WorkerProcess, order: Load, settings: Settings, replica: int
) -> AsyncIterator[tuple[Load, tuple[int, ...]]]:
    """Gives the leader's order and the followers' pids. One that ends takes the leader with it."""
    if order.ranks == 1 or settings.torchrun is not None:
        yield order, ()
        return

    async def watch(follower: _Follower) -> None:
        leader.fail(await follower.end())

    async with contextlib.AsyncExitStack() as stack:
        order, *other_orders = stack.enter_context(_local_orders(settings, replica))
        followers = [await stack.enter_async_context(_following(other, settings)) for other in other_orders]
        for follower in followers:
            stack.callback(asyncio.create_task(watch(follower)).cancel)
        # All at once, or each would have time to report the end of the one before.
        for worker in (leader, *(follower.worker for follower in followers)):
            stack.callback(worker.process.kill)
        yield order, tuple(follower.worker.process.pid for follower in followers)


@contextlib.contextmanager
def unwatched_followers(settings: Settings) -> Iterator[Load]:
    """For a process that is rank 0 itself, and has its own deadlines. Gives its order."""
    with _local_orders(settings) as (order, *other_orders), contextlib.ExitStack() as stack:
        for other in other_orders:
            process, link = start_worker()
            stack.enter_context(process)
            stack.callback(process.kill)
            with link:
                link.sendall(framed(other))
        yield order


async def keep_following(settings: Settings) -> None:
    """All that a rank above 0 does under torchrun: it gives each of the daemon's workers a new follower."""
    order, failed_starts = load_order(settings), 0
    if (task := asyncio.current_task()) is not None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    _log.info("rank %d of %d follows the daemon, which is rank 0", order.rank, order.ranks)
    with contextlib.suppress(asyncio.CancelledError):
        while True:
            async with _following(order, settings) as follower:
                error = await follower.end()
            if follower.worker.process.returncode == 0:
                _log.info("rank %d ends, as the daemon has", order.rank)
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
    def __init__(self, worker: WorkerProcess, order: Load, patience_s: float) -> None:
        self.worker, self.has_joined = worker, False
        self._rank, self._patience_s = order.rank, patience_s

    async def end(self) -> WorkerEndedError:
        """Waits until it fails, freezes or exits."""
        try:
            while not isinstance(event := await self.worker.receive(), Refused):
                self.has_joined = True
                self.worker.expect_events(self._patience_s)
        except WorkerEndedError as error:
            return error
        return RankRefusedError(f"rank {self._rank}: {event.error}", memory_taken=event.memory_taken)


@contextlib.asynccontextmanager
async def _following(order: Load, settings: Settings) -> AsyncIterator[_Follower]:
    async with worker_process(f"rank {order.rank}") as worker:
        worker.send(order)
        yield _Follower(worker, order, settings.patience_s)

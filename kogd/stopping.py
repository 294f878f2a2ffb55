"""Stopping this user's daemons: by asking, or by signals if one does not answer."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from kogd.config.settings import address_of
from kogd.errors import KogdError
from kogd.frontends.zmq.private_socket import daemon_lock
from kogd_comm.wire.client import DaemonClient, DaemonLostError, NoDaemonError

if TYPE_CHECKING:
    import psutil

_ANSWER_TIMEOUT_S = 10.0
_EXIT_TIMEOUT_S = 5.0
_KILL_TIMEOUT_S = 30.0  # a worker may take long to give back a large model's memory
_POLL_S = 0.02


@dataclass(frozen=True)
class StoppedDaemon:
    pid: int
    was_killed: bool


async def stop_daemon_at(socket: Path) -> StoppedDaemon | None:
    """Returns once the daemon and its workers have ended. None if there was no daemon."""
    report = None
    try:
        with contextlib.closing(DaemonClient(address_of(socket))) as client:
            # ZeroMQ's own thread goes on answering heartbeats in a daemon whose event loop is stuck.
            report = await asyncio.wait_for(client.stop(), _ANSWER_TIMEOUT_S)
    except NoDaemonError:  # but one whose socket was deleted may live on
        pass
    except (DaemonLostError, TimeoutError):
        if pid := await _kill_owner(socket):
            return StoppedDaemon(pid, was_killed=True)
        if socket.exists():  # otherwise it was exiting as we asked
            cure = "end whatever listens there"
            raise KogdError(f"{address_of(socket)} gives no answer, and no daemon of yours holds it; {cure}") from None
    is_forwarded = report is not None and report.address != address_of(socket)  # its lock is on another host
    if not is_forwarded and not await _lock_comes_free(socket) and (pid := await _kill_owner(socket)):
        return StoppedDaemon(pid, was_killed=True)
    return None if report is None else StoppedDaemon(report.pid, was_killed=False)


async def _lock_comes_free(socket: Path) -> bool:
    lock, deadline = daemon_lock(socket), time.monotonic() + _EXIT_TIMEOUT_S
    while Path(lock.lock_file).exists():
        with contextlib.suppress(filelock.Timeout), lock.acquire(blocking=False):
            break
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_POLL_S)
    return True


async def _kill_owner(socket: Path) -> int | None:
    """Kills the daemon that owns `socket`, with its workers, and returns its pid.

    No pid is stored, so none can be stale, and psutil compares a process's start time before it sends a signal.
    """
    import psutil  # only a frozen daemon is worth its import time

    if (daemon := next((process for process in psutil.process_iter() if _owns(process, socket)), None)) is None:
        return None
    family = [daemon]
    with contextlib.suppress(psutil.NoSuchProcess):
        family += daemon.children(recursive=True)
    deadline = time.monotonic() + _KILL_TIMEOUT_S
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            # Its first thread is a zombie while the others still hold its memory and its lock.
            while process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1):
                if time.monotonic() > deadline:
                    raise KogdError(f"process {process.pid} was killed but has not ended; check the GPU's driver")
                await asyncio.sleep(_POLL_S)
    return int(daemon.pid)


def _owns(process: "psutil.Process", socket: Path) -> bool:
    """Whether it is this user's, has the daemon's lock file open, and is bound to the socket.

    Either of the last two alone is not enough: another `kogd stop` opens the lock, and ssh binds a forwarded socket.
    """
    import psutil

    lock_file = str(Path(daemon_lock(socket).lock_file).resolve())
    try:
        return (
            process.uids().real == psutil.Process().uids().real
            and any(file.path == lock_file for file in process.open_files())
            and any(connection.laddr == str(socket) for connection in process.net_connections("unix"))
        )
    except psutil.Error:  # it has ended, or is not ours to inspect
        return False

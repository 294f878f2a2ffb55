"""Finding the local daemon, and starting, replacing or stopping it."""

import asyncio
import contextlib
import importlib.util
import subprocess
import time
from collections.abc import AsyncIterator
from pathlib import Path

import filelock

from kogd import __version__, paths
from kogd.daemon.listener import daemon_lock
from kogd.errors import KogdError, describe_os_error
from kogd.processes import child_environment, module_command
from kogd.settings import DEFAULT_SOURCE, Settings, address_of, load_settings
from kogd_comm.wire.client import DaemonClient, DaemonError, DaemonLostError, NoDaemonError
from kogd_comm.wire.messages import Report

_START_TIMEOUT_S = 60.0
_LOCK_POLL_S = 0.02
_ENGINE_MODULES = ("numpy", "tokenizers", "torch")


async def connect() -> DaemonClient:
    """A client of the configured daemon, or of the local one, which is started or replaced if need be."""
    try:
        settings = load_settings()
        if settings.connect is None:
            await _ensure_daemon(settings)
    except KogdError as error:
        raise DaemonError(str(error)) from None
    except OSError as error:
        raise DaemonError(describe_os_error(error)) from None
    return DaemonClient(daemon_address(settings))


def daemon_address(settings: Settings) -> str:
    return settings.connect or address_of(settings.socket)


async def ask_status(address: str) -> Report:
    with contextlib.closing(DaemonClient(address)) as client:
        return await client.status()


async def stop_daemon(address: str) -> Report:
    with contextlib.closing(DaemonClient(address)) as client:
        report = await client.stop()
    if report.address == address:  # not so through a forwarded socket, whose lock is on another host
        async with _holding(daemon_lock(Path(address.removeprefix(paths.IPC_SCHEME))), "the daemon did not exit"):
            pass
    return report


@contextlib.asynccontextmanager
async def making_way(settings: Settings) -> AsyncIterator[None]:
    """For `kogd serve`, which binds inside this: a daemon that a client started gives way, a person's does not."""
    paths.prepare_socket_folder(settings.socket)
    async with _starting(settings):
        if (report := await _find(settings)) is not None:
            if not report.automatic:
                raise KogdError(f"a daemon (pid {report.pid}) is already running; end it with `kogd stop`")
            await _retire(settings)
        yield


def require_model_source(settings: Settings) -> None:
    if settings.model != "none":
        require_engine()
    elif settings.upstream is None:
        raise KogdError("with the model none, only an upstream can answer; set upstream, or name a model")


def require_engine() -> None:
    if not all(importlib.util.find_spec(module) for module in _ENGINE_MODULES):
        raise KogdError(
            "this kogd has no engine; install it with the [engine] extra, join a team's daemon with `kogd keys join`, "
            "or set upstream, with the model none"
        )


async def _ensure_daemon(settings: Settings) -> None:
    paths.prepare_socket_folder(settings.socket)
    async with _starting(settings):
        report = await _find(settings)
        if report is not None and not _is_stale(report, settings):
            return
        require_model_source(settings)
        if report is not None:
            await _retire(settings)
        await _start()


def _is_stale(report: Report, settings: Settings) -> bool:
    if not report.automatic:
        return False
    if (report.kogd_version, report.config_digest) != (__version__, settings.config_digest):
        return True
    # A client with no wish of its own takes any daemon that works. Otherwise an editor and a shell with
    # different variables would keep replacing each other's.
    return any(
        report.settings.get(name) != choice.text and (choice.source != DEFAULT_SOURCE or report.error is not None)
        for name, choice in settings.choices.items()
    )


async def _find(settings: Settings) -> Report | None:
    try:
        return await ask_status(address_of(settings.socket))
    except NoDaemonError:
        return None
    except DaemonLostError:
        if not settings.socket.exists():  # it was exiting as we asked
            return None
        raise


async def _retire(settings: Settings) -> None:
    with contextlib.suppress(DaemonLostError):  # it may be exiting already; its successor waits for the lock
        await stop_daemon(address_of(settings.socket))


async def _start() -> None:
    log = paths.log_file()
    log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if log.exists():
        log.replace(log.with_suffix(".log.1"))
    with log.open("ab") as log_stream:
        process = subprocess.Popen(
            module_command("kogd.daemon"),
            env=child_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log_stream,
            start_new_session=True,
        )
    try:
        refusal, _ = await asyncio.to_thread(process.communicate, timeout=_START_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise KogdError(f"the daemon did not start within {_START_TIMEOUT_S:g} s; see {log}") from None
    if refusal or process.returncode:
        raise KogdError(refusal.decode(errors="replace").strip() or f"the daemon could not start; see {log}")


def _starting(settings: Settings) -> contextlib.AbstractAsyncContextManager[None]:
    """Racing clients take turns here, so that all but the first find a daemon."""
    lock = filelock.FileLock(f"{settings.socket}.start", mode=0o600)
    return _holding(lock, "another kogd is still starting the daemon")


@contextlib.asynccontextmanager
async def _holding(lock: filelock.BaseFileLock, cause_of_delay: str) -> AsyncIterator[None]:
    deadline = time.monotonic() + _START_TIMEOUT_S
    while not lock.is_locked:
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            if time.monotonic() > deadline:
                raise KogdError(f"{cause_of_delay}; end the process that holds {lock.lock_file}") from None
            await asyncio.sleep(_LOCK_POLL_S)
    try:
        yield
    finally:
        lock.release()

"""Finding the daemon, and starting, replacing or stopping a local one."""

import asyncio
import contextlib
import dataclasses
import importlib.util
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path

import filelock

from kogd import __version__, paths
from kogd.daemon.private_socket import daemon_lock
from kogd.errors import INSTALL_ENGINE, KogdError, describe_os_error
from kogd.keys.membership import load_membership
from kogd.processes import child_environment, module_command
from kogd.settings import DEFAULT_SOURCE, Settings, address_of, load_settings
from kogd_comm.wire.client import DaemonClient, DaemonError, DaemonLostError, NoDaemonError
from kogd_comm.wire.link import TCP_SCHEME
from kogd_comm.wire.messages import Report
from kogd_lsp.preferences import Preferences

_START_TIMEOUT_S = 60.0
_LOCK_POLL_S = 0.02
_ENGINE_MODULES = ("numpy", "tokenizers", "torch")
_CLIENT_SETTINGS = {"connect", *(field.name for field in dataclasses.fields(Preferences))}


async def connect() -> DaemonClient:
    """A client of the configured or joined daemon, or of the local one, which is started or replaced if need be."""
    try:
        settings = load_settings()
        if chosen_address(settings) is None:
            await _ensure_daemon(settings)
        return client_of(daemon_address(settings))
    except KogdError as error:
        raise DaemonError(str(error)) from None
    except OSError as error:
        raise DaemonError(describe_os_error(error)) from None


def chosen_address(settings: Settings) -> str | None:
    """None leaves it to this user's own daemon."""
    if settings.connect is None:
        return membership.address if (membership := load_membership()) else None
    # A shared box names its team's daemon for everyone, and that daemon's owner needs no key to it.
    is_for_everyone = settings.choices["connect"].source == str(paths.config_files()[1])
    if is_for_everyone and sys.platform != "win32" and paths.keys_file().exists() and settings.socket.exists():
        return address_of(settings.socket)
    return settings.connect


def daemon_address(settings: Settings) -> str:
    return chosen_address(settings) or address_of(settings.socket)


def client_of(address: str) -> DaemonClient:
    """The joined team's key goes with any TCP address, which may be a tunnel's. Only that team's daemon can read it."""
    if address.startswith(TCP_SCHEME):
        return DaemonClient(address, keys=membership.keys if (membership := load_membership()) else None)
    if sys.platform == "win32":
        raise KogdError(f"Windows cannot use {address}; remove that setting, and join a team with `kogd keys join`")
    return DaemonClient(address)


async def ask_status(address: str) -> Report:
    with contextlib.closing(client_of(address)) as client:
        return await client.status()


async def stop_daemon(address: str) -> Report:
    """Nobody can stop a daemon over TCP, so for such an address this stops the user's own, if there is one."""
    if address.startswith(TCP_SCHEME):
        with contextlib.suppress(NoDaemonError):
            if sys.platform != "win32":
                return await stop_daemon(address_of(load_settings().socket))
        raise KogdError(f"the daemon at {address} is a team's, which only its owner can stop; you run none of your own")
    with contextlib.closing(client_of(address)) as client:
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
        if (report := await find_local(settings)) is not None:
            if not report.automatic:
                raise KogdError(f"a daemon (pid {report.pid}) is already running; end it with `kogd stop`")
            await _retire(settings)
        yield


async def retire_automatic(settings: Settings) -> None:
    """Stops the local daemon if a client started it."""
    with contextlib.suppress(DaemonError):
        if sys.platform != "win32" and (report := await find_local(settings)) is not None and report.automatic:
            await _retire(settings)


def has_engine() -> bool:
    return all(importlib.util.find_spec(module) for module in _ENGINE_MODULES)


def require_startable(settings: Settings) -> None:
    """Raises unless a client may start a daemon with these settings."""
    if settings.listen_tcp is not None:  # what one editor starts, the next may replace under the team's feet
        raise KogdError(f"the team's daemon for {settings.listen_tcp} is not running; start it with `kogd serve`")
    require_model_source(settings)


def require_model_source(settings: Settings) -> None:
    if settings.model != "none":
        require_engine()
    elif settings.upstream is None:
        raise KogdError("with the model none, only an upstream can answer; set upstream, or name a model")
    elif settings.refactor_model not in ("auto", "none", "upstream") and not has_engine():
        raise KogdError(f"this kogd has no engine for refactor_model; set that to upstream, or {INSTALL_ENGINE}")


def require_engine() -> None:
    if not has_engine():
        raise KogdError(
            f"this kogd has no engine; {INSTALL_ENGINE}, or join a team's daemon with `kogd keys join`, "
            "or set upstream, with the model none"
        )


async def _ensure_daemon(settings: Settings) -> None:
    paths.prepare_socket_folder(settings.socket)
    async with _starting(settings):
        report = await find_local(settings)
        if report is not None and not _is_stale(report, settings):
            return
        require_startable(settings)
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
        if name not in _CLIENT_SETTINGS
    )


async def find_local(settings: Settings) -> Report | None:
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

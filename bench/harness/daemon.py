"""A real `kogd serve`, private to one run of the benchmark."""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.harness import BenchmarkError
from kogd.config.settings import address_of
from kogd_comm.wire.client import DaemonClient, NoDaemonError
from kogd_comm.wire.messages import Report, Welcome

_EXIT_TIMEOUT_S = 10


def private_environment(folder: Path) -> dict[str, str]:
    """Keeps the user's own daemon and settings out of the run."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KOGD_")}
    address = address_of(folder / "daemon.sock")
    return environment | {"KOGD_HOME": str(folder), "KOGD_LISTEN": address, "KOGD_CONNECT": address}


def replay_environment(folder: Path) -> dict[str, str]:
    return private_environment(folder) | {
        "_KOGD_ENGINE_LOADER": "bench.harness.replay.loader:load",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])),
    }


@contextlib.contextmanager
def running(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Ends the process on the way out."""
    with process:
        try:
            yield
        finally:
            process.terminate()
            try:
                process.wait(_EXIT_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()


def start_daemon(environment: dict[str, str], flags: dict[str, str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "kogd", "serve", *(f"--{name}={value}" for name, value in flags.items())]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, env=environment)


async def wait_until_ready(daemon: subprocess.Popen[bytes], address: str) -> tuple[Welcome, Report]:
    with contextlib.closing(DaemonClient(address)) as client:
        while daemon.poll() is None:
            try:
                return await client.hello(), await client.status()
            except NoDaemonError:
                await asyncio.sleep(0.05)
    raise BenchmarkError("the daemon exited; its reason is above")

"""Runs the real `kogd` command in a home of its own."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import psutil

from kogd.config.settings import address_of, load_settings
from kogd.errors import KogdError
from kogd.launcher import stop_daemons
from kogd_comm.wire.client import DaemonClient, DaemonError, NoDaemonError
from kogd_comm.wire.messages import Complete

ROOT = Path(__file__).parents[2]
PATIENCE_S = 120  # only ever reached by a failing test
# These variables give a daemon workers that start in a tenth of the time, for tests that need no engine.
SCRIPTED = {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests/daemon/stand_in"), str(ROOT)])}


class Kogd:
    def __init__(self, home, **variables):
        self.home = home
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("KOGD_")}
        self.environment |= {"KOGD_HOME": str(home), "XDG_CONFIG_DIRS": str(home / "system"), "KOGD_DEVICE": "cpu"}
        self.environment |= {"KOGD_BACKEND": "torch"}  # `auto` would take llama.cpp; a test that means it says so
        self.environment |= {"OMP_NUM_THREADS": "1"}  # tiny models gain nothing from threads that spin
        self.environment |= {name: str(value) for name, value in variables.items()}
        self._started = []
        self._address = None

    def start(self, *arguments, **variables):
        process = subprocess.Popen(
            [sys.executable, "-m", "kogd", *map(str, arguments)],
            env=self.environment | {name: str(value) for name, value in variables.items()},
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._started.append(process)
        return process

    def run(self, *arguments, **variables):
        return finish(self.start(*arguments, **variables))

    def json(self, *arguments, **variables):
        result = self.run(*arguments, "--json", **variables)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    @property
    def address(self):
        if self._address is None:
            with mock.patch.dict(os.environ, self.environment, clear=True):
                self._address = address_of(load_settings().socket)
        return self._address

    def talk(self, conversation, **options):
        async def main():
            with contextlib.closing(DaemonClient(self.address, **options)) as client:
                return await asyncio.wait_for(conversation(client), PATIENCE_S)

        return asyncio.run(main())

    def report(self):
        with contextlib.suppress(NoDaemonError):
            return self.talk(DaemonClient.status)

    def wait_for(self, state):
        return eventually(lambda: (report := self.report()) and report.state == state and report)

    def complete(self, **fields):
        """The text, and the `Finished`."""
        return self.talk(lambda client: collect(client, request(**fields)))

    def close(self):
        try:
            # The command would cost a new interpreter. A thread, since Playwright may hold this one's event loop.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, stop_daemons(self.address)).result()
        except (KogdError, DaemonError):  # only the command can see past broken settings
            self.run("stop")
        for process in self._started:
            with process:
                process.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def finish(process):
    stdout, stderr = process.communicate(timeout=PATIENCE_S)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def request(**fields):
    return Complete(**{"path": "a.py", "prefix": ("x = 1\n",), "typed": "y", "suffix": "", "max_tokens": 8} | fields)


async def collect(client, message):
    *chunks, finished = [reply async for reply in client.complete(message)]
    return "".join(chunk.text for chunk in chunks), finished


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def error_line(result):
    """Checks that a command failed with one line, apart from any progress bars, and returns that line."""
    lines = [line for line in result.stderr.splitlines() if not line.startswith("kogd: loading ")]
    assert result.returncode != 0 and result.stdout == "" and len(lines) == 1, result
    assert "unexpected" not in lines[0]
    return lines[0]

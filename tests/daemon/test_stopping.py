"""`kogd stop` ends a daemon that does not answer, and nothing else."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kogd import launcher, stopping
from kogd.errors import KogdError
from tests.daemon.harness import SCRIPTED, has_ended


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(stopping, "_ANSWER_TIMEOUT_S", 0.3)
    monkeypatch.setattr(stopping, "_EXIT_TIMEOUT_S", 0.3)


def socket_of(kogd):
    return Path(kogd.address.removeprefix("ipc://"))


@pytest.mark.parametrize("fault", ["stopped", "stopped, with its socket deleted", "stuck in its event loop"])
def test_a_frozen_daemon_is_killed_with_its_worker(kogd, tiny_model, place, fault):
    kogd.json("complete", place, KOGD_MODEL=tiny_model, **SCRIPTED)
    report, config = kogd.report(), kogd.home / "config.toml"
    os.kill(report.worker_pid, signal.SIGSTOP)
    if fault == "stuck in its event loop":
        os.mkfifo(config)  # opening it blocks, and ZeroMQ's thread goes on answering heartbeats
    else:
        os.kill(report.pid, signal.SIGSTOP)
    if fault.endswith("deleted"):
        socket_of(kogd).unlink()
    assert asyncio.run(launcher.stop_daemons(kogd.address)) == [stopping.StoppedDaemon(report.pid, was_killed=True)]
    assert has_ended(report.pid) and has_ended(report.worker_pid) and kogd.report() is None


def test_no_other_process_is_signalled(kogd):
    """One listens at the socket in silence, as a dead ssh tunnel would. Another has the lock file open."""
    socket = socket_of(kogd)
    socket.parent.mkdir(exist_ok=True)
    Path(f"{socket}.lock").touch()
    programs = [
        f"import socket; held = socket.socket(socket.AF_UNIX); held.bind({str(socket)!r}); held.listen()",
        f"held = open({f'{socket}.lock'!r})",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    others = [subprocess.Popen([sys.executable, "-uc", f"{code}; print(); input()"], **pipes) for code in programs]
    for process in others:
        process.stdout.readline()
    with pytest.raises(KogdError, match="no daemon of yours holds it"):
        asyncio.run(launcher.stop_daemons(kogd.address))
    for process in others:
        process.communicate(b"\n")
    assert [process.returncode for process in others] == [0, 0]

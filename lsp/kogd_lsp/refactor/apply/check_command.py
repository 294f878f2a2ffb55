"""Runs the user's `--check` command."""

import contextlib
import os
import signal
import subprocess
import sys

from kogd_lsp.refactor.apply.interrupts import Interrupts

_POLL_S = 0.1
_GRACE_S = 2.0


def run_check(command: str, interrupts: Interrupts) -> int:
    """Returns the command's exit status. Its output goes to stderr, since stdout is for the diff."""
    sys.stderr.flush()
    with interrupts.held():
        process = subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=sys.stderr, start_new_session=True
        )
        while process.returncode is None and not interrupts.signal_number:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_S)
        if interrupts.signal_number:
            _end(process)
    interrupts.raise_if_any()
    return process.returncode


def _end(process: subprocess.Popen[bytes]) -> None:
    """Kills the process and its descendants, which could otherwise write to the files after they are restored."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
    else:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(_GRACE_S)
    process.wait()

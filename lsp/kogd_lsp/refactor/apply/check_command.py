"""Runs the user's `--check` command."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from typing import IO, NamedTuple

from kogd_lsp.refactor.apply.interrupts import Interrupts

MAX_KEPT_BYTES = 128 * 2**10  # of each end of the output
_READ_BYTES = 2**16
_POLL_S = 0.1
_GRACE_S = 2.0


class Check(NamedTuple):
    command: str
    keeps_output: bool  # for the model; otherwise the command writes straight to the terminal


class CheckResult(NamedTuple):
    status: int
    output: bytes = b""


def run_check(check: Check, interrupts: Interrupts) -> CheckResult:
    """Its output goes to stderr, since stdout is for the diff."""
    sys.stderr.flush()
    with interrupts.held():
        process = subprocess.Popen(
            check.command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if check.keeps_output else sys.stderr,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        recorder = _Recorder(process.stdout) if process.stdout else None
        while process.returncode is None and not interrupts.signal_number:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_S)
        if interrupts.signal_number:
            _end(process)
        output = recorder.output() if recorder else b""
    interrupts.raise_if_any()
    return CheckResult(process.returncode, output)


class _Recorder:
    """Passes a stream on to stderr as it comes, and keeps its start and its end."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._start, self._end, self._has_gap = b"", b"", False
        self._thread = threading.Thread(target=self._copy, args=(stream,), daemon=True)
        self._thread.start()

    def output(self) -> bytes:
        self._thread.join(_GRACE_S)  # a process that the check left in the background may hold the stream open
        if not self._has_gap:
            return self._start + self._end
        # Half a line might hold half a credential, which would not be recognised.
        return self._start.rpartition(b"\n")[0] + b"\n" + self._end.partition(b"\n")[2]

    def _copy(self, stream: IO[bytes]) -> None:
        with stream:
            while data := os.read(stream.fileno(), _READ_BYTES):
                room = MAX_KEPT_BYTES - len(self._start)
                end = self._end + data[room:]
                self._has_gap |= len(end) > MAX_KEPT_BYTES
                self._start, self._end = self._start + data[:room], end[-MAX_KEPT_BYTES:]
                with contextlib.suppress(OSError), open(sys.stderr.fileno(), "wb", closefd=False) as stderr:
                    stderr.write(data)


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

"""How many of the CPU's cores llama.cpp should use."""

import os
import time

import psutil

_INTERVAL_S = 0.2  # The system counts CPU time in hundredths of a second.
_TOLERATED_SHARE = 0.3  # of a core; the daemon and an editor take a little all the time
# Work under `nice` counts too: Linux makes it give way only within its own session or control group.
_BUSY_STATES = ("user", "nice", "system", "irq", "softirq", "steal")


def _allowed_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def core_count() -> int:
    """Physical cores, as far as this process may use them. A second thread on a core does not speed up a product."""
    allowed = len(_allowed_cpus())
    return int(min(allowed, psutil.cpu_count(logical=False) or allowed))


def thread_count(sharers: int = 1) -> int:
    """This process's part of the cores. OMP_NUM_THREADS overrides their number, as it does for PyTorch."""
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, (int(chosen) if chosen.isdecimal() else core_count()) // sharers)


class IdleCores:
    """Follows how many cores other processes leave idle.

    llama.cpp's threads meet after every operation, hundreds of times for a token. So one thread that has to share its
    core holds up all the others, and fewer threads are then several times faster.
    """

    def __init__(self, most_threads: int) -> None:
        self._most_threads = self._threads = most_threads
        self._cpus = _allowed_cpus()
        self._sampled_at_s, self._others_s = time.monotonic(), self._others_cpu_s()

    def thread_count(self) -> int:
        if (elapsed_s := time.monotonic() - self._sampled_at_s) >= _INTERVAL_S and self._most_threads > 1:
            others_s = self._others_cpu_s()
            idle_cores = len(self._cpus) - (others_s - self._others_s) / elapsed_s
            self._threads = min(max(int(idle_cores + _TOLERATED_SHARE), 1), self._most_threads)
            self._sampled_at_s, self._others_s = self._sampled_at_s + elapsed_s, others_s
        return self._threads

    def _others_cpu_s(self) -> float:
        allowed = (times for cpu, times in enumerate(psutil.cpu_times(percpu=True)) if cpu in self._cpus)
        busy_s: float = sum(getattr(times, state, 0.0) for times in allowed for state in _BUSY_STATES)
        return busy_s - time.process_time()

"""Whose turn it is: by the class of the work, then by who has lately had least of the workers' time."""

import bisect
import time
from collections.abc import Iterator

from kogd.daemon.job import Job

_URGENCY = {"interactive": 0, "long": 1, "speculative": 2}
_USE_HALF_LIFE_S = 5.0
# Within a class, only a far heavier user has to yield. Typists do not interrupt each other, and a flood gives way.
_HEAVY_FACTOR = 2.0
_HEAVY_MARGIN_S = 0.25
OVERDUE_S = 5.0  # so that a flood of interactive work cannot stop other people's refactors for good


class FairQueue:
    def __init__(self) -> None:
        self._waiting: dict[str, list[Job]] = {}
        self._uses: dict[str, tuple[float, float]] = {}  # seconds of a worker's time, and when that was so

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def __iter__(self) -> Iterator[Job]:
        return iter([job for jobs in self._waiting.values() for job in jobs])

    def __contains__(self, job: Job) -> bool:
        return job in self._waiting.get(job.user, ())

    def add(self, job: Job) -> None:
        job.waiting_since_s, job.is_overdue = time.perf_counter(), False
        jobs = self._waiting.setdefault(job.user, [])
        bisect.insort(jobs, job, key=lambda each: (_URGENCY[each.priority], each.received_at_s))

    def remove(self, job: Job) -> None:
        self._waiting[job.user].remove(job)
        if not self._waiting[job.user]:
            del self._waiting[job.user]

    def charge(self, user: str, seconds: float) -> None:
        now_s = time.perf_counter()
        self._uses[user] = self._use_s(user, now_s) + seconds, now_s

    def heads(self) -> list[Job]:
        """Each user's next job, the most deserving first."""
        now_s = time.perf_counter()
        heads = [jobs[0] for jobs in self._waiting.values()]
        for job in heads:
            job.is_overdue = job.priority == "long" and now_s - job.waiting_since_s > OVERDUE_S
        return sorted(heads, key=lambda job: (_rank(job), self._use_s(job.user, now_s), job.received_at_s))

    def outranks(self, waiting: Job, running: Job) -> bool:
        """Whether `running` should yield its worker."""
        if waiting.user == running.user:
            return _URGENCY[waiting.priority] < _URGENCY[running.priority]
        if _rank(waiting) != _rank(running):
            return _rank(waiting) < _rank(running)
        now_s = time.perf_counter()
        return self._use_s(running.user, now_s) > _HEAVY_FACTOR * self._use_s(waiting.user, now_s) + _HEAVY_MARGIN_S

    def ahead_of(self, job: Job) -> int:
        """About how many waiting jobs would go before a new one. Users take turns, so a flood counts once a turn."""
        counts = {
            user: sum(_URGENCY[each.priority] <= _URGENCY[job.priority] for each in jobs)
            for user, jobs in self._waiting.items()
        }
        turns = counts.get(job.user, 0) + 1
        return sum(min(count, turns) for count in counts.values())

    def _use_s(self, user: str, now_s: float) -> float:
        use_s, then_s = self._uses.get(user, (0.0, now_s))
        return float(use_s * 0.5 ** ((now_s - then_s) / _USE_HALF_LIFE_S))


def _rank(job: Job) -> int:
    return 0 if job.is_overdue else _URGENCY[job.priority]

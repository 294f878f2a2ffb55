"""Whose turn it is: by the class of the work, then by who holds the fewest rows and has lately had least time."""

import bisect
import time
from collections import Counter
from collections.abc import Iterator, Sequence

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

    def heads(self, running: Sequence[Job]) -> list[Job]:
        """Each user's next job, the most deserving first."""
        now_s, rows = time.perf_counter(), Counter(map(_claim, running))
        heads = [jobs[0] for jobs in self._waiting.values()]
        served = {job.user for job in running if job.priority == "long"}  # their backlog is not starving
        for job in heads:
            is_starving = job.priority == "long" and job.user not in served
            job.is_overdue = is_starving and now_s - job.waiting_since_s > OVERDUE_S
        return sorted(
            heads, key=lambda job: (_rank(job), rows[_claim(job)], self._use_s(job.user, now_s), job.received_at_s)
        )

    def outranks(self, waiting: Job, running: Job) -> bool:
        """Whether `running` should give way wherever it would slow `waiting`."""
        if waiting.user == running.user:
            return _URGENCY[waiting.priority] < _URGENCY[running.priority]
        if _rank(waiting) != _rank(running):
            return _rank(waiting) < _rank(running)
        now_s = time.perf_counter()
        return self._use_s(running.user, now_s) > _HEAVY_FACTOR * self._use_s(waiting.user, now_s) + _HEAVY_MARGIN_S

    def is_urgent(self, job: Job, beside: Sequence[Job]) -> bool:
        """Whether the worker should put a job first, so that the others slow it as little as they can."""
        return _rank(job) == 0 and not any(self.outranks(other, job) for other in beside)

    def displaced_by(self, waiting: Job, candidates: Sequence[Job], running: Sequence[Job]) -> Job | None:
        """Which candidate should give up its row. Within a class, rows only ever move to a user who holds fewer."""
        rows = Counter(map(_claim, running))

        def gives_way(job: Job) -> bool:
            if job.user == waiting.user or _rank(job) != _rank(waiting):
                return self.outranks(waiting, job)
            lead = rows[_claim(job)] - rows[_claim(waiting)]
            return lead > 1 or (lead == 1 and self.outranks(waiting, job))

        return max(
            filter(gives_way, candidates),
            key=lambda job: (_rank(job), rows[_claim(job)], job.received_at_s),
            default=None,
        )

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


def _claim(job: Job) -> tuple[str, int]:
    """Rows are counted for each user and class."""
    return job.user, _rank(job)

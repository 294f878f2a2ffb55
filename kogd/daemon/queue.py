"""Which job gets a row of the batch next: by priority, then the user with the fewest rows and least recent use."""

import bisect
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from kogd.daemon.job import Job

_PRIORITY_ORDER = {"interactive": 0, "long": 1, "speculative": 2}
_NEXT_EDIT_PRIORITY = 3
_USE_HALF_LIFE_S = 5.0  # of the record of each user's worker time
# Within a priority, a user is preempted only after using this many times another's worker time, plus the margin.
_HEAVY_FACTOR = 2.0  # so a flood is soon preempted, and people who type do not preempt each other
_HEAVY_MARGIN_S = 0.25
OVERDUE_S = 5.0  # so that a flood of interactive work cannot stop other people's refactors for good


class FairQueue:
    def __init__(self) -> None:
        self._waiting: dict[str, list[Job]] = {}
        self._uses: dict[str, tuple[float, float]] = {}  # each user's recent worker time, and when it was updated

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def __iter__(self) -> Iterator[Job]:
        return iter([job for jobs in self._waiting.values() for job in jobs])

    def __contains__(self, job: Job) -> bool:
        return job in self._waiting.get(job.user, ())

    def add(self, job: Job) -> None:
        job.waiting_since_s, job.is_overdue = time.perf_counter(), False
        jobs = self._waiting.setdefault(job.user, [])
        bisect.insort(jobs, job, key=lambda each: (_priority(each), each.received_at_s))

    def remove(self, job: Job) -> None:
        self._waiting[job.user].remove(job)
        if not self._waiting[job.user]:
            del self._waiting[job.user]

    def charge(self, user: str, seconds: float) -> None:
        now_s = time.perf_counter()
        self._uses[user] = self._use_s(user, now_s) + seconds, now_s

    def next_jobs(self, running: Sequence[Job]) -> list[Job]:
        """Each user's next job, in the order in which they should be admitted."""
        now_s = time.perf_counter()
        next_jobs = [jobs[0] for jobs in self._waiting.values()]
        served = {job.user for job in running if job.priority == "long"}  # these users' long jobs are not starving
        for job in next_jobs:
            is_starving = job.priority == "long" and job.user not in served
            job.is_overdue = is_starving and now_s - job.waiting_since_s > OVERDUE_S
        if len(next_jobs) < 2:
            return next_jobs
        rows = Counter(map(_row_owner, running))
        return sorted(
            next_jobs,
            key=lambda job: (
                _effective_priority(job),
                rows[_row_owner(job)],
                self._use_s(job.user, now_s),
                job.received_at_s,
            ),
        )

    def outranks(self, waiting: Job, running: Job) -> bool:
        """Whether `waiting` takes precedence over `running`."""
        if waiting.user == running.user:
            return _priority(waiting) < _priority(running)
        if _effective_priority(waiting) != _effective_priority(running):
            return _effective_priority(waiting) < _effective_priority(running)
        now_s = time.perf_counter()
        return self._use_s(running.user, now_s) > _HEAVY_FACTOR * self._use_s(waiting.user, now_s) + _HEAVY_MARGIN_S

    def is_urgent(self, job: Job, beside: Sequence[Job]) -> bool:
        """Whether the engine's scheduler should favour this job: it is interactive, and none beside it outranks it."""
        return _effective_priority(job) == 0 and not any(self.outranks(other, job) for other in beside)

    def preemption_victim(self, waiting: Job, candidates: Sequence[Job], running: Sequence[Job]) -> Job | None:
        """Which candidate to preempt. Within a priority, a row only ever moves to a user who holds fewer."""
        rows = Counter(map(_row_owner, running))

        def can_preempt(job: Job) -> bool:
            if job.user == waiting.user or _effective_priority(job) != _effective_priority(waiting):
                return self.outranks(waiting, job)
            lead = rows[_row_owner(job)] - rows[_row_owner(waiting)]
            return lead > 1 or (lead == 1 and self.outranks(waiting, job))

        return max(
            filter(can_preempt, candidates),
            key=lambda job: (_effective_priority(job), rows[_row_owner(job)], job.received_at_s),
            default=None,
        )

    def ahead_of(self, job: Job) -> int:
        """Estimates how many waiting jobs would go before a new one, given that users are served round-robin."""
        counts = {user: sum(_priority(each) <= _priority(job) for each in jobs) for user, jobs in self._waiting.items()}
        rounds = counts.get(job.user, 0) + 1
        return sum(min(count, rounds) for count in counts.values())

    def _use_s(self, user: str, now_s: float) -> float:
        use_s, then_s = self._uses.get(user, (0.0, now_s))
        return float(use_s * 0.5 ** ((now_s - then_s) / _USE_HALF_LIFE_S))


def _priority(job: Job) -> int:
    return _NEXT_EDIT_PRIORITY if job.predicts_edit else _PRIORITY_ORDER[job.priority]


def _effective_priority(job: Job) -> int:
    return 0 if job.is_overdue else _priority(job)


def _row_owner(job: Job) -> tuple[str, int]:
    """Rows are counted for each user and priority."""
    return job.user, _effective_priority(job)

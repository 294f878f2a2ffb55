"""The jobs that have not ended, and each user's limits on them."""

from collections.abc import Iterator

import msgspec

from kogd.daemon.job import Job
from kogd.errors import RequestError

MAX_OPEN_REQUESTS = 64
MAX_OPEN_BYTES = 32 * 2**20


class OpenJobs:
    def __init__(self) -> None:
        self._jobs: dict[str, list[Job]] = {}

    def __iter__(self) -> Iterator[Job]:
        return iter([job for jobs in self._jobs.values() for job in jobs])

    def admit(self, job: Job) -> None:
        """Sheds the user's newest speculative work to make room, and raises `RequestError` if that is not enough."""
        try:
            job.size_bytes = len(msgspec.msgpack.encode(job.request))
        except (UnicodeEncodeError, OverflowError, RecursionError):
            raise RequestError("the request holds half a surrogate pair, or an outsize value; remove it") from None
        while (excess := self._excess(job)) is not None:
            spare = [other for other in self._jobs.get(job.user, ()) if other.priority == "speculative"]
            if not spare or job.priority == "speculative":
                raise RequestError(excess, "busy")
            spare[-1].fail(excess, "busy")
        self._jobs.setdefault(job.user, []).append(job)

    def remove(self, job: Job) -> None:
        if job in self._jobs.get(job.user, ()):
            self._jobs[job.user].remove(job)

    def _excess(self, job: Job) -> str | None:
        others = self._jobs.get(job.user, [])
        if len(others) >= MAX_OPEN_REQUESTS:
            return f"you have {MAX_OPEN_REQUESTS} requests open, which is the limit; wait for some to end"
        if sum(other.size_bytes for other in others) + job.size_bytes > MAX_OPEN_BYTES:
            return f"your open requests would hold over {MAX_OPEN_BYTES // 2**20} MiB; wait for some to end"
        return None

"""How much each user may have open at once."""

from collections.abc import Iterator

import msgspec

from kogd.daemon.job import Job
from kogd.errors import RequestError

MAX_OPEN_REQUESTS = 64
MAX_OPEN_BYTES = 32 * 2**20


class Quota:
    def __init__(self) -> None:
        self._sizes_bytes: dict[str, dict[Job, int]] = {}

    def __iter__(self) -> Iterator[Job]:
        return iter([job for jobs in self._sizes_bytes.values() for job in jobs])

    def admit(self, job: Job) -> None:
        """Sheds the user's newest speculative work to make room, and raises `RequestError` if that is not enough."""
        try:
            size_bytes = len(msgspec.msgpack.encode(job.request))
        except (UnicodeEncodeError, OverflowError, RecursionError):
            raise RequestError("the request holds half a surrogate pair, or an outsize value; remove it") from None
        while (excess := self._excess(job.user, size_bytes)) is not None:
            spare = [other for other in self._sizes_bytes.get(job.user, ()) if other.priority == "speculative"]
            if not spare or job.priority == "speculative":
                raise RequestError(excess, "busy")
            spare[-1].fail(excess, "busy")
        self._sizes_bytes.setdefault(job.user, {})[job] = size_bytes

    def remove(self, job: Job) -> None:
        jobs = self._sizes_bytes.get(job.user, {})
        if jobs.pop(job, None) is not None and not jobs:
            del self._sizes_bytes[job.user]

    def _excess(self, user: str, size_bytes: int) -> str | None:
        sizes_bytes = self._sizes_bytes.get(user, {}).values()
        if len(sizes_bytes) >= MAX_OPEN_REQUESTS:
            return f"you have {MAX_OPEN_REQUESTS} requests open, which is the limit; wait for some to end"
        if sum(sizes_bytes) + size_bytes > MAX_OPEN_BYTES:
            return f"your open requests would hold over {MAX_OPEN_BYTES // 2**20} MiB; wait for some to end"
        return None

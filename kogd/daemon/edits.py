"""What is particular to next-edit jobs: their answers are read whole, and they give way to completions."""

import time
from collections.abc import Iterable

import msgspec

from kogd.daemon.job import Job
from kogd.daemon.service import Deliver
from kogd.prompts.edits.formats import EditFormat
from kogd.prompts.edits.markers import MalformedAnswerError
from kogd_comm.wire.messages import Chunk, Complete, Failed, Finished, PredictEdit

PATIENCE_S = 0.25  # a busy team always has some completion under way, so an older job gives way only to its own user's


class EditAnswer:
    """Collects the model's text, and delivers the rewritten window as one `Chunk`, if it is whole and differs."""

    def __init__(self, request: PredictEdit, edit_format: EditFormat, deliver: Deliver) -> None:
        self._request, self._format, self._deliver = request, edit_format, deliver
        self._texts: list[str] = []

    def deliver(self, reply: Chunk | Finished | Failed) -> bool:
        if isinstance(reply, Chunk):
            self._texts.append(reply.text)
            return True
        if isinstance(reply, Finished) and reply.reason == "stop":
            try:
                rewrite = self._format.read(self._request, "".join(self._texts))
            except MalformedAnswerError:
                return self._deliver(msgspec.structs.replace(reply, reason="malformed"))
            if rewrite != self._request.window:
                self._deliver(Chunk(id=reply.id, text=rewrite))
        return self._deliver(reply)


def gives_way(job: Job, open_jobs: Iterable[Job]) -> bool:
    """Whether a job must keep off the device for now. A model in another worker still shares the device's time."""
    if not job.predicts_edit:
        return False
    is_patient = time.perf_counter() - job.received_at_s < PATIENCE_S
    return any(_is_local_completion(other) and (is_patient or other.user == job.user) for other in open_jobs)


def _is_local_completion(job: Job) -> bool:
    """Nobody waits for a request that only warms the cache."""
    return isinstance(job.request, Complete) and job.request.max_tokens > 0 and not job.is_upstream

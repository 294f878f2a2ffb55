"""One request, from its arrival to its final reply."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from kogd.daemon.metrics import Metrics
from kogd.daemon.service import Deliver
from kogd.prompts.requests import EditPrompt, TextRequest
from kogd_comm.wire.messages import Chunk, Complete, Failed, FailureCode, Finished, FinishReason

if TYPE_CHECKING:
    from kogd.providers.local.decoding import Decoding


class JobProvider(Protocol):
    """What has a job at present: a pool of local replicas, or the upstream proxy."""

    def release(self, job: "Job") -> None:
        """Stops all work on a job that has ended."""

    def reprioritize(self, job: "Job") -> None:
        """Called when the job's priority has changed."""


class Job:
    def __init__(
        self, user: str, request: TextRequest, deliver: Deliver, metrics: Metrics, on_end: Callable[["Job"], None]
    ) -> None:
        self.user, self.request, self.priority = user, request, request.priority
        self.predicts_edit = isinstance(request, EditPrompt)  # it stays speculative, and goes after all other work
        self.provider: JobProvider | None = None
        self.decoding: Decoding | None = None  # kept while it is preempted
        self.received_at_s = self.waiting_since_s = time.perf_counter()
        self.size_bytes = self.prompt_tokens = self.cached_tokens = self.output_tokens = 0
        self.sent_characters = 0
        self.has_ended = False
        self.has_tried_upstream = self.is_upstream = False
        self.upstream_model: str | None = None
        self.is_overdue = False  # a long job that has waited so long that it is admitted as an interactive one
        self._deliver, self._metrics, self._on_end = deliver, metrics, on_end
        self._started_at_s: float | None = None
        self._first_token_at_s: float | None = None
        self._last_token_at_s: float | None = None

    @property
    def has_begun(self) -> bool:
        """A local model has generated some of its answer, so no other model can take it over."""
        return self.decoding is not None and bool(self.decoding.ids)

    def cancel(self) -> None:
        self.finish("cancelled")

    def promote(self) -> None:
        if self.priority == "speculative" and self.provider is not None and not self.predicts_edit:
            self.priority = "interactive"
            self.provider.reprioritize(self)

    def demote(self) -> None:
        if self.priority == "interactive" and self.provider is not None:
            self.priority = "long"
            self.provider.reprioritize(self)

    def mark_started(self) -> None:
        self._last_token_at_s = None
        if self._started_at_s is None:
            self._started_at_s = time.perf_counter()
            self._metrics.queue_waits[self.priority].observe(self._started_at_s - self.received_at_s)

    def add_tokens(self, texts: Sequence[str]) -> None:
        """Takes the tokens of one decode pass. Each is delivered separately, so a receiver can stop at any one."""
        now_s = time.perf_counter()
        if self._first_token_at_s is None:
            self._first_token_at_s = now_s
            self._metrics.first_tokens[self.priority].observe(now_s - self.received_at_s)
        elif self._last_token_at_s is not None and not self.is_upstream:
            self._metrics.next_tokens(len(texts), now_s - self._last_token_at_s)
        self._last_token_at_s = now_s
        for text in texts:
            self.output_tokens += 1
            if text:
                self.sent_characters += len(text)
                if not self._deliver(Chunk(id=self.request.id, text=text)):
                    self.cancel()
                    return

    def finish(self, reason: FinishReason) -> None:
        now_s = time.perf_counter()
        first_token_at_s = self._first_token_at_s or now_s
        finished = Finished(
            id=self.request.id,
            reason=reason,
            prompt_tokens=self.prompt_tokens,
            cached_tokens=self.cached_tokens,
            output_tokens=self.output_tokens,
            first_token_ms=(first_token_at_s - self.received_at_s) * 1000,
            decode_ms=(now_s - first_token_at_s) * 1000,
            queue_ms=((self._started_at_s or now_s) - self.received_at_s) * 1000,
            upstream=self.is_upstream,
        )
        self._end(finished)

    def fail(self, error: str, code: FailureCode) -> None:
        self._end(Failed(id=self.request.id, error=error, code=code))

    def _end(self, reply: Finished | Failed) -> None:
        if self.has_ended:
            return
        self.has_ended = True
        provider, self.provider = self.provider, None
        if provider is not None:
            provider.release(self)
        self._on_end(self)
        self._metrics.ended(reply)
        if isinstance(self.request, Complete):
            self._metrics.usage.note_completion(self.user, self.sent_characters)
        self._deliver(reply)

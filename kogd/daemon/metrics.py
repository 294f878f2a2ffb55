"""The daemon's Prometheus metrics. None of them names a user."""

from collections.abc import Callable
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from kogd.daemon.usage import UsageTotals
from kogd_comm.wire.messages import Failed, Finished, Priority

_WAIT_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_TOKEN_BUCKETS_S = (0.00025, 0.0005, 0.00075, 0.001, 0.0015, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)
_ROW_BUCKETS = range(9)
_RATE_DECAY = 0.999  # at each token, so the rate is that of about the last thousand


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self.queue_waits = self._by_priority("queue_wait_seconds", "From a request's arrival to its first turn")
        self.first_tokens = self._by_priority("time_to_first_token_seconds", "From its arrival to its first token")
        self._token_gaps = Histogram(
            "kogd_inter_token_latency_seconds",
            "Between the tokens of a running request",
            buckets=_TOKEN_BUCKETS_S,
            registry=self._registry,
        )
        self._rows = self._by_pass("rows", "Requests and their drafts in one pass over the weights")
        self._drafts = self._by_pass("drafts", "Drafted tokens that one pass checked")
        self._accepted_drafts = self._by_pass("accepted_drafts", "Drafted tokens that one pass found right")
        self._requests = self._counter("requests", "Requests that finished", "reason")
        self._errors = self._counter("errors", "Requests that failed or were refused", "code")
        self.fallbacks = self._counter("fallbacks", "Requests sent upstream in a worker's place", "cause")
        self.failed_fallbacks = self._counter("failed_fallbacks", "Fallbacks that came back to a worker")
        self._prompt_tokens = self._counter("prompt_tokens", "Tokens in prompts")
        self._cached_tokens = self._counter("cached_tokens", "Tokens in prompts that came from the prefix cache")
        self._output_tokens = self._counter("output_tokens", "Tokens generated")
        self.preemptions = self._counter("yields", "Times that a running request made way for another")
        self.worker_failures = self._counter("worker_failures", "Loaded workers that died or hung")
        # A series that first appears at 1 shows no increase, so those that alerts watch begin at 0.
        for code in ("invalid", "too_long", "busy", "unavailable"):
            self._errors.labels(code)
        for cause in ("worker_down", "queue_full"):
            self.fallbacks.labels(cause)
        self._recent_tokens = self._recent_s = 0.0
        self.gauge("tokens_per_second", "A running request's speed, over the latest tokens", self._tokens_per_s)
        self.usage = UsageTotals()
        self.gauge("active_users", "Users who made a request in the last 24 hours", self.usage.active_users)

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"kogd_{name}", meaning, registry=self._registry).set_function(read)

    def next_tokens(self, count: int, seconds: float) -> None:
        """The tokens of one pass share its time."""
        for _ in range(count):
            self._token_gaps.observe(seconds / count)
        kept = _RATE_DECAY**count
        self._recent_tokens = self._recent_tokens * kept + count
        self._recent_s = self._recent_s * kept + seconds

    def passed(self, rows: int, drafts: int, accepted_drafts: int) -> None:
        self._rows.observe(rows)
        self._drafts.observe(drafts)
        self._accepted_drafts.observe(accepted_drafts)

    def ended(self, reply: Finished | Failed) -> None:
        if isinstance(reply, Failed):
            self._errors.labels(reply.code).inc()
            return
        self._requests.labels(reply.reason).inc()
        self._output_tokens.inc(reply.output_tokens)
        if reply.reason != "cancelled" or reply.output_tokens:  # else the cache's answer may not have come yet
            self._prompt_tokens.inc(reply.prompt_tokens)
            self._cached_tokens.inc(reply.cached_tokens)

    def exposition(self) -> bytes:
        return generate_latest(self._registry) + generate_latest(self.usage)

    def activity(self) -> dict[str, float]:
        """Each counter's total, gauge's value and pass's mean, by its name without the prefix."""
        figures = {}
        for family in self._registry.collect():
            name = family.name.removeprefix("kogd_")
            if name.endswith("_per_pass"):
                values = {sample.name.removeprefix(family.name): sample.value for sample in family.samples}
                figures[name] = values["_sum"] / max(values["_count"], 1)
            elif name != family.name and family.type != "histogram":
                figures[name] = sum(sample.value for sample in family.samples if not sample.name.endswith("_created"))
        return figures

    def _tokens_per_s(self) -> float:
        return self._recent_tokens / self._recent_s if self._recent_s else 0.0

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"kogd_{name}", meaning, labels, registry=self._registry)

    def _by_pass(self, name: str, meaning: str) -> Histogram:
        return Histogram(f"kogd_{name}_per_pass", meaning, buckets=_ROW_BUCKETS, registry=self._registry)

    def _by_priority(self, name: str, meaning: str) -> dict[Priority, Histogram]:
        histogram = Histogram(f"kogd_{name}", meaning, ["priority"], buckets=_WAIT_BUCKETS_S, registry=self._registry)
        return {priority: histogram.labels(priority) for priority in get_args(Priority)}

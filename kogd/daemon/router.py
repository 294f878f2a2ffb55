"""Routes each request to the completion model, the refactor model or the upstream."""

from collections.abc import Callable

from kogd.config.settings import Settings
from kogd.daemon.job import Job
from kogd.daemon.metrics import Metrics
from kogd.daemon.quota import OpenJobs
from kogd.daemon.service import Deliver, RequestHandle
from kogd.errors import RequestError
from kogd.prompts.requests import Continue, TextRequest, purpose_of
from kogd.providers.local.pool import Pool
from kogd.providers.upstream.proxy import UpstreamProxy
from kogd_comm.wire.messages import Purpose


class Router:
    """Calls `on_change` whenever a worker's state or progress has changed."""

    def __init__(self, settings: Settings, metrics: Metrics, on_change: Callable[[], None]) -> None:
        self.open_jobs = OpenJobs()
        self.refusal: str | None = None  # once set, it is the answer to all new work
        self.main: Pool | None = None
        self.refactoring: Pool | None = None
        self.proxy: UpstreamProxy | None = None
        if settings.model != "none":
            self.main = Pool(settings, "complete", metrics, self._on_pool_change)
        if _needs_refactor_pool(settings):
            self.refactoring = Pool(settings, "refactor", metrics, self._on_pool_change)
        if settings.upstream is not None:
            from kogd.providers.upstream.client import Upstream  # httpx is slow to import

            self.proxy = UpstreamProxy(Upstream(settings.upstream), self._on_upstream_failure)
        self.pools = [pool for pool in (self.main, self.refactoring) if pool is not None]
        self._settings, self._metrics, self._on_change = settings, metrics, on_change

    def submit(self, user: str, request: TextRequest, deliver: Deliver, beside: RequestHandle | None = None) -> Job:
        job = Job(user, request, deliver, self._metrics, self.open_jobs.remove)
        try:
            if self.refusal is not None:
                raise RequestError(self.refusal, "unavailable")
            pool = self.pool_for(purpose_of(request))
            self.open_jobs.admit(job)
        except RequestError as error:
            job.fail(str(error), error.code)
            return job
        if pool is not None:
            pool.wake()
        self._place(job, pool, beside)
        return job

    def poll(self) -> None:
        """Call this periodically: a frozen worker sends no event that would reroute its jobs."""
        for pool in self.pools:
            pool.dispatch()
        self._reroute_waiting_jobs()

    def _reroute_waiting_jobs(self) -> None:
        """Moves each waiting job whose provider has changed."""
        for pool in self.pools:
            for job in pool.queue:
                if job in pool.queue:  # a reply or a wake-up in this loop may have moved it
                    self._reroute_job(job, pool)

    def pool_for(self, purpose: Purpose) -> Pool | None:
        """None stands for the upstream. Raises `RequestError` if nothing serves this purpose."""
        choice, main, own = self._settings.refactor_model, self.main, self.refactoring
        if purpose == "complete":
            return main
        if choice == "none":
            raise RequestError("this daemon's refactor_model is none; set it to auto or to a model", "unavailable")
        if own is None:
            return None if choice == "upstream" else main
        if main is None or own.healthiest.state != "unloaded":
            return own
        # The main model goes first: it may turn out to follow instructions, and the other must fit beside it.
        if (model := main.healthiest.model) is None:
            return own if main.is_down and choice != "auto" else main
        is_same = model.follows_instructions if choice == "auto" else model.facts.model == choice
        return main if is_same else own

    def falls_back(self, purpose: Purpose, pool: Pool) -> bool:
        """Whether the upstream replaces this pool for now. A refactor can wait for a load, and a keystroke cannot."""
        return self.proxy is not None and (
            pool.is_down or (purpose == "complete" and pool.healthiest.state == "loading")
        )

    def _place(self, job: Job, pool: Pool | None, beside: RequestHandle | None = None) -> None:
        if pool is None:
            assert self.proxy is not None, "the settings name a model or an upstream"
            self.proxy.add(job)
        elif self.proxy is not None and (cause := self._fallback_cause(job, pool, beside)):
            if job.request.max_tokens:
                self._metrics.fallbacks.labels(cause).inc()
            self.proxy.add(job)
        elif pool.is_down:
            job.fail(pool.refusal, "unavailable")
        else:
            pool.add(job)

    def _fallback_cause(self, job: Job, pool: Pool, beside: RequestHandle | None) -> str | None:
        if self._needs_fallback(job, pool):
            return "worker_down"
        if not _can_go_upstream(job) or job.priority == "speculative":
            return None
        if beside is not None:
            return "queue_full" if beside.is_upstream else None
        is_full = not pool.has_free_row and pool.queue.ahead_of(job) >= self._settings.fallback_queue
        return "queue_full" if is_full else None

    def _needs_fallback(self, job: Job, pool: Pool) -> bool:
        is_unavailable = self.falls_back(purpose_of(job.request), pool) or (self.proxy is not None and pool.is_frozen)
        return is_unavailable and _can_go_upstream(job)

    def _on_pool_change(self) -> None:
        self._reroute_waiting_jobs()
        self._on_change()

    def _reroute_job(self, job: Job, pool: Pool) -> None:
        target = self.pool_for(purpose_of(job.request)) if job.decoding is None else pool
        if target is pool and not pool.is_down and not self._needs_fallback(job, pool):
            return
        pool.queue.remove(job)
        job.provider = None
        if target is not None and target is not pool:
            target.wake()
        self._place(job, target)

    def _on_upstream_failure(self, job: Job, error: RequestError) -> None:
        """A fallback that gave no text goes back to the model that it was meant for."""
        pool = self.pool_for(purpose_of(job.request))
        if pool is None or job.has_sent_text:
            job.fail(str(error), error.code)
        elif pool.is_down:
            job.fail(f"{pool.refusal}; and {error}", "unavailable")
        else:
            job.is_upstream, job.upstream_model = False, None
            self._metrics.failed_fallbacks.inc()
            pool.wake()
            pool.add(job)


def _needs_refactor_pool(settings: Settings) -> bool:
    if settings.refactor_model == "auto":
        return settings.model != "none"
    return settings.refactor_model not in ("none", "upstream", settings.model)


def _can_go_upstream(job: Job) -> bool:
    """An answer never mixes two models, and token ids mean something only to ours."""
    is_ids = isinstance(job.request, Continue) and not isinstance(job.request.prompt, str)
    return not (job.has_sent_text or job.has_tried_upstream or is_ids)

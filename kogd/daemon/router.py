"""Routes each request to the completion model, the refactor model, the next-edit model or the upstream."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from kogd.config.settings import Settings, UpstreamSettings
from kogd.daemon.edits import EditAnswer, gives_way
from kogd.daemon.job import Job
from kogd.daemon.metrics import Metrics
from kogd.daemon.quota import OpenJobs
from kogd.daemon.service import Deliver, RequestHandle
from kogd.errors import RequestError
from kogd.prompts.edits.choice import EditModelChoice, choose_edit_model
from kogd.prompts.requests import Continue, TextRequest, purpose_of
from kogd.providers.local.pool import Pool, end_workers
from kogd.providers.upstream.proxy import UpstreamProxy
from kogd_comm.wire.messages import PredictEdit, Purpose


class Providers(NamedTuple):
    """What serves one set of settings."""

    main: Pool | None
    refactoring: Pool | None
    proxy: UpstreamProxy | None
    edit_model: EditModelChoice | None
    editing: Pool | None  # only for a next-edit model that needs a worker of its own
    edit_proxy: UpstreamProxy | None

    @property
    def pools(self) -> list[Pool]:
        return [pool for pool in (self.main, self.refactoring, self.editing) if pool is not None]

    @property
    def proxies(self) -> list[UpstreamProxy]:
        return [proxy for proxy in (self.proxy, self.edit_proxy) if proxy is not None]


class Router:
    """Calls `on_change` whenever a worker's state or progress has changed, or the settings have."""

    def __init__(self, settings: Settings, metrics: Metrics, on_change: Callable[[], None]) -> None:
        self.open_jobs = OpenJobs()
        self.refusal: str | None = None  # once set, it is the answer to all new work
        self._metrics, self._on_change = metrics, on_change
        self._retiring: list[Pool] = []  # of earlier settings; they finish the jobs that they have begun
        self._proxies: list[UpstreamProxy] = []  # of these settings and earlier ones
        self._proxy_check: asyncio.Task[None] | None = None
        self._adopt(settings, self.new_providers(settings))

    @property
    def all_pools(self) -> list[Pool]:
        return [*self.pools, *self._retiring]

    @property
    def is_loading_main(self) -> bool:
        """The next-edit model waits meanwhile, since it must fit beside the completion model."""
        return self.main is not None and self.main.healthiest.state == "loading"

    def new_providers(self, settings: Settings) -> Providers:
        """They load nothing until they are woken, and get no job until `switch_to`."""
        main = refactoring = proxy = editing = edit_proxy = None
        edit_model = choose_edit_model(settings)
        if settings.model != "none":
            main = self._new_pool(settings, "complete")
        if _needs_refactor_pool(settings):
            refactoring = self._new_pool(settings, "refactor")
        if edit_model is not None and edit_model.place == "own":
            editing = self._new_pool(settings, "edit")
        if settings.upstream is not None:
            proxy = self._new_proxy(settings.upstream)
            if edit_model is not None and edit_model.place == "upstream":
                edit_proxy = self._new_proxy(replace(settings.upstream, model=edit_model.name or None))
        return Providers(main, refactoring, proxy, edit_model, editing, edit_proxy)

    def switch_to(self, settings: Settings, providers: Providers) -> None:
        """Every job that has not begun moves to the new providers, but for next edits, which are in the old format."""
        for pool in self.pools:
            pool.is_paused = True
            self._retiring.append(pool)
        for job in self.open_jobs:
            if job.predicts_edit:
                job.cancel()
        self._adopt(settings, providers)
        self.check_upstream()
        self._on_pool_change()

    def pause(self) -> list[Pool]:
        """Until `resume` or `switch_to`, new jobs wait or go upstream. Returns the pools that may hold memory."""
        for pool in self.pools:
            pool.is_paused = True
        self._on_pool_change()
        return self.all_pools

    def resume(self) -> None:
        for pool in [pool for pool in self.pools if pool.is_paused]:
            pool.is_paused = False
            if pool is self.main or pool.queue:
                pool.wake()
            pool.dispatch()
        self._on_pool_change()

    def check_upstream(self) -> None:
        if self._proxy_check is not None:
            self._proxy_check.cancel()
        self._proxy_check = None if self.proxy is None else asyncio.create_task(self.proxy.check())

    async def aclose(self) -> None:
        """Call this once every job has ended."""
        if self._proxy_check is not None:
            self._proxy_check.cancel()
        await end_workers(self.all_pools)
        for proxy in self._proxies:
            await proxy.upstream.aclose()

    def submit(self, user: str, request: TextRequest, deliver: Deliver, beside: RequestHandle | None = None) -> Job:
        job = Job(user, request, deliver, self._metrics, self._on_job_end)
        self._metrics.usage.note_request(user)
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
        if self.editing is not None and self.editing.running:
            self.editing.dispatch()  # which preempts whatever must give way to this job
        return job

    def submit_edit(self, user: str, request: PredictEdit, deliver: Deliver) -> Job:
        """Raises `RequestError` if no model predicts edits, or the request cannot become a prompt."""
        edit_format = self.required_edit_model().format
        return self.submit(user, edit_format.prompt(request), EditAnswer(request, edit_format, deliver).deliver)

    def promote(self, job: Job) -> None:
        """A keystroke's request arrives as speculative work, so only now may a full queue send it upstream."""
        priority, pool = job.priority, job.provider
        job.promote()
        if job.priority != priority and isinstance(pool, Pool) and job in pool.queue and not job.has_begun:
            pool.queue.remove(job)
            job.provider = None
            self._place(job, pool)

    def required_edit_model(self) -> EditModelChoice:
        if self.edit_model is None:
            raise RequestError("this daemon has no model for next edits; set edit_model", "unavailable")
        return self.edit_model

    def proxy_for(self, purpose: Purpose) -> UpstreamProxy:
        """Where `pool_for` gives None."""
        proxy = self.edit_proxy if purpose == "edit" else self.proxy
        assert proxy is not None, "the settings name a model or an upstream"
        return proxy

    def poll(self) -> None:
        """Call this periodically: a frozen worker sends no event that would reroute its jobs."""
        for pool in self.all_pools:
            pool.dispatch()
        self._reroute_waiting_jobs()
        for pool in [pool for pool in self._retiring if not (pool.queue or pool.running)]:
            pool.unload()
            if not pool.has_workers:
                self._retiring.remove(pool)

    def _adopt(self, settings: Settings, providers: Providers) -> None:
        self.settings, self.pools = settings, providers.pools
        self.main, self.refactoring, self.proxy, self.edit_model, self.editing, self.edit_proxy = providers
        self._proxies += providers.proxies

    def _new_pool(self, settings: Settings, purpose: Purpose) -> Pool:
        return Pool(settings, purpose, self._metrics, self._on_pool_change, lambda job: gives_way(job, self.open_jobs))

    def _new_proxy(self, settings: UpstreamSettings) -> UpstreamProxy:
        from kogd.providers.upstream.client import Upstream  # httpx is slow to import

        return UpstreamProxy(Upstream(settings), self._on_upstream_failure)

    def _on_job_end(self, job: Job) -> None:
        self.open_jobs.remove(job)
        if self.edit_model is not None and (pool := self.pool_for("edit")) is not None:
            asyncio.get_running_loop().call_soon(pool.dispatch)  # for the next edits that gave way to it

    def _reroute_waiting_jobs(self) -> None:
        """Moves each waiting job whose provider has changed."""
        for pool in self.all_pools:
            for job in pool.queue:
                if job in pool.queue:  # a reply or a wake-up in this loop may have moved it
                    self._reroute_job(job, pool)

    def pool_for(self, purpose: Purpose) -> Pool | None:
        """None stands for the upstream. Raises `RequestError` if nothing serves this purpose."""
        choice, main, own = self.settings.refactor_model, self.main, self.refactoring
        if purpose == "complete":
            return main
        if purpose == "edit":
            return main if self.required_edit_model().place == "main" else self.editing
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
        if purpose == "edit":  # the upstream's model would not know the format
            return False
        is_loading = pool.healthiest.state == "loading" or (pool.is_paused and pool is self.main)
        return self.proxy is not None and (pool.is_down or (purpose == "complete" and is_loading))

    def _place(self, job: Job, pool: Pool | None, beside: RequestHandle | None = None) -> None:
        if pool is None:
            self.proxy_for(purpose_of(job.request)).add(job)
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
        is_full = not pool.has_free_row and pool.queue.ahead_of(job) >= self.settings.fallback_queue
        return "queue_full" if is_full else None

    def _needs_fallback(self, job: Job, pool: Pool) -> bool:
        is_unavailable = self.falls_back(purpose_of(job.request), pool) or (self.proxy is not None and pool.is_frozen)
        return is_unavailable and _can_go_upstream(job)

    def _on_pool_change(self) -> None:
        self._reroute_waiting_jobs()
        self._on_change()

    def _reroute_job(self, job: Job, pool: Pool) -> None:
        if pool in self._retiring and not job.has_begun:
            job.decoding = None  # the old model's tokens
        try:
            target = self.pool_for(purpose_of(job.request)) if job.decoding is None else pool
        except RequestError as error:  # new settings have turned refactors off
            job.fail(str(error), error.code)
            return
        if target is pool and not pool.is_down and not self._needs_fallback(job, pool):
            return
        pool.queue.remove(job)
        job.provider = None
        if target is not None and target is not pool:
            target.wake()
        self._place(job, target)

    def _on_upstream_failure(self, job: Job, error: RequestError) -> None:
        """A fallback that gave no text goes back to the model that it was meant for."""
        try:
            pool = self.pool_for(purpose_of(job.request))
        except RequestError:  # new settings have turned refactors off
            pool = None
        if pool is None or job.sent_characters:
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
    """An answer never mixes two models, and token ids and next-edit prompts mean something only to ours."""
    is_ids = isinstance(job.request, Continue) and not isinstance(job.request.prompt, str)
    return not (job.sent_characters or job.has_tried_upstream or is_ids or purpose_of(job.request) == "edit")

"""The replicas of one model, and the queue that they share."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NoReturn

from kogd.config.settings import Settings
from kogd.daemon.job import Job
from kogd.daemon.metrics import Metrics
from kogd.daemon.queue import FairQueue
from kogd.errors import RequestError, log_failure
from kogd.providers.local.decoding import Decoding
from kogd.providers.local.replica import Replica
from kogd.providers.local.supervisor import LocalModel, Supervisor
from kogd.providers.local.worker_process import WorkerEndedError, WorkerProcess
from kogd_comm.wire.messages import Purpose

_BEST_STATE_FIRST = ("ready", "loading", "waiting", "failed", "unloaded")
_REVIEW_INTERVAL_S = 0.01  # preemption and urgency are reconsidered this often, and whenever a job arrives
_MOST_INLINE_BYTES = 32 * 2**10  # a longer request is tokenized in a thread, since it could block the loop for a second


class Pool:
    """Calls `on_change` whenever a worker's state or progress has changed.

    A job for which `gives_way` holds is not started, and is preempted if it runs. `dispatch` asks again.
    """

    def __init__(
        self,
        settings: Settings,
        purpose: Purpose,
        metrics: Metrics,
        on_change: Callable[[], None],
        gives_way: Callable[[Job], bool],
    ) -> None:
        self.purpose, self._gives_way = purpose, gives_way
        self.queue = FairQueue()
        self.supervisors: Sequence[Supervisor] = [
            Supervisor(settings, purpose, index, self._serve, on_change)
            for index in range(settings.replicas if purpose == "complete" else 1)
        ]
        self.ended_jobs = Counter[Supervisor]()
        self.is_paused = False  # it loads nothing, and runs only the jobs that it has begun
        self._metrics, self._drafts = metrics, settings.drafting
        self._replicas: dict[int, Replica] = {}  # the loaded ones, by their supervisor's index
        self._user_numbers: dict[str, int] = {}  # in order of arrival
        self._tokenising: dict[str, asyncio.Task[None]] = {}  # by user
        self._used_at_s = self._reviewed_at_s = time.perf_counter()
        self._is_dispatching = False

    @property
    def healthiest(self) -> Supervisor:
        """The supervisor whose worker is in the best state. Its state is reported as the pool's."""
        return min(self.supervisors, key=lambda supervisor: _BEST_STATE_FIRST.index(supervisor.state))

    @property
    def is_down(self) -> bool:
        """No worker serves, and none is about to."""
        return self.healthiest.state in ("waiting", "failed")

    @property
    def is_frozen(self) -> bool:
        """No worker answers, although the watchdog has not given up on them."""
        return bool(self._replicas) and all(replica.is_frozen for replica in self._replicas.values())

    @property
    def refusal(self) -> str:
        return f"{self.healthiest.error}{' (the daemon keeps trying)' if self.healthiest.state == 'waiting' else ''}"

    @property
    def running(self) -> list[Job]:
        return [job for replica in self._replicas.values() for job in replica.jobs]

    @property
    def has_free_row(self) -> bool:
        return any(replica.has_free_row for replica in self._replicas.values())

    @property
    def has_begun_jobs(self) -> bool:
        return bool(self.running) or any(job.has_begun for job in self.queue)

    @property
    def has_workers(self) -> bool:
        return any(supervisor.worker_pid is not None for supervisor in self.supervisors)

    def idle_s(self) -> float:
        if self.queue or self.running or self.healthiest.state == "loading":
            self._used_at_s = time.perf_counter()
        return time.perf_counter() - self._used_at_s

    def wake(self) -> None:
        self._used_at_s = time.perf_counter()
        for supervisor in () if self.is_paused else self.supervisors:
            supervisor.wake()

    def unload(self) -> None:
        for supervisor in self.supervisors:
            supervisor.unload()

    def add(self, job: Job) -> None:
        job.provider = self
        self.queue.add(job)
        self.dispatch()

    def release(self, job: Job) -> None:
        if job in self.queue:
            self.queue.remove(job)
        for replica in self._replicas.values():
            replica.interrupt(job)

    def reprioritize(self, job: Job) -> None:
        if job in self.queue:
            self.queue.remove(job)
            self.queue.add(job)
        self.dispatch()

    def dispatch(self) -> None:
        """Starts every waiting job that can start, preempting others where it should."""
        if self._is_dispatching:  # re-entered, as a failed job's client submitted again; the loop will find it
            return
        self._is_dispatching, self._reviewed_at_s = True, time.perf_counter()
        try:
            for replica in self._replicas.values():
                for job in replica.recall() if replica.is_stuck else ():
                    self.queue.add(job)
                for job in filter(self._gives_way, replica.active_jobs):
                    replica.interrupt(job)
            while self.queue and self._replicas and self._start_one():
                pass
            for replica in self._replicas.values():
                active_jobs = replica.active_jobs
                for job in active_jobs:  # promotions and the passing of time change who outranks whom
                    replica.set_urgency(job, is_urgent=self.queue.is_urgent(job, active_jobs))
        finally:
            self._is_dispatching = False

    def _start_one(self) -> bool:
        if self.is_paused:
            jobs = [job for job in self.queue if job.has_begun]
        else:
            jobs = self.queue.next_jobs(self._active_jobs())
        for job in itertools.filterfalse(self._gives_way, jobs):
            if job.decoding is None and job.size_bytes > _MOST_INLINE_BYTES:
                if job.user not in self._tokenising:
                    model = self._home_replica(job.user).model
                    self._tokenising[job.user] = asyncio.create_task(self._tokenise(job, model))
            elif (place := self._place_for(job)) is not None:
                self._start(job, *place)
                return True
        return False

    def _place_for(self, job: Job) -> tuple[Replica, Job | None] | None:
        """A replica, and the job to preempt there. Prefers the user's home replica, since another costs a prefill."""
        home = self._home_replica(job.user)
        if home.has_free_row:
            return home, None
        if not home.is_stuck and (victim := self.queue.preemption_victim(job, home.active_jobs, self._active_jobs())):
            return home, victim
        if job.priority == "speculative" and not home.is_stuck:
            return None
        working = sorted(
            (replica for replica in self._replicas.values() if not replica.is_stuck),
            key=lambda replica: len(replica.active_jobs),
        )
        if working and working[0].has_free_row:
            return working[0], None
        for replica in working if home.is_stuck else ():
            if victim := self.queue.preemption_victim(job, replica.active_jobs, self._active_jobs()):
                return replica, victim
        return None

    def _active_jobs(self) -> list[Job]:
        return [job for replica in self._replicas.values() for job in replica.active_jobs]

    def _home_replica(self, user: str) -> Replica:
        """The replica that holds the user's prefix cache. While it is down, its users are spread over the others."""
        row, index = divmod(self._user_numbers.setdefault(user, len(self._user_numbers)), len(self.supervisors))
        return self._replicas.get(index) or list(self._replicas.values())[row % len(self._replicas)]

    def _start(self, job: Job, replica: Replica, victim: Job | None) -> None:
        self.queue.remove(job)
        if victim is not None:
            replica.interrupt(victim)
        try:
            replica.start(job, is_urgent=self.queue.is_urgent(job, replica.active_jobs))
        except Exception as error:
            _fail_job(job, error)

    async def _tokenise(self, job: Job, model: LocalModel) -> None:
        """The job keeps its place in the queue meanwhile, from where it may end or move."""
        started_s = time.perf_counter()
        try:
            decoding = await asyncio.to_thread(Decoding.begin, job.request, job.user, model)
        except Exception as error:
            if job in self.queue:
                _fail_job(job, error)
        else:
            if job in self.queue:
                job.decoding = decoding
        del self._tokenising[job.user]
        self.queue.charge(job.user, time.perf_counter() - started_s)
        self.dispatch()

    async def _serve(self, supervisor: Supervisor, worker: WorkerProcess, model: LocalModel) -> NoReturn:
        """Until the worker ends. That fails its running jobs; the rest go to the other workers, or its successor."""

        def on_step(left: list[Job]) -> None:
            for job in left:
                self._used_at_s = time.perf_counter()
                if job.has_ended:
                    self.ended_jobs[supervisor] += 1
                else:
                    self._metrics.preemptions.inc()
                    self.queue.add(job)
            if left or time.perf_counter() - self._reviewed_at_s > _REVIEW_INTERVAL_S:
                self.dispatch()

        index = self.supervisors.index(supervisor)
        replica = self._replicas[index] = Replica(worker, model, self._metrics, self.queue.charge, drafts=self._drafts)
        self._used_at_s = time.perf_counter()
        failure: str | None = "the daemon lost track of its worker"
        try:
            self.dispatch()
            await replica.serve(on_step)
        except WorkerEndedError as error:
            failure = str(error)
            self._metrics.worker_failures.inc()
            raise
        except asyncio.CancelledError:
            failure = None  # its jobs came just as the idle model was unloaded
            raise
        finally:
            del self._replicas[index]
            for job in replica.jobs:
                if failure is not None:
                    job.fail(f"{failure}; a new worker is starting, so ask again", "unavailable")
                elif not job.has_ended:
                    self.queue.add(job)
            self.dispatch()


async def end_workers(pools: Sequence[Pool]) -> None:
    """Returns once their memory is free."""
    for pool in pools:
        pool.unload()
    for pool in pools:
        for supervisor in pool.supervisors:
            await supervisor.wait_ended()


def _fail_job(job: Job, error: Exception) -> None:
    if isinstance(error, RequestError):
        job.fail(str(error), error.code)
    else:  # a bug that one request triggers must not leave it, or the others, waiting
        log_failure(error)
        job.fail(f"the daemon could not build the prompt ({type(error).__name__}); report it", "invalid")

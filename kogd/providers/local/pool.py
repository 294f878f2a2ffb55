"""The workers of one model, and the queue that they share."""

import asyncio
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
from kogd.providers.local.replica import Lane
from kogd.providers.local.supervisor import Model, Supervisor
from kogd.providers.local.worker_process import WorkerEndedError, WorkerProcess
from kogd_comm.wire.messages import Purpose

_BEST_STATE_FIRST = ("ready", "loading", "waiting", "failed", "unloaded")
_REVIEW_INTERVAL_S = 0.01  # of who should yield and who is urgent, besides whenever another arrives
_MOST_INLINE_BYTES = 32 * 2**10  # a longer request could keep the loop from everyone for a second, so it gets a thread


class Pool:
    """Calls `on_change` whenever a worker's state or progress has changed."""

    def __init__(self, settings: Settings, purpose: Purpose, metrics: Metrics, on_change: Callable[[], None]) -> None:
        self.purpose = purpose
        self.queue = FairQueue()
        self.supervisors: Sequence[Supervisor] = [
            Supervisor(settings, purpose, replica, self._serve, on_change)
            for replica in range(settings.replicas if purpose == "complete" else 1)
        ]
        self.ended_jobs = Counter[Supervisor]()
        self._metrics, self._drafts = metrics, settings.drafting
        self._lanes: dict[int, Lane] = {}  # by replica
        self._seats: dict[str, int] = {}  # users, numbered as they came
        self._tokenising: dict[str, asyncio.Task[None]] = {}  # by user
        self._used_at_s = self._reviewed_at_s = time.perf_counter()
        self._is_dispatching = False

    @property
    def leader(self) -> Supervisor:
        """The worker that is best off, which speaks for the pool."""
        return min(self.supervisors, key=lambda supervisor: _BEST_STATE_FIRST.index(supervisor.state))

    @property
    def is_down(self) -> bool:
        """No worker serves, and none is about to."""
        return self.leader.state in ("waiting", "failed")

    @property
    def is_frozen(self) -> bool:
        """No worker answers, although the watchdog has not given up on them."""
        return bool(self._lanes) and all(lane.is_frozen for lane in self._lanes.values())

    @property
    def refusal(self) -> str:
        return f"{self.leader.error}{' (the daemon keeps trying)' if self.leader.state == 'waiting' else ''}"

    @property
    def running(self) -> list[Job]:
        return [job for lane in self._lanes.values() for job in lane.jobs]

    @property
    def has_free_row(self) -> bool:
        return any(lane.has_free_row for lane in self._lanes.values())

    def idle_s(self) -> float:
        if self.queue or self.running or self.leader.state == "loading":
            self._used_at_s = time.perf_counter()
        return time.perf_counter() - self._used_at_s

    def wake(self) -> None:
        self._used_at_s = time.perf_counter()
        for supervisor in self.supervisors:
            supervisor.wake()

    def unload(self) -> None:
        for supervisor in self.supervisors:
            supervisor.unload()

    async def wait_ended(self) -> None:
        for supervisor in self.supervisors:
            await supervisor.wait_ended()

    def add(self, job: Job) -> None:
        job.holder = self
        self.queue.add(job)
        self.dispatch()

    def release(self, job: Job) -> None:
        if job in self.queue:
            self.queue.remove(job)
        for lane in self._lanes.values():
            lane.interrupt(job)

    def reconsider(self, job: Job) -> None:
        if job in self.queue:
            self.queue.remove(job)
            self.queue.add(job)
        self.dispatch()

    def dispatch(self) -> None:
        """Starts what can start, and asks what should yield to do so."""
        if self._is_dispatching:  # a refusal's receiver has submitted again; the loop below will find that
            return
        self._is_dispatching, self._reviewed_at_s = True, time.perf_counter()
        try:
            for lane in self._lanes.values():
                for job in lane.recall() if lane.is_stuck else ():
                    self.queue.add(job)
            while self.queue and self._lanes and self._start_one():
                pass
            for lane in self._lanes.values():
                staying = lane.staying
                for job in staying:  # promotions and the passing of time change who outranks whom
                    lane.set_urgency(job, is_urgent=self.queue.is_urgent(job, staying))
        finally:
            self._is_dispatching = False

    def _start_one(self) -> bool:
        for job in self.queue.heads(self._staying()):
            if job.decoding is None and job.size_bytes > _MOST_INLINE_BYTES:
                if job.user not in self._tokenising:
                    model = self._home_of(job.user).model
                    self._tokenising[job.user] = asyncio.create_task(self._tokenise(job, model))
            elif (place := self._place_for(job)) is not None:
                self._start(job, *place)
                return True
        return False

    def _place_for(self, job: Job) -> tuple[Lane, Job | None] | None:
        """A lane, and who must give up a row there. Another than the user's own costs a prefill."""
        home = self._home_of(job.user)
        if home.has_free_row:
            return home, None
        if not home.is_stuck and (displaced := self.queue.displaced_by(job, home.staying, self._staying())):
            return home, displaced
        if job.priority == "speculative" and not home.is_stuck:
            return None
        working = sorted(
            (lane for lane in self._lanes.values() if not lane.is_stuck), key=lambda lane: len(lane.staying)
        )
        if working and working[0].has_free_row:
            return working[0], None
        for lane in working if home.is_stuck else ():
            if displaced := self.queue.displaced_by(job, lane.staying, self._staying()):
                return lane, displaced
        return None

    def _staying(self) -> list[Job]:
        return [job for lane in self._lanes.values() for job in lane.staying]

    def _home_of(self, user: str) -> Lane:
        """The worker that holds the user's cache. While a replica is down, its users are dealt to the others."""
        row, replica = divmod(self._seats.setdefault(user, len(self._seats)), len(self.supervisors))
        return self._lanes.get(replica) or list(self._lanes.values())[row % len(self._lanes)]

    def _start(self, job: Job, lane: Lane, displaced: Job | None) -> None:
        self.queue.remove(job)
        if displaced is not None:
            lane.interrupt(displaced)
        try:
            lane.start(job, is_urgent=self.queue.is_urgent(job, lane.staying))
        except Exception as error:
            _refuse(job, error)

    async def _tokenise(self, job: Job, model: Model) -> None:
        """The job keeps its place in the queue meanwhile, from where it may end or move."""
        started_s = time.perf_counter()
        try:
            decoding = await asyncio.to_thread(Decoding.begin, job.request, job.user, model)
        except Exception as error:
            if job in self.queue:
                _refuse(job, error)
        else:
            if job in self.queue:
                job.decoding = decoding
        del self._tokenising[job.user]
        self.queue.charge(job.user, time.perf_counter() - started_s)
        self.dispatch()

    async def _serve(self, supervisor: Supervisor, worker: WorkerProcess, model: Model) -> NoReturn:
        """Until the worker ends. That fails its running jobs; the rest go to the other workers, or its successor."""

        def on_step(left: list[Job]) -> None:
            for job in left:
                self._used_at_s = time.perf_counter()
                if job.has_ended:
                    self.ended_jobs[supervisor] += 1
                else:
                    self._metrics.yielded()
                    self.queue.add(job)
            if left or time.perf_counter() - self._reviewed_at_s > _REVIEW_INTERVAL_S:
                self.dispatch()

        replica = self.supervisors.index(supervisor)
        lane = self._lanes[replica] = Lane(worker, model, self._metrics, self.queue.charge, drafts=self._drafts)
        self._used_at_s = time.perf_counter()
        failure: str | None = "the daemon lost track of its worker"
        try:
            self.dispatch()
            await lane.serve(on_step)
        except WorkerEndedError as error:
            failure = str(error)
            self._metrics.worker_ended()
            raise
        except asyncio.CancelledError:
            failure = None  # its jobs came just as the idle model was unloaded
            raise
        finally:
            del self._lanes[replica]
            for job in lane.jobs:
                if failure is not None:
                    job.fail(f"{failure}; a new worker is starting, so ask again", "unavailable")
                elif not job.has_ended:
                    self.queue.add(job)
            self.dispatch()


def _refuse(job: Job, error: Exception) -> None:
    if isinstance(error, RequestError):
        job.fail(str(error), error.code)
    else:  # a bug that one request trips must not strand it, or the others
        log_failure(error)
        job.fail(f"the daemon could not build the prompt ({type(error).__name__}); report it", "invalid")

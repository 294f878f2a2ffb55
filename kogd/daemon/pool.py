"""The workers of one model, and the queue that they share."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NoReturn

from kogd.daemon.fair_queue import FairQueue
from kogd.daemon.job import Job
from kogd.daemon.lane import Decoding, Lane
from kogd.daemon.metrics import Metrics
from kogd.daemon.supervisor import Model, Supervisor
from kogd.daemon.worker_process import WorkerEndedError, WorkerProcess
from kogd.errors import RequestError, log_failure
from kogd.settings import Settings
from kogd_comm.wire.messages import Purpose

_BEST_STATE_FIRST = ("ready", "loading", "waiting", "failed", "unloaded")
_REVIEW_INTERVAL_S = 0.01  # of whether a running job should yield, besides whenever another arrives
_YIELD_PATIENCE_S = 0.5  # past this, a worker that was told to stop is not worth waiting for
_FROZEN_S = 5.0  # of silence; a slow CPU's prefill may last as long, and the upstream is the better place then too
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
        self._metrics = metrics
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
        return bool(self._lanes) and all(lane.silent_s > _FROZEN_S for lane in self._lanes.values())

    @property
    def refusal(self) -> str:
        return f"{self.leader.error}{' (the daemon keeps trying)' if self.leader.state == 'waiting' else ''}"

    @property
    def has_free_worker(self) -> bool:
        return any(lane.job is None for lane in self._lanes.values())

    @property
    def running(self) -> list[Job]:
        return [lane.job for lane in self._lanes.values() if lane.job is not None]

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
            if lane.job is job:
                lane.interrupt()

    def reconsider(self, job: Job) -> None:
        if job in self.queue:
            self.queue.remove(job)
            self.add(job)

    def dispatch(self) -> None:
        """Starts what can start, and asks what should yield to do so."""
        if self._is_dispatching:  # a refusal's receiver has submitted again; the loop below will find that
            return
        self._is_dispatching, self._reviewed_at_s = True, time.perf_counter()
        try:
            while self.queue and self._start_one():
                pass
        finally:
            self._is_dispatching = False

    def _start_one(self) -> bool:
        unclaimed = list(self._lanes.values())
        for job in self.queue.heads():
            if not unclaimed:
                break
            if job.decoding is None and job.size_bytes > _MOST_INLINE_BYTES:
                if job.user not in self._tokenising:
                    self._tokenising[job.user] = asyncio.create_task(self._tokenise(job, unclaimed[0].model))
                continue
            if (lane := self._lane_for(job, unclaimed)) is None:
                continue
            if lane.job is None:
                self._start(job, lane)
                return True
            lane.interrupt()
            unclaimed.remove(lane)
        return False

    def _lane_for(self, job: Job, unclaimed: list[Lane]) -> Lane | None:
        """The user's own worker, if it is free or can be at once. Else any free one, which costs a prefill."""
        home = self._home_of(job.user)
        if home in unclaimed and self._can_be_had(home, job):
            return home
        is_stuck = _is_slow_to_yield(home) or home.silent_s > _FROZEN_S
        if job.priority == "speculative" and not is_stuck:
            return None
        others = [lane for lane in unclaimed if lane.job is None or (is_stuck and self._can_be_had(lane, job))]
        return min(others, key=lambda lane: lane.job is not None, default=None)

    def _can_be_had(self, lane: Lane, job: Job) -> bool:
        if lane.interrupted_at_s is not None:
            return not _is_slow_to_yield(lane)
        return lane.job is None or self.queue.outranks(job, lane.job)

    def _home_of(self, user: str) -> Lane:
        """The worker that holds the user's cache. While a replica is down, its users are dealt to the others."""
        row, replica = divmod(self._seats.setdefault(user, len(self._seats)), len(self.supervisors))
        return self._lanes.get(replica) or list(self._lanes.values())[row % len(self._lanes)]

    def _start(self, job: Job, lane: Lane) -> None:
        self.queue.remove(job)
        try:
            lane.start(job)
        except Exception as error:
            _refuse(job, error)

    async def _tokenise(self, job: Job, model: Model) -> None:
        """The job keeps its place in the queue meanwhile, from where it may end or move."""
        started_s = time.perf_counter()
        try:
            decoding = await asyncio.to_thread(Decoding.begin, job, model)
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
        """Until the worker ends. That fails its running job; the rest go to the other workers, or its successor."""

        def on_free(job: Job) -> None:
            self._used_at_s = time.perf_counter()
            if job.has_ended:
                self.ended_jobs[supervisor] += 1
            else:
                self._metrics.yielded()
                self.queue.add(job)
            self.dispatch()

        replica = self.supervisors.index(supervisor)
        lane = self._lanes[replica] = Lane(worker, model, self.queue.charge)
        self._used_at_s = time.perf_counter()
        failure = "the daemon lost track of its worker"
        try:
            self.dispatch()
            await lane.serve(self._review, on_free)
        except WorkerEndedError as error:
            failure = str(error)
            self._metrics.worker_ended()
            raise
        except asyncio.CancelledError:
            if lane.job is not None and not lane.job.has_ended:  # it came just as the idle model was unloaded
                self.queue.add(lane.job)
                lane.job = None
            raise
        finally:
            del self._lanes[replica]
            if lane.job is not None:
                lane.job.fail(f"{failure}; a new worker is starting, so ask again", "unavailable")
            self.dispatch()

    def _review(self) -> None:
        if self.queue and time.perf_counter() - self._reviewed_at_s > _REVIEW_INTERVAL_S:
            self.dispatch()


def _is_slow_to_yield(lane: Lane) -> bool:
    return lane.interrupted_at_s is not None and time.perf_counter() - lane.interrupted_at_s >= _YIELD_PATIENCE_S


def _refuse(job: Job, error: Exception) -> None:
    if isinstance(error, RequestError):
        job.fail(str(error), error.code)
    else:  # a bug that one request trips must not strand it, or the others
        log_failure(error)
        job.fail(f"the daemon could not build the prompt ({type(error).__name__}); report it", "invalid")

"""The queue of completions, and the one that is running."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from kogd.daemon.listener import Peer
from kogd.daemon.worker_process import WorkerEndedError, WorkerProcess
from kogd.errors import log_failure
from kogd.text.output import OutputText
from kogd.text.prompt import PromptBuilder
from kogd_comm.wire.messages import Chunk, Complete, Failed, Finished, FinishReason, Reply
from kogd_comm.wire.worker_messages import Ended, Generate, Interrupt, Refused, Token

MAX_QUEUED = 64
_URGENCY = {"interactive": 0, "long": 1, "speculative": 2}


@dataclass(eq=False)
class _Job:
    peer: Peer
    request: Complete
    received_at: float
    first_token_at: float | None = None
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    answered: bool = False


@dataclass
class _Lane:
    """A loaded worker. It stays busy with a job that was answered early, until it confirms the end."""

    worker: WorkerProcess
    prompts: PromptBuilder
    hang_timeout_s: float
    running: tuple[_Job, OutputText] | None = None


class Completions:
    """Every request that is submitted gets exactly one `Finished` or `Failed`."""

    def __init__(self, send: Callable[[Peer, Reply], bool]) -> None:
        self._send = send
        self._open: dict[tuple[Peer, int], _Job] = {}
        self._queue: list[_Job] = []
        self._lane: _Lane | None = None

    def __len__(self) -> int:
        return len(self._open)

    def submit(self, peer: Peer, request: Complete) -> None:
        if (peer, request.id) in self._open:
            self._send(peer, Failed(id=request.id, error="that id is still in use; give each request its own"))
            return
        job = self._open[peer, request.id] = _Job(peer, request, time.perf_counter())
        self._queue.append(job)
        self._queue.sort(key=lambda queued: _URGENCY[queued.request.priority])
        if len(self._queue) > MAX_QUEUED:
            self._fail(self._queue[-1], f"the daemon has {MAX_QUEUED} requests waiting; ask again in a moment")
        self._start_next()

    def cancel(self, peer: Peer, request_id: int) -> None:
        if (job := self._open.get((peer, request_id))) is not None:
            self._cut_short(job, "cancelled")

    def fail_all(self, error: str) -> None:
        for job in list(self._open.values()):
            self._fail(job, error)

    async def serve(self, worker: WorkerProcess, prompts: PromptBuilder, hang_timeout_s: float) -> NoReturn:
        """Runs the queue on `worker` until it ends. That fails the running job; the rest wait for its successor."""
        lane = self._lane = _Lane(worker, prompts, hang_timeout_s)
        worker.expect_events(None)
        try:
            while True:
                self._start_next()
                event = await worker.receive()
                if isinstance(event, Refused) and event.fatal:
                    raise WorkerEndedError(event.error)
                if lane.running is not None and isinstance(event, Token):
                    self._on_token(*lane.running, event)
                elif lane.running is not None and isinstance(event, Ended | Refused):
                    self._on_end(lane.running[0], event)
                    lane.running = None
                    worker.expect_events(None)
        except WorkerEndedError as error:
            if lane.running is not None:
                self._fail(lane.running[0], f"{error}; a new worker is starting, so ask again")
            raise
        except asyncio.CancelledError:
            if lane.running is not None and not lane.running[0].answered:  # it came just as the idle model was unloaded
                self._queue.insert(0, lane.running[0])
            raise
        finally:
            self._lane = None

    def _start_next(self) -> None:
        lane = self._lane
        while lane is not None and lane.running is None and self._queue:
            job = self._queue.pop(0)
            try:
                self._start(job, lane)
            except Exception as error:  # a bug that one request trips must not strand it, or the others
                log_failure(error)
                self._fail(job, f"the daemon could not build the prompt ({type(error).__name__}); report it")

    def _start(self, job: _Job, lane: _Lane) -> None:
        request = job.request
        prompt = lane.prompts.build(request)
        order = Generate(
            ids=prompt.ids.tobytes(),
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            top_k=request.top_k,
            top_p=request.top_p,
            seed=request.seed,
            stop_ids=lane.prompts.stop_ids,
            healing=prompt.healing.table,
        )
        lane.worker.send(order)
        lane.worker.expect_events(lane.hang_timeout_s)
        job.prompt_tokens = len(prompt.ids)
        lane.running = job, lane.prompts.output(request, prompt)

    def _on_token(self, job: _Job, output: OutputText, event: Token) -> None:
        if job.answered:
            return
        job.first_token_at = job.first_token_at or time.perf_counter()
        job.cached_tokens = event.cached_tokens
        job.output_tokens += 1
        text = output.push(event.token)
        if text and not self._send(job.peer, Chunk(id=job.request.id, text=text)):
            self._cut_short(job, "cancelled")
            for other in [queued for queued in self._queue if queued.peer == job.peer]:
                self._cut_short(other, "cancelled")
        elif output.stop_reason is not None:
            self._cut_short(job, output.stop_reason)

    def _on_end(self, job: _Job, event: Ended | Refused) -> None:
        if isinstance(event, Refused):
            self._fail(job, event.error)
        else:
            job.cached_tokens = event.cached_tokens
            self._finish(job, event.reason)

    def _cut_short(self, job: _Job, reason: FinishReason) -> None:
        """Answers now, without waiting for the worker to notice."""
        if self._lane is not None and self._lane.running is not None and self._lane.running[0] is job:
            self._lane.worker.send(Interrupt())
        self._finish(job, reason)

    def _finish(self, job: _Job, reason: FinishReason) -> None:
        now = time.perf_counter()
        first_token_at = job.first_token_at or now
        finished = Finished(
            id=job.request.id,
            reason=reason,
            prompt_tokens=job.prompt_tokens,
            cached_tokens=job.cached_tokens,
            output_tokens=job.output_tokens,
            first_token_ms=(first_token_at - job.received_at) * 1000,
            decode_ms=(now - first_token_at) * 1000,
        )
        self._answer(job, finished)

    def _fail(self, job: _Job, error: str) -> None:
        self._answer(job, Failed(id=job.request.id, error=error))

    def _answer(self, job: _Job, reply: Finished | Failed) -> None:
        if job.answered:
            return
        job.answered = True
        del self._open[job.peer, job.request.id]
        if job in self._queue:
            self._queue.remove(job)
        self._send(job.peer, reply)

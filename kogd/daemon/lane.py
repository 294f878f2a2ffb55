"""A loaded worker, and the one job that it runs."""

import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn

from kogd.daemon.job import Job
from kogd.daemon.supervisor import Model
from kogd.daemon.worker_process import WorkerEndedError, WorkerProcess
from kogd_comm.wire.worker_messages import Ended, Generate, HealingRow, Interrupt, Refused, Token

if TYPE_CHECKING:  # these need the `engine` extra, and a daemon with only an upstream has none
    from kogd.text.output import OutputText
    from kogd.text.prompt import Prompt


@dataclass
class Decoding:
    """How far a job has come. Random numbers go by seed and position, so resuming from here changes no token."""

    model: str
    prompt: "Prompt"
    output: "OutputText"
    healing: tuple[HealingRow, ...]  # the rows still ahead, from the present one
    ids: "array[int]" = field(default_factory=lambda: array("i"))
    has_counted_cache: bool = False

    @classmethod
    def begin(cls, job: Job, model: Model) -> "Decoding":
        """Raises `RequestError` for a prompt that cannot be built. Any thread may call it."""
        prompt = model.prompts.build(job.request, job.user)
        return cls(model.facts.model, prompt, model.prompts.output(job.request, prompt), prompt.healing.table)

    def advance(self, token: int) -> str:
        self.ids.append(token)
        if self.healing:
            row = self.healing[0].steps.get(token, len(self.healing))  # steps only lead to later rows
            self.healing = tuple(
                HealingRow(later.finishing, {step: target - row for step, target in later.steps.items()})
                for later in self.healing[row:]
            )
        return self.output.push(token)


class Lane:
    """`job` stays, even one that was answered early, until the worker confirms its end."""

    def __init__(self, worker: WorkerProcess, model: Model, charge: Callable[[str, float], None]) -> None:
        self.job: Job | None = None
        self.interrupted_at_s: float | None = None
        self.model, self._worker, self._charge = model, worker, charge
        self._charged_at_s = 0.0

    @property
    def silent_s(self) -> float:
        """How long the worker has had work and said nothing."""
        return 0.0 if self.job is None else time.perf_counter() - self._charged_at_s

    def start(self, job: Job) -> None:
        """Raises `RequestError` for a prompt that cannot be built."""
        request, name = job.request, self.model.facts.model
        self._charged_at_s = time.perf_counter()
        job.begin_turn()
        if job.decoding is None or (job.decoding.model != name and not job.decoding.ids):
            try:
                job.decoding = Decoding.begin(job, self.model)
            finally:
                self._charge_to(job)
        elif job.decoding.model != name:
            job.fail("the daemon changed its model in the middle of the answer; ask again", "unavailable")
            return
        job.prompt_tokens = len(job.decoding.prompt.ids)
        order = Generate(
            user=job.user,
            ids=job.decoding.prompt.ids.tobytes() + job.decoding.ids.tobytes(),
            max_tokens=request.max_tokens - len(job.decoding.ids),
            temperature=request.temperature,
            top_k=request.top_k,
            top_p=request.top_p,
            seed=request.seed,
            stop_ids=job.decoding.prompt.stop_ids,
            healing=job.decoding.healing,
        )
        self._worker.send(order)
        self._worker.expect_events(self.model.patience_s)
        self.job = job

    def interrupt(self) -> None:
        if self.interrupted_at_s is None:
            self.interrupted_at_s = time.perf_counter()
            self._worker.send(Interrupt())

    async def serve(self, on_busy: Callable[[], None], on_free: Callable[[Job], None]) -> NoReturn:
        """Until the worker ends. `on_free` gets each job that leaves; one that has not ended has yielded."""
        self._worker.expect_events(None if self.job is None else self.model.patience_s)
        while True:
            event = await self._worker.receive()
            if isinstance(event, Refused) and event.fatal:
                raise WorkerEndedError(event.error)
            if (job := self.job) is None:
                continue
            self._charge_to(job)
            if isinstance(event, Ended | Refused):
                self._on_end(job, event)
                self.job = self.interrupted_at_s = None
                self._worker.expect_events(None)
                on_free(job)
                continue
            if isinstance(event, Token) and not job.has_ended:
                self._on_token(job, event)
            on_busy()

    def _on_token(self, job: Job, event: Token) -> None:
        decoding = _counting_cache(job, event.cached_tokens)
        job.add_token(decoding.advance(event.token))
        if decoding.output.stop_reason is not None:
            job.finish(decoding.output.stop_reason)

    def _on_end(self, job: Job, event: Ended | Refused) -> None:
        was_interrupted = self.interrupted_at_s is not None
        self.interrupted_at_s = time.perf_counter()  # so that ending the job sends no needless `Interrupt`
        if isinstance(event, Refused):
            job.fail(event.error, "unavailable" if event.memory_taken else "invalid")
            return
        decoded = len(_counting_cache(job, event.cached_tokens).ids)
        if not (was_interrupted and event.reason == "cancelled"):
            job.finish(event.reason)
        elif decoded and decoded >= min(job.request.max_tokens, self.model.facts.context_tokens - job.prompt_tokens):
            job.finish("length")

    def _charge_to(self, job: Job) -> None:
        now_s = time.perf_counter()
        self._charge(job.user, now_s - self._charged_at_s)
        self._charged_at_s = now_s


def _counting_cache(job: Job, cached_tokens: int) -> Decoding:
    """Only the first turn counts: a later one finds what the job itself put there."""
    assert job.decoding is not None
    if not job.decoding.has_counted_cache:
        job.decoding.has_counted_cache, job.cached_tokens = True, cached_tokens
    return job.decoding

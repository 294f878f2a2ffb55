"""The real router, pools and prompts in this process, over scripted workers whose every step a test can hold back."""

import asyncio
import contextlib
import functools
import math
from types import SimpleNamespace
from unittest import mock

from kogd.config.settings import load_settings
from kogd.daemon.metrics import Metrics
from kogd.daemon.router import Router
from kogd.prompts.builder import load_prompts
from kogd.providers.local.worker_process import WorkerEndedError
from kogd_comm.wire.messages import Chunk
from kogd_comm.wire.worker_messages import Load, Refused
from tests.daemon.harness import PATIENCE_S, request
from tests.daemon.scripted_worker import Rows

CONTEXT_TOKENS = 256
_load_prompts_once = functools.cache(load_prompts)


class Worker:
    def __init__(self, stage):
        self.process = SimpleNamespace(pid=len(stage.workers) + 1)
        self.load = self.rows = None
        self.is_frozen = self.is_dead = self.is_loaded = self.has_ended = False
        self._stage = stage

    def send(self, command):
        if isinstance(command, Load):
            self.load, self.rows = command, Rows(command, self._stage.folder, **self._stage.facts)
        else:
            self.rows.handle(command)

    def expect_events(self, watchdog_s):
        pass

    async def receive(self):
        await asyncio.sleep(0)
        while not self.is_dead and (self.is_frozen or (not self.rows.runs if self.is_loaded else self._stage.is_held)):
            await asyncio.sleep(0.001)
        if self.is_dead:
            raise WorkerEndedError("the worker died")
        if self.is_loaded:
            return self.rows.step()
        if self._stage.load_error:
            return Refused(error=self._stage.load_error, fatal=True)
        if sum(not worker.has_ended for worker in self._stage.workers) > self._stage.room:
            return Refused(error="other work holds the memory", memory_taken=True, fatal=True)
        if self.load.model == self._stage.broken:
            return Refused(error=f"{self.load.model} is damaged", fatal=True)
        self.is_loaded = True
        return self.rows.loaded


class Asked:
    def __init__(self, router, user, message, **options):
        self.text, self.ends = "", []
        self.job = router.submit(user, message, self._deliver, **options)

    async def end(self):
        await until(lambda: self.ends)
        return self.ends[0]

    def _deliver(self, reply):
        if isinstance(reply, Chunk) and not self.ends:
            self.text += reply.text
        else:
            self.ends.append(reply)
        return True


class Stage:
    def __init__(self, folder, facts, flags):
        self.folder, self.workers = folder, []
        self.facts = {"context_tokens": CONTEXT_TOKENS} | facts
        self.is_held, self.load_error = False, None  # both are for loads
        self.room, self.broken = math.inf, None  # how many workers fit in memory, and a model that never loads
        self.metrics = Metrics()
        self.router = Router(load_settings({"model": "base"} | flags), self.metrics, lambda: None)

    def ask(self, user="ada", message=None, **fields):
        return Asked(self.router, user, message or request(**fields))

    async def ready(self):
        """The completing workers, by replica."""
        self.router.main.wake()
        supervisors = self.router.main.supervisors
        await until(lambda: all(supervisor.state == "ready" for supervisor in supervisors))
        return [self.workers[supervisor.worker_pid - 1] for supervisor in supervisors]

    @contextlib.asynccontextmanager
    async def worker_process(self):
        self.workers.append(worker := Worker(self))
        try:
            yield worker
        finally:
            worker.has_ended = True


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


def play(folder, home, scene, facts=None, **flags):
    """Runs `scene(stage)`. `facts` are what its workers say of their model."""

    async def main():
        stage = Stage(folder, facts or {}, flags)
        with (
            mock.patch("kogd.providers.local.supervisor.worker_process", stage.worker_process),
            mock.patch("kogd.providers.local.supervisor.gc"),
            mock.patch("kogd.prompts.builder.load_prompts", _load_prompts_once),
        ):
            try:
                return await asyncio.wait_for(scene(stage), PATIENCE_S)
            finally:
                if stage.router.proxy is not None:
                    await stage.router.proxy.upstream.aclose()

    with mock.patch.dict("os.environ", KOGD_HOME=str(home), XDG_CONFIG_DIRS=str(home)):
        return asyncio.run(main())

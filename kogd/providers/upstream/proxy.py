"""Runs jobs on the upstream server."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from kogd.daemon.job import Job
from kogd.errors import RequestError, log_failure
from kogd_comm.wire.messages import Chunk

if TYPE_CHECKING:
    from kogd.providers.upstream.client import Upstream


class UpstreamProxy:
    """`on_failure` gets each job that the upstream failed, and must end it or place it elsewhere."""

    def __init__(self, upstream: "Upstream", on_failure: Callable[[Job, RequestError], None]) -> None:
        self.upstream = upstream
        self._on_failure = on_failure
        self._tasks: dict[Job, asyncio.Task[None]] = {}

    async def check(self) -> None:
        """Learns the upstream's model, and tells the admin of a wrong setting before anyone needs it."""
        try:
            if warning := (await self.upstream.welcome()).warning:
                logging.getLogger("kogd").warning("%s", warning)
        except RequestError as error:  # no prompt was sent, so it quotes none
            logging.getLogger("kogd").warning("%s", error)

    def add(self, job: Job) -> None:
        job.provider, job.decoding = self, None
        job.has_tried_upstream = job.is_upstream = True
        job.prompt_tokens = job.cached_tokens = job.output_tokens = 0
        if job.request.max_tokens == 0:  # warming the upstream's cache could cost money, and may do nothing
            job.finish("length")
        else:
            self._tasks[job] = asyncio.create_task(self._run(job))

    def release(self, job: Job) -> None:
        if (task := self._tasks.pop(job, None)) is not None:
            task.cancel()

    def reprioritize(self, job: Job) -> None:
        """The upstream knows no priorities."""

    async def _run(self, job: Job) -> None:
        job.mark_started()
        failure = RequestError("the upstream's answer has no end; ask again", "unavailable")
        try:
            async with contextlib.aclosing(self.upstream.stream(job.request, job.user)) as replies:
                async for reply in replies:
                    if job.has_ended:
                        return
                    job.upstream_model = self.upstream.model
                    if isinstance(reply, Chunk):
                        job.add_tokens([reply.text])
                        continue
                    del self._tasks[job]  # not cancelled, so that the connection can be used again
                    job.prompt_tokens, job.cached_tokens = reply.prompt_tokens, reply.cached_tokens
                    job.output_tokens = reply.output_tokens or job.output_tokens
                    job.finish(reply.reason)
        except RequestError as error:
            failure = error
        except Exception as error:  # a bug must not leave the client waiting
            log_failure(error)
            failure = RequestError(
                f"relaying to the upstream failed ({type(error).__name__}); report it", "unavailable"
            )
        if self._tasks.pop(job, None) is not None:
            job.provider = None
            self._on_failure(job, failure)

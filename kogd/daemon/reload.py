"""Moves a running daemon to the settings that its files now hold, without failing a request."""

import asyncio
import contextlib
import logging
import subprocess
import time
from pathlib import Path

from kogd.config.files import readable_config_digest
from kogd.config.settings import Settings, reload_settings
from kogd.config.values import names_local_model
from kogd.daemon.router import Providers, Router
from kogd.errors import KogdError, log_failure
from kogd.processes import child_environment, describe_exit, module_command
from kogd.providers.local.pool import Pool, end_workers

_POLL_S = 0.02
_RESTART_SETTINGS = ("listen", "http", "http_hosts")

_log = logging.getLogger("kogd")


class _MemoryInUseError(KogdError):
    """The new model would fit, if other work did not hold the memory."""


class Reloader:
    """The new model loads beside the old one, which serves until then. If they do not fit together, requests wait
    while the new one takes the old one's place. Whatever fails, the old settings stay."""

    def __init__(self, router: Router) -> None:
        self.activity: str | None = None  # what a reload under way is doing
        self._error: str | None = None
        self._tried_digest: str | None = None
        self._router = router
        self._task: asyncio.Task[str | None] | None = None

    @property
    def error(self) -> str | None:
        """Why the last one failed, until someone edits the files that it read."""
        return self._error if self._error and self._tried_digest == readable_config_digest() else None

    def begin(self) -> asyncio.Task[str | None]:
        """The task's result is its error. It cancels any earlier one, whose settings are out of date."""
        self._task = asyncio.create_task(self._run(self._task))
        return self._task

    async def aclose(self) -> None:
        await _end(self._task)

    async def _run(self, predecessor: asyncio.Task[str | None] | None) -> str | None:
        await _end(predecessor)
        self._error, self._tried_digest = None, readable_config_digest()
        try:
            await self._reload(self._read_settings())
            _log.info("the new settings are in use")
        except Exception as error:
            if not isinstance(error, KogdError):
                log_failure(error)
            cause = error if isinstance(error, KogdError) else f"the daemon failed ({type(error).__name__}); report it"
            self._error = f"the daemon keeps its old settings: {cause}"
            _log.error("%s", self._error)
        finally:
            self.activity = None
        return self._error

    def _read_settings(self) -> Settings:
        old = self._router.settings
        if self._router.refusal is not None:  # it is stopping, and its last requests need the old model
            raise KogdError(self._router.refusal)
        if old.torchrun is not None:
            raise KogdError("torchrun started its ranks, and they cannot change their model; restart them all")
        new = reload_settings(old)
        for name in _RESTART_SETTINGS:
            if getattr(new, name) != getattr(old, name):
                raise KogdError(f"{name} has changed, which needs a restart; restart the daemon, or undo that change")
        if new.model == "none" and new.upstream is None:
            raise KogdError("with the model none, only an upstream can answer; set upstream, or name a model")
        return new

    async def _reload(self, settings: Settings) -> None:
        providers = self._router.new_providers(settings)
        try:
            try:
                await self._load(providers, settings)
            except _MemoryInUseError:
                if not any(pool.has_workers for pool in self._router.all_pools):
                    raise
                await end_workers(providers.pools)
                await self._load_in_place(providers, settings)
        except BaseException:
            try:
                await end_workers(providers.pools)  # first, so that the old model finds its memory free
            finally:
                self._router.resume()
            for proxy in providers.proxies:
                await proxy.upstream.aclose()
            raise
        self._router.switch_to(settings, providers)

    async def _load_in_place(self, providers: Providers, settings: Settings) -> None:
        for model in (settings.model, settings.refactor_model, settings.edit_model):
            if names_local_model(model) and "/" in model and not Path(model).is_absolute():
                self._announce(f"downloading {model}, while the old model serves")
                await _download(model)
        self._announce("both models do not fit at once, so new requests wait while the running ones finish")
        old_pools = self._router.pause()
        deadline_s = time.monotonic() + settings.drain_timeout_s
        while any(pool.has_begun_jobs for pool in old_pools):
            if time.monotonic() > deadline_s:
                raise KogdError(
                    f"both models do not fit at once, and requests were still running after "
                    f"{settings.drain_timeout_s:g} s; try again when it is quieter, or raise drain_timeout"
                )
            await asyncio.sleep(_POLL_S)
        await end_workers(old_pools)
        await self._load(providers, settings)

    async def _load(self, providers: Providers, settings: Settings) -> None:
        """A model for refactors or next edits loads on demand, so it is tried now only if it is newly named."""
        if providers.main is not None:
            await self._load_pool(providers.main)
        elif providers.proxy is not None:
            self._announce("asking the upstream for its model")
            await providers.proxy.upstream.welcome()
        is_newly_named = settings.refactor_model not in ("auto", self._router.settings.refactor_model)
        if providers.refactoring is not None and is_newly_named:
            await self._load_pool(providers.refactoring)
        if providers.editing is not None and providers.edit_model != self._router.edit_model:
            await self._load_pool(providers.editing)

    async def _load_pool(self, pool: Pool) -> None:
        pool.wake()
        self._announce(f"loading {pool.healthiest.model_name}")
        while any(supervisor.state != "ready" for supervisor in pool.supervisors):
            for supervisor in pool.supervisors:
                if supervisor.state in ("waiting", "failed"):
                    raise (_MemoryInUseError if supervisor.lacks_memory else KogdError)(supervisor.error)
            await asyncio.sleep(_POLL_S)

    def _announce(self, activity: str) -> None:
        self.activity = activity
        _log.info("reloading: %s", activity)


async def _end(task: asyncio.Task[str | None] | None) -> None:
    """Cancels it once, and lets it clean up even if the caller is cancelled meanwhile."""
    if task is not None:
        if not task.cancelling():
            task.cancel()
        try:
            await asyncio.wait([task])
        finally:
            await asyncio.wait([task])


async def _download(model: str) -> None:
    """A worker refuses a model for which it has no room before downloading it, and nobody should wait for that."""
    command = module_command("kogd.worker.download", model)
    pipe = subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, env=child_environment(), stdin=pipe, stdout=pipe)
    assert process.stdout is not None
    try:
        refusal = (await process.stdout.read()).decode(errors="replace").strip()
        if status := await process.wait():
            raise KogdError(refusal or f"the download of {model} {describe_exit(status)}; see the daemon's log")
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()

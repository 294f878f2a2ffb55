"""The daemon: starts its front ends, and decides when to unload, drain and exit."""

import asyncio
import contextlib
import dataclasses
import logging
import math
import signal
import sys
import time
from collections.abc import Callable

import msgspec

from kogd.config import paths
from kogd.config.files import readable_config_digest
from kogd.config.settings import Settings, address_of
from kogd.daemon.job import Job
from kogd.daemon.metrics import Metrics
from kogd.daemon.reload import Reloader
from kogd.daemon.reports import report_on, served_models, without_owner_details
from kogd.daemon.router import Router
from kogd.daemon.service import OWNER, Deliver, RequestHandle, ServedModel
from kogd.errors import KogdError, RequestError, log_failure
from kogd.frontends.zmq.handshake import Handshakes
from kogd.frontends.zmq.listener import Listener, Peer
from kogd.frontends.zmq.outbox import Outbox
from kogd.prompts.requests import TextRequest
from kogd.providers.local.pool import Pool
from kogd.providers.local.supervisor import Supervisor
from kogd_comm.wire import messages
from kogd_comm.wire.messages import Chunk, Failed, Finished, Progress, Report, Request

AUTOMATIC_IDLE_UNLOAD_S = 30 * 60.0
REFACTOR_IDLE_UNLOAD_S = 10 * 60.0
SPARE_EXIT_S = 5 * 60.0
_HOUSEKEEPING_INTERVAL_S = 1.0
_DRAIN_POLL_S = 0.02
_STOPPING = "the daemon is stopping; ask again"
_OUTDATED = "config.toml has changed, so this daemon is making way for a new one; ask again"

_log = logging.getLogger("kogd")


class Daemon:
    """Its socket listens from the moment it is made. `on_progress` gets None when loading ends, well or not."""

    def __init__(
        self, settings: Settings, *, automatic: bool, on_progress: Callable[[Progress | None], None] | None = None
    ) -> None:
        self._automatic = automatic
        self._on_progress = on_progress
        self._metrics = Metrics()
        self._router = Router(settings, self._metrics, self._on_model_change)
        self._listener = Listener(settings, self._on_request, self._on_gone)
        self._handshakes = Handshakes(self._router, self._listener.send)
        self._reloader = Reloader(self._router)
        self._jobs: dict[Peer, dict[int, Job]] = {}
        self._stop_requests: list[tuple[Peer, int]] = []
        self._stopping = asyncio.Event()
        self._drain_until_s = 0.0
        self._is_outdated = False
        self._http = contextlib.AsyncExitStack()
        self._serves_http = False
        self._needed_at_s = time.monotonic()
        self._fatal_error: str | None = None
        self._logged_errors: dict[Supervisor, str | None] = {}
        self._add_gauges()

    @property
    def _settings(self) -> Settings:
        return self._router.settings

    async def run(self, on_open: Callable[[], None] = lambda: None) -> None:
        """Serves until stopped. A daemon that a person started raises if its model cannot load the first time."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self._stop)
        loop.add_signal_handler(signal.SIGTERM, self._drain)
        if not (self._automatic or sys.stderr.isatty()):  # a terminal that is closed must still end its daemon
            loop.add_signal_handler(signal.SIGHUP, self._reloader.begin)
        loop.set_exception_handler(lambda _, context: log_failure(context.get("exception") or RuntimeError()))
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._close_listener)
            await stack.enter_async_context(self._http)
            try:
                await self._open_http()
            except KogdError as error:
                if not (self._automatic and self._has_other_daemon()):
                    raise
                _log.info("HTTP waits for the daemon beside this one to exit: %s", error)
            stack.push_async_callback(self._end_work)
            stack.callback(asyncio.create_task(self._housekeeping()).cancel)
            stack.push_async_callback(self._reloader.aclose)
            self._router.check_upstream()
            on_open()
            self._announce()
            if self._router.main is not None:
                self._router.main.wake()
            await self._stopping.wait()
            while any(self._router.open_jobs) and time.monotonic() < self._drain_until_s:
                await asyncio.sleep(_DRAIN_POLL_S)
        if self._fatal_error is not None:
            raise KogdError(self._fatal_error)

    def submit(self, user: str, request: TextRequest, deliver: Deliver, beside: RequestHandle | None = None) -> Job:
        self._note_request()
        return self._router.submit(user, request, deliver, beside)

    def models(self) -> list[ServedModel]:
        return served_models(self._router)

    def report(self) -> Report:
        return msgspec.structs.replace(
            report_on(self._router, self._metrics, automatic=self._automatic),
            http=self._settings.choices["http"].text if self._serves_http else None,
            reloading=self._reloader.activity,
            reload_error=self._reloader.error,
        )

    def metrics(self) -> bytes:
        return self._metrics.exposition()

    def _note_request(self) -> None:
        self._notice_config_change()  # now, since the edit may have taken away the very upstream that would answer
        self._needed_at_s = time.monotonic()

    async def _open_http(self) -> None:
        if self._settings.http is not None and not self._serves_http:
            from kogd.frontends.http import serving_http  # slow to import

            await self._http.enter_async_context(serving_http(self._settings, self))
            self._serves_http = True

    def _on_request(self, peer: Peer, request: Request) -> None:
        job = self._jobs.get(peer, {}).get(request.id)
        match request:
            case messages.Complete() | messages.Chat() | messages.PredictEdit() if job is not None:
                error = "that id is still in use; give each request its own"
                self._listener.send(peer, Failed(id=request.id, error=error, code="invalid"))
            case messages.Complete() | messages.Chat() | messages.PredictEdit():
                self._start(peer, request)
            case messages.Cancel() if job is not None:
                job.cancel()
            case messages.Cancel():
                self._handshakes.cancel(peer, request.id)
            case messages.Promote() if job is not None:
                self._router.promote(job)
            case messages.Hello() if not self._stopping.is_set():
                self._handshakes.begin(peer, request)
            case messages.Status():
                self._send_report(peer, request.id)
            case messages.UsageReport():
                self._metrics.usage.add(peer.user, request.counts)
            case messages.Stop() | messages.Reload() if peer.user != OWNER:
                verb = type(request).__name__.lower()
                error = f"only its owner can {verb} a team's daemon; run `kogd {verb}` on its machine"
                self._listener.send(peer, Failed(id=request.id, error=error, code="denied"))
            case messages.Reload() if self._automatic:
                error = "a client started this daemon, so it needs no reload; it is replaced when config.toml changes"
                self._listener.send(peer, Failed(id=request.id, error=error, code="invalid"))
            case messages.Reload():
                self._reloader.begin().add_done_callback(lambda reload: self._on_reloaded(peer, request.id, reload))
            case messages.Stop():
                self._stop_requests.append((peer, request.id))
                self._stop()

    def _start(self, peer: Peer, request: messages.Complete | messages.Chat | messages.PredictEdit) -> None:
        def send(reply: Chunk | Finished | Failed) -> bool:
            jobs = self._jobs.get(peer, {})
            if not isinstance(reply, Chunk) and jobs.pop(request.id, None) is not None and not jobs:
                del self._jobs[peer]
            if not (is_there := self._listener.send(peer, reply)):
                self._on_gone(peer)
            return is_there

        deliver = Outbox(request.id, send).deliver
        try:
            if isinstance(request, messages.PredictEdit):
                self._note_request()
                job = self._router.submit_edit(peer.user, request, deliver)
            else:
                job = self.submit(peer.user, request, deliver)
        except RequestError as error:
            send(Failed(id=request.id, error=str(error), code=error.code))
            return
        if not job.has_ended:
            self._jobs.setdefault(peer, {})[request.id] = job

    def _on_reloaded(self, peer: Peer, request_id: int, reload: asyncio.Task[str | None]) -> None:
        error = (
            "a later reload or a stop has ended this one; see `kogd status`" if reload.cancelled() else reload.result()
        )
        if error is None:
            self._send_report(peer, request_id)
        else:
            self._listener.send(peer, Failed(id=request_id, error=error, code="unavailable"))

    def _on_gone(self, peer: Peer) -> None:
        self._handshakes.forget(peer)
        for job in self._jobs.pop(peer, {}).values():
            job.cancel()

    def _send_report(self, peer: Peer, request_id: int) -> None:
        self._notice_config_change()
        report = msgspec.structs.replace(
            self.report(),
            spare=self._is_spare(askers=1),
            outdated=self._is_outdated,
            config_changed=self._has_config_changed(),
        )
        report = report if peer.user == OWNER else without_owner_details(report)
        self._listener.send(peer, msgspec.structs.replace(report, id=request_id))

    def _on_model_change(self) -> None:
        router = self._router
        self._handshakes.on_model_change()
        if self._on_progress is not None:
            self._on_progress(next(filter(None, (pool.healthiest.progress for pool in router.pools)), None))
        for pool in router.pools:
            for supervisor in pool.supervisors:
                is_fatal = pool is router.main and router.proxy is None and not self._automatic
                if is_fatal and supervisor.state == "failed" and not supervisor.has_served:
                    self._fatal_error = supervisor.error
                    self._stop()
                elif supervisor.error not in (None, self._logged_errors.get(supervisor)):
                    _log.error("%s", supervisor.error)
                self._logged_errors[supervisor] = supervisor.error

    def _announce(self) -> None:
        settings = self._settings
        if settings.listen_tcp is not None:
            _log.info("listening for the team at %s", settings.listen_tcp)
        if settings.http is not None:
            _log.info("serving HTTP and the playground at %s", settings.choices["http"].text)
        if self._router.main is None and settings.upstream is not None:
            _log.info("ready at %s, for the upstream %s", address_of(settings.socket), settings.upstream.url)

    def _drain(self) -> None:
        """Finishes the open requests, except speculative ones, and takes no new ones. A second signal stops at once."""
        was_stopping = self._stopping.is_set()
        self._stop()
        if not was_stopping:
            self._drain_until_s = time.monotonic() + self._settings.drain_timeout_s
            for job in self._router.open_jobs:
                if job.priority == "speculative":
                    job.fail(_STOPPING, "unavailable")
            _log.info("draining %d open requests", len(list(self._router.open_jobs)))

    def _stop(self) -> None:
        self._router.refusal = self._fatal_error or _STOPPING
        self._drain_until_s = 0.0
        self._stopping.set()

    async def _end_work(self) -> None:
        router = self._router
        router.refusal = router.refusal or _STOPPING
        self._handshakes.close()
        for job in router.open_jobs:
            job.fail(router.refusal, "unavailable")
        await router.aclose()

    def _close_listener(self) -> None:
        for peer, request_id in self._stop_requests:
            self._send_report(peer, request_id)
        self._listener.close()

    async def _housekeeping(self) -> None:
        while True:
            await asyncio.sleep(_HOUSEKEEPING_INTERVAL_S)
            self._router.poll()
            self._load_edit_model()
            with contextlib.suppress(KogdError):  # another daemon still holds the address
                await self._open_http()
            for pool in self._router.pools:
                limit_s = self._idle_unload_s(pool.purpose)
                if pool.idle_s() > limit_s and pool.healthiest.state in ("ready", "waiting"):
                    _log.info("unloading %s, which has been idle for %g s", pool.healthiest.model_name, limit_s)
                    pool.unload()
                elif pool.healthiest.is_downloading_unnamed_model and not self._is_awaited(pool):
                    _log.info("stopping the download of %s, since nobody waits for it", pool.healthiest.model_name)
                    pool.unload()
            self._notice_config_change()
            now_s = time.monotonic()
            if not self._is_spare():
                self._needed_at_s = now_s
            spare_s = now_s - self._needed_at_s
            if any(self._router.open_jobs) or self._handshakes.is_busy:
                continue
            if not self._listener.reachable():
                _log.warning("exiting, because %s was deleted and no client can connect", self._settings.socket)
                self._stop()
            elif self._is_outdated:
                # An open editor never looks for a daemon again unless it loses this one.
                _log.info("exiting, because config.toml changed; the next client starts a new daemon")
                self._stop()
            elif spare_s > SPARE_EXIT_S and self._settings.is_standby:
                _log.info("exiting, because no client needs a standby for its team's daemon any more")
                self._stop()
            elif spare_s > SPARE_EXIT_S and self._has_other_daemon():
                _log.info("exiting, because no client has these settings any more, and another daemon is running")
                self._stop()

    def _load_edit_model(self) -> None:
        """A daemon that a person started loads it unasked, so that a fault shows at once."""
        pool = self._router.editing
        if pool is None or self._automatic or self._router.is_loading_main:
            return
        if pool.healthiest.state == "unloaded" and not pool.healthiest.has_served:
            pool.wake()

    def _is_awaited(self, pool: Pool) -> bool:
        purposes = self._handshakes.wanted_purposes
        if pool is self._router.main:  # `kogd serve` waits for it, and so does a refactor, to choose its model
            return bool(not self._automatic or purposes or any(self._router.open_jobs))
        return bool("refactor" in purposes or pool.queue)

    def _idle_unload_s(self, purpose: messages.Purpose) -> float:
        if purpose == "refactor":
            return self._settings.idle_unload_s or REFACTOR_IDLE_UNLOAD_S
        return self._settings.idle_unload_s or (AUTOMATIC_IDLE_UNLOAD_S if self._automatic else math.inf)

    def _notice_config_change(self) -> None:
        if self._automatic and not self._is_outdated and self._has_config_changed():
            self._is_outdated = True
            self._router.refusal = self._router.refusal or _OUTDATED

    def _has_config_changed(self) -> bool:
        """An unreadable file holds no settings to change to."""
        return readable_config_digest() not in (None, self._settings.config_digest)

    def _is_spare(self, askers: int = 0) -> bool:
        is_in_use = self._listener.client_count > askers or any(self._router.open_jobs)
        has_failed = self._router.main is not None and self._router.main.healthiest.state == "failed"
        return self._automatic and (self._settings.is_one_off or has_failed) and not is_in_use

    def _has_other_daemon(self) -> bool:
        others = (dataclasses.replace(self._settings, slot=slot) for slot in paths.SLOTS if slot != self._settings.slot)
        return any(other.socket.exists() for other in others)

    def _add_gauges(self) -> None:
        def gauge(name: str, meaning: str, count: Callable[[Pool], int]) -> None:
            self._metrics.gauge(name, meaning, lambda: sum(map(count, self._router.all_pools)))

        gauge("waiting_requests", "Requests in the queues", lambda pool: len(list(pool.queue)))
        gauge("running_requests", "Requests on a worker", lambda pool: len(pool.running))
        gauge(
            "ready_workers",
            "Workers with their model loaded",
            lambda pool: sum(supervisor.state == "ready" for supervisor in pool.supervisors),
        )

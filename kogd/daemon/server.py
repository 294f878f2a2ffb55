"""The daemon: answers each request, and decides when to unload and when to exit."""

import asyncio
import logging
import math
import os
import signal
import time
from collections.abc import Callable

import msgspec

from kogd import __version__, paths
from kogd.daemon.completions import Completions
from kogd.daemon.listener import Listener, Peer
from kogd.daemon.supervisor import Model, Supervisor
from kogd.errors import KogdError, log_failure
from kogd.settings import Settings, address_of, config_digest
from kogd_comm.wire import messages
from kogd_comm.wire.messages import Failed, Progress, Report, Request, Welcome

AUTOMATIC_IDLE_UNLOAD_S = 30 * 60.0
MAX_CLIENTS = 1024  # that wait for the model, and that are remembered for `Unloaded`
_HOUSEKEEPING_INTERVAL_S = 1.0
# What a client should send: a CPU takes seconds to read what a GPU reads in milliseconds.
_CPU_CONTEXT_BYTES = 4 * 1024
_GPU_CONTEXT_BYTES = 16 * 1024
_CODE_BYTES_PER_TOKEN = 3  # on the low side, so that what a client sends rarely needs trimming
_USUAL_OUTPUT_TOKENS = 512
_STOPPING = "the daemon is stopping; ask again"

_log = logging.getLogger("kogd")


class Daemon:
    """Listens from the moment it is made. `on_progress` gets None when loading ends, well or not."""

    def __init__(
        self, settings: Settings, *, automatic: bool, on_progress: Callable[[Progress | None], None] | None = None
    ) -> None:
        self._settings = settings
        self._automatic = automatic
        self._on_progress = on_progress
        self._idle_unload_s = settings.idle_unload_s or (AUTOMATIC_IDLE_UNLOAD_S if automatic else math.inf)
        self._listener = Listener(settings, self._on_request, lambda _: None)
        self._completions = Completions(self._listener.send)
        self._supervisor = Supervisor(settings, self._completions, self._on_model_change)
        self._hellos: list[tuple[Peer, int]] = []
        self._welcomed: dict[Peer, None] = {}  # in order, so that the oldest can be forgotten
        self._stop_requests: list[tuple[Peer, int]] = []
        self._stopping = asyncio.Event()
        self._has_served = False
        self._fatal_error: str | None = None
        self._used_at = time.monotonic()

    async def run(self) -> None:
        """Serves until stopped. A daemon that a person started raises if its model cannot load the first time."""
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._stopping.set)
        loop.set_exception_handler(lambda _, context: log_failure(context.get("exception") or RuntimeError()))
        self._supervisor.wake()
        housekeeping = asyncio.create_task(self._keep_house())
        try:
            await self._stopping.wait()
        finally:
            housekeeping.cancel()
            self._completions.fail_all(_STOPPING)  # a waiting `Hello` sees the daemon go, and can try its successor
            self._supervisor.unload()
            await self._supervisor.wait_ended()
            for peer, request_id in self._stop_requests:
                self._listener.send(peer, self._report(request_id))
            self._listener.close()
        if self._fatal_error is not None:
            raise KogdError(self._fatal_error)

    def _on_request(self, peer: Peer, request: Request) -> None:
        match request:
            case messages.Complete() | messages.Hello():
                self._on_work(peer, request)
            case messages.Cancel():
                self._completions.cancel(peer, request.id)
            case messages.Status():
                self._listener.send(peer, self._report(request.id))
            case messages.Stop():
                self._stop_requests.append((peer, request.id))
                self._stopping.set()

    def _on_work(self, peer: Peer, request: messages.Complete | messages.Hello) -> None:
        if self._stopping.is_set():
            if isinstance(request, messages.Complete):
                self._listener.send(peer, Failed(id=request.id, error=self._fatal_error or _STOPPING))
            return
        self._used_at = time.monotonic()
        supervisor = self._supervisor
        supervisor.wake()
        if supervisor.state in ("failed", "waiting"):
            self._listener.send(peer, Failed(id=request.id, error=self._refusal()))
        elif isinstance(request, messages.Complete):
            self._completions.submit(peer, request)
        elif supervisor.model is not None:
            self._welcome(peer, request.id, supervisor.model)
        elif supervisor.progress is not None:
            self._hellos.append((peer, request.id))
            self._listener.send(peer, msgspec.structs.replace(supervisor.progress, id=request.id))
            if len(self._hellos) > MAX_CLIENTS:
                oldest_peer, oldest_id = self._hellos.pop(0)
                self._listener.send(oldest_peer, Failed(id=oldest_id, error="too many clients are waiting; ask again"))

    def _on_model_change(self) -> None:
        supervisor = self._supervisor
        if self._on_progress is not None:
            self._on_progress(supervisor.progress)
        if supervisor.model is not None:
            self._on_ready(supervisor.model)
            return
        for peer in self._welcomed:
            self._listener.send(peer, messages.Unloaded())
        self._welcomed.clear()
        if (progress := supervisor.progress) is not None:
            self._hellos = [
                (peer, request_id)
                for peer, request_id in self._hellos
                if self._listener.send(peer, msgspec.structs.replace(progress, id=request_id))
            ]
        elif supervisor.error is not None:
            self._fail_waiting(self._refusal())
            if supervisor.state == "failed" and not (self._automatic or self._has_served):
                self._fatal_error = supervisor.error
                self._stopping.set()
            else:
                _log.error("%s", self._refusal())

    def _on_ready(self, model: Model) -> None:
        facts = model.facts
        _log.info("model %s: %s", facts.model, facts.model_reason)
        _log.info("back end %s, %s on %s: %s", facts.backend, facts.dtype, facts.device, facts.backend_reason)
        _log.info("ready at %s", address_of(self._settings.socket))
        self._has_served = True
        self._used_at = time.monotonic()
        for peer, request_id in self._hellos:
            self._welcome(peer, request_id, model)
        self._hellos.clear()

    def _welcome(self, peer: Peer, request_id: int, model: Model) -> None:
        welcome = Welcome(
            id=request_id,
            model=model.facts.model,
            context_bytes=min(
                _GPU_CONTEXT_BYTES if model.facts.device.startswith("cuda") else _CPU_CONTEXT_BYTES,
                model.prompts.prompt_tokens(_USUAL_OUTPUT_TOKENS) * _CODE_BYTES_PER_TOKEN,
            ),
        )
        self._welcomed[peer] = None
        if len(self._welcomed) > MAX_CLIENTS:
            oldest = next(iter(self._welcomed))
            del self._welcomed[oldest]
            self._listener.send(oldest, messages.Unloaded())
        self._listener.send(peer, welcome)

    def _refusal(self) -> str:
        return f"{self._supervisor.error}{' (the daemon keeps trying)' if self._supervisor.state == 'waiting' else ''}"

    def _fail_waiting(self, error: str) -> None:
        self._completions.fail_all(error)
        for peer, request_id in self._hellos:
            self._listener.send(peer, Failed(id=request_id, error=error))
        self._hellos.clear()

    def _report(self, request_id: int) -> Report:
        supervisor = self._supervisor
        report = Report(
            id=request_id,
            ready=supervisor.state == "ready",
            pid=os.getpid(),
            kogd_version=__version__,
            automatic=self._automatic,
            state=supervisor.state,
            model=supervisor.progress.model if supervisor.progress else self._settings.model,
            error=supervisor.error,
            progress=supervisor.progress,
            worker_pid=supervisor.worker_pid,
            active_requests=len(self._completions),
            address=address_of(self._settings.socket),
            log=str(paths.log_file()) if self._automatic else None,
            config_digest=self._settings.config_digest,
            settings={name: choice.text for name, choice in self._settings.choices.items()},
        )
        if supervisor.model is None:
            return report
        facts = supervisor.model.facts
        return msgspec.structs.replace(
            report,
            model=facts.model,
            model_reason=facts.model_reason,
            backend=facts.backend,
            backend_reason=facts.backend_reason,
            device=facts.device,
            dtype=facts.dtype,
            quantize=facts.quantize,
            context_tokens=facts.context_tokens,
        )

    async def _keep_house(self) -> None:
        while True:
            await asyncio.sleep(_HOUSEKEEPING_INTERVAL_S)
            if self._completions or self._hellos:
                self._used_at = time.monotonic()
            elif not self._listener.reachable():
                _log.warning("exiting, because %s was deleted and no client can connect", self._settings.socket)
                self._stopping.set()
            elif self._automatic and self._config_changed():
                # An open editor never looks for a daemon again unless it loses this one.
                _log.info("exiting, because config.toml changed; the next client starts a new daemon")
                self._stopping.set()
            elif (
                self._supervisor.state in ("ready", "waiting")
                and time.monotonic() - self._used_at > self._idle_unload_s
            ):
                _log.info("unloading the model, which has been idle for %g s", self._idle_unload_s)
                self._supervisor.unload()

    def _config_changed(self) -> bool:
        try:
            return config_digest() != self._settings.config_digest
        except KogdError:  # unreadable, so no successor could start
            return False

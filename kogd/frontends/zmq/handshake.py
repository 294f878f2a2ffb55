"""The handshake: answers `Hello` with `Welcome` once a model can serve, and sends `Unloaded` when it goes."""

import asyncio
from collections.abc import Callable
from typing import get_args

import msgspec

from kogd.daemon.router import Router
from kogd.errors import RequestError, log_failure
from kogd.frontends.zmq.listener import Peer
from kogd.prompts.budget import CODE_BYTES_PER_TOKEN
from kogd.prompts.edits.formats import EditFormat
from kogd.providers.local.supervisor import LocalModel
from kogd_comm.wire.messages import Failed, Finished, Hello, Purpose, Reply, Unloaded, Welcome

MAX_WAITING = 256  # for each user
_USUAL_OUTPUT_TOKENS = 512
_UPSTREAM = "upstream"  # no model has this name
_CANCELLED = Finished(
    reason="cancelled", prompt_tokens=0, cached_tokens=0, output_tokens=0, first_token_ms=0, decode_ms=0
)


class Handshakes:
    def __init__(self, router: Router, send: Callable[[Peer, Reply], bool]) -> None:
        self._router, self._send = router, send
        self._waiting: dict[asyncio.Task[None], tuple[Peer, Hello]] = {}
        self._welcomed: dict[tuple[Peer, Purpose], str] = {}  # with the model that the welcome spoke of
        self._changed = asyncio.Event()
        self._settings = router.settings

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting)

    @property
    def wanted_purposes(self) -> set[Purpose]:
        """What connected clients wait for, or are using, perhaps through the upstream until the model has loaded."""
        return {hello.purpose for _, hello in self._waiting.values()} | {purpose for _, purpose in self._welcomed}

    def begin(self, peer: Peer, hello: Hello) -> None:
        if sum(other.user == peer.user for other, _ in self._waiting.values()) >= MAX_WAITING:
            error = f"{MAX_WAITING} of your clients are waiting for the model; ask again when it has loaded"
            self._send(peer, Failed(id=hello.id, error=error, code="busy"))
            return
        task = asyncio.create_task(self._answer(peer, hello))
        self._waiting[task] = peer, hello
        task.add_done_callback(self._waiting.pop)

    def on_model_change(self) -> None:
        """Called when a worker's state or progress has changed, or the settings have."""
        is_reloaded, self._settings = self._settings is not self._router.settings, self._router.settings
        self._changed.set()
        self._changed = asyncio.Event()
        for (peer, purpose), model in list(self._welcomed.items()):
            if is_reloaded or model != self._serving(purpose):
                del self._welcomed[peer, purpose]
                self._send(peer, Unloaded(purpose=purpose))

    def forget(self, peer: Peer) -> None:
        for purpose in get_args(Purpose):
            self._welcomed.pop((peer, purpose), None)
        for task in [task for task, (other, _) in self._waiting.items() if other == peer]:
            task.cancel()

    def cancel(self, peer: Peer, request_id: int) -> None:
        for task, (other, hello) in self._waiting.items():
            if (other, hello.id) == (peer, request_id) and not task.cancelling() and task.cancel():
                self._send(peer, msgspec.structs.replace(_CANCELLED, id=request_id))

    def close(self) -> None:
        """Those who wait get no answer: they see the daemon go, and can try its successor."""
        for task in self._waiting:
            task.cancel()

    def _serving(self, purpose: Purpose) -> str | None:
        pool = self._router.pool_for(purpose)
        if pool is None or self._router.falls_back(purpose, pool):
            return _UPSTREAM
        return None if pool.healthiest.model is None else pool.healthiest.model.facts.model

    async def _answer(self, peer: Peer, hello: Hello) -> None:
        try:
            welcome, model = await self._wait_for_model(peer, hello)
        except RequestError as error:
            self._send(peer, Failed(id=hello.id, error=str(error), code=error.code))
        except Exception as error:  # a bug must not leave the client waiting
            log_failure(error)
            self._send(peer, Failed(id=hello.id, error=f"the daemon failed ({type(error).__name__}); report it"))
        else:
            features = {"takes_usage": True, "predicts_edits": self._router.edit_model is not None}
            if self._send(peer, msgspec.structs.replace(welcome, id=hello.id, **features)):
                self._welcomed[peer, hello.purpose] = model

    async def _wait_for_model(self, peer: Peer, hello: Hello) -> tuple[Welcome, str]:
        router, purpose = self._router, hello.purpose
        woken, has_tried_upstream = None, False
        while True:
            if (pool := router.pool_for(purpose)) is None:
                return await self._upstream_welcome(purpose), _UPSTREAM
            if pool is router.editing and pool.healthiest.state == "unloaded" and router.is_loading_main:
                await self._changed.wait()
                continue
            if pool is not woken or pool.healthiest.state == "unloaded":
                woken = pool
                pool.wake()
            if (model := pool.healthiest.model) is not None and not pool.is_paused:
                if purpose == "edit":
                    return _edit_welcome(model, router.required_edit_model().format), model.facts.model
                return _welcome(model, purpose), model.facts.model
            if router.proxy is not None and router.falls_back(purpose, pool) and not has_tried_upstream:
                has_tried_upstream = True
                try:
                    welcome = await router.proxy.upstream.welcome(purpose)
                except RequestError:
                    continue
                if self._serving(purpose) == _UPSTREAM:
                    return welcome, _UPSTREAM
                continue
            if pool.is_down:
                raise RequestError(pool.refusal, "unavailable")
            if (progress := pool.healthiest.progress) is not None:
                self._send(peer, msgspec.structs.replace(progress, id=hello.id))
            await self._changed.wait()

    async def _upstream_welcome(self, purpose: Purpose) -> Welcome:
        edit_model = self._router.edit_model
        welcome = await self._router.proxy_for(purpose).upstream.welcome(purpose)
        if purpose != "edit" or edit_model is None:
            return welcome
        context_bytes = edit_model.format.context_bytes(welcome.context_bytes // CODE_BYTES_PER_TOKEN)
        return msgspec.structs.replace(welcome, context_bytes=context_bytes, edit_layout=edit_model.format.layout)


def _edit_welcome(model: LocalModel, edit_format: EditFormat) -> Welcome:
    name = model.facts.model
    edit_format.require_tokens(name, model.prompts.tokenizer.control_ids)
    context_bytes = min(model.context_bytes, edit_format.context_bytes(model.facts.context_tokens))
    return Welcome(model=name, context_bytes=context_bytes, purpose="edit", edit_layout=edit_format.layout)


def _welcome(model: LocalModel, purpose: Purpose) -> Welcome:
    facts = model.facts
    if purpose == "refactor":
        if problem := model.prompts.chat_problem:
            raise RequestError(problem)
        context_bytes = facts.context_tokens * CODE_BYTES_PER_TOKEN
    else:
        most_bytes = model.prompts.prompt_tokens(_USUAL_OUTPUT_TOKENS) * CODE_BYTES_PER_TOKEN
        context_bytes = min(model.context_bytes, most_bytes)
    return Welcome(
        model=facts.model,
        context_bytes=context_bytes,
        purpose=purpose,
        infills=model.prompts.format.infills,
        warning=facts.warning,
    )

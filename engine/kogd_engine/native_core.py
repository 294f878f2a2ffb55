"""kogd's own `EngineCore`: a scheduler, a prefix cache and a back end around a model that PyTorch holds."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from kogd_comm.collectives import Group
from kogd_engine.backends.contract import Backend
from kogd_engine.backends.selection import BackendRequest, start_backend
from kogd_engine.backends.torch.backend import plain_logits
from kogd_engine.core import CoreInfo, CoreRequest, Ids, Progress, RequestState, StepOutput, TokenIds, no_progress
from kogd_engine.decoding.proposer import NgramProposer
from kogd_engine.decoding.sampling import Sampler, SamplingParams, healing_table
from kogd_engine.distributed.leader import Leader
from kogd_engine.errors import EngineError
from kogd_engine.kv_cache.prefix_cache import PrefixCache
from kogd_engine.loading.loader import LoadRequest, load_model
from kogd_engine.models.model import LoadedModel
from kogd_engine.models.weights import parameter_count
from kogd_engine.scheduler.scheduler import Scheduler
from kogd_engine.scheduler.sequence import Sequence
from kogd_engine.validation import checked_count, checked_ids


@dataclass(frozen=True)
class _LogitsTask:
    ids: TokenIds

    def __call__(self, model: LoadedModel, backend: Backend) -> torch.Tensor:
        return plain_logits(model, self.ids)


class NativeCore:
    """With tensor parallelism, only rank 0 has one. The other ranks run `distributed.follower.follow`."""

    def __init__(self, folder: Path, model: LoadedModel, request: BackendRequest, progress: Progress) -> None:
        backend, name, reason = start_backend(model, request, progress)
        config, device, is_alone = model.config, model.device, model.group.size == 1
        self.model, self.leader = model, Leader(model, backend, request.stall_timeout_s)
        self.cache = PrefixCache(model if is_alone else self.leader)
        self.scheduler = Scheduler(model, backend if is_alone else self.leader, self.cache)
        self.info = CoreInfo(
            folder=folder,
            device=str(device),
            dtype=str(model.dtype).removeprefix("torch."),
            quantization=config.quantisation,
            backend=name,
            backend_reason=reason,
            context_tokens=model.context_tokens,
            vocabulary_size=config.vocabulary_size,
            max_rows=self.scheduler.max_rows,
            is_recurrent=config.delta is not None,
            parameter_count=parameter_count(config),
            gpu_memory_bytes=torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None,
            unrecognised_keys=config.unrecognised_keys,
        )

    @classmethod
    def load(cls, model: str | Path, device: str = "cpu", *, group: Group | None = None, **options: Any) -> Self:
        """The options are `Engine.load`'s. If the model is refused, the group's followers stay ready for another."""
        progress = options.pop("progress", None) or no_progress
        request, group = LoadRequest(model, **options), group or Group()
        backend_request = request.backend_request  # validated before the followers hear of it
        group.deadline_s = None  # each rank loads at its own pace
        group.broadcast(request)
        return cls(*load_model(request, device, group, progress), backend_request, progress)

    @property
    def is_idle(self) -> bool:
        return self.scheduler.is_idle

    def add_request(self, request: CoreRequest) -> Sequence:
        self.scheduler.add(seq := self.new_sequence(request))
        return seq

    def step(self) -> StepOutput:
        return self.scheduler.step()

    def abort(self, state: RequestState) -> None:
        self.scheduler.abort(state)

    def logits(self, ids: Ids) -> torch.Tensor:
        return self.leader.run(_LogitsTask(self._checked_prompt(ids, self.info.context_tokens)))

    def new_sequence(self, request: CoreRequest) -> Sequence:
        """Validates the whole request, so that a bad one never reaches the scheduler."""
        context_tokens, size = self.info.context_tokens, self.info.vocabulary_size
        prompt = self._checked_prompt(request.ids, context_tokens - 1)
        max_tokens = min(checked_count(request.max_tokens, 0, "max_tokens"), context_tokens - len(prompt))
        id_limit = size if request.id_limit is None else min(checked_count(request.id_limit, 1, "id_limit"), size)
        stop_ids = list(request.stop_ids) if isinstance(request.stop_ids, Iterable) else request.stop_ids
        sampler = Sampler(
            SamplingParams(request.temperature, request.top_k, request.top_p, request.seed),
            id_limit,
            frozenset(checked_ids(stop_ids, size, "Stop ids").tolist()),
            forced_ids=checked_ids(request.forced_ids, size, "Forced ids").tolist(),
        )
        if request.healing:
            sampler.healing, sampler.healing_state = healing_table(request.healing, size, id_limit), 0
        if not isinstance(request.user, Hashable):
            raise EngineError(f"The user must be a name, not {request.user!r}.")
        points = [checked_count(point, 0, "A resume point") for point in request.resume_points]
        proposer = None
        if request.draft and max_tokens > 1:
            proposer = NgramProposer.with_costs(prompt, self.scheduler.pass_costs)
        return Sequence(replace(request, ids=prompt, max_tokens=max_tokens, resume_points=points), sampler, proposer)

    def _checked_prompt(self, ids: Ids, max_tokens: int) -> TokenIds:
        prompt = checked_ids(ids, self.info.vocabulary_size, "Token ids")
        if not len(prompt):
            raise EngineError("The prompt is empty. Give at least one token.")
        if (excess := len(prompt) - max_tokens) > 0:
            fits_the_model = self.info.context_tokens + excess <= self.model.config.context_tokens
            raise EngineError(
                f"The prompt has {len(prompt)} tokens, and the limit is {max_tokens}. "
                f"Shorten it{', or raise --kv-memory' if fits_the_model else ''}."
            )
        return prompt

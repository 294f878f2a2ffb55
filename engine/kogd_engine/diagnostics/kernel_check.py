"""Compares a back end's logits with plain PyTorch in float32, with the KV pages shuffled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from kogd_engine.backends.contract import Backend, Row
from kogd_engine.backends.torch.backend import REFERENCE_CHUNK_TOKENS, TorchBackend, all_logits, with_own_cache
from kogd_engine.backends.torch.operations import TorchOperations
from kogd_engine.core import TokenIds
from kogd_engine.decoding.sampling import Sampler, SamplingParams
from kogd_engine.models.model import LoadedModel
from kogd_engine.native_core import NativeCore
from kogd_kernels.layout import pages_for

TOLERANCE = 0.03  # relative L2, at the worst position
ROUTING_TOLERANCE = 0.05  # how far a chosen expert may score below the reference's top k, in standard deviations

_MOE_CHUNK_TOKENS = 40_000  # each chunk converts every expert again, which takes seconds


@dataclass(frozen=True)
class Verdict:
    logit_error: float  # NaN if any logit is NaN, which fails every comparison
    routing_error: float = 0.0

    @property
    def passed(self) -> bool:
        return self.logit_error < TOLERANCE and self.routing_error < ROUTING_TOLERANCE


@dataclass
class CheckSequence:
    """A sequence of known ids. The last `passes` are decoded, and the rest are prefilled."""

    ids: TokenIds
    pages: list[int]
    passes: int
    state: int = 0

    @property
    def prompt_tokens(self) -> int:
        return len(self.ids) - self.passes + 1


def place_texts(model: LoadedModel, all_ids: Sequence[TokenIds], passes: int) -> list[CheckSequence]:
    """Assigns shuffled pages, and fills the cache with NaN so that any read of an unwritten slot shows."""
    needed = sum(pages_for(len(ids)) for ids in all_ids)
    used = min(model.page_count, 2 * needed)  # On a CPU, touching the rest would needlessly commit its memory.
    model.kv[:, :used] = torch.nan
    free_pages = np.random.default_rng(0).permutation(used).tolist()
    # State slots are assigned in reverse, to catch a back end that uses a row's index as its slot.
    slots = reversed(range(1, len(all_ids) + 1)) if model.state_slots else [0] * len(all_ids)
    return [
        CheckSequence(ids, [free_pages.pop() for _ in range(pages_for(len(ids)))], passes, slot)
        for ids, slot in zip(all_ids, slots, strict=True)
    ]


def prefill(model: LoadedModel, backend: Backend, text: CheckSequence) -> None:
    """Prefills all of the prompt but its last id."""
    end = text.prompt_tokens - 1
    sampler = Sampler(SamplingParams(), model.config.vocabulary_size)
    if model.state_slots:
        model.clear_state(text.state)
    for position in range(0, end, backend.chunk_tokens):
        ids = text.ids[position : min(position + backend.chunk_tokens, end)]
        list(backend.advance([Row(ids, position, text.pages, sampler, state=text.state)], 0))


def first_row(model: LoadedModel, text: CheckSequence) -> Row:
    """Decodes the rest of the known ids, and keeps their logits."""
    start, end, size = text.prompt_tokens - 1, text.prompt_tokens, model.config.vocabulary_size
    sampler = Sampler(SamplingParams(), size, forced_ids=text.ids[end:].tolist())
    logits = torch.full((text.passes, size), torch.nan, device=model.device)
    return Row(text.ids[start:end], start, text.pages, sampler, logits, state=text.state)


class _FollowingRoutes(TorchOperations):
    """Routes each token to the experts that the back end chose, and records how far they are from its own choice."""

    routing_error = 0.0

    def _route(self, scores: torch.Tensor, layer: int) -> torch.Tensor:
        chosen = self._model.routes[layer, self._token_pages, self._token_slots].long()
        # Both sides are sorted, so an expert that was taken twice shows too.
        best, taken = scores.topk(chosen.shape[1]).values, scores.gather(1, chosen).sort(descending=True).values
        error = float(((best - taken).abs() / scores.std(dim=1, keepdim=True)).nan_to_num(torch.inf).max())
        self.routing_error = max(self.routing_error, error)
        return chosen


def judge(model: LoadedModel, text: CheckSequence, logits: torch.Tensor) -> Verdict:
    """Compares the logits that a back end has just decoded. Its MoE routes must still be in the sequence's pages."""
    apart = with_own_cache(model, len(text.ids), torch.float32)
    apart.routes.copy_(model.routes[:, text.pages[: apart.page_count]])
    reference = _FollowingRoutes(apart)
    chunk_tokens = _MOE_CHUNK_TOKENS if model.config.experts else REFERENCE_CHUNK_TOKENS
    expected = all_logits(apart, reference, text.ids, text.prompt_tokens - 1, chunk_tokens)
    return Verdict(float(((logits - expected).norm(dim=1) / expected.norm(dim=1)).max()), reference.routing_error)


def check_backend(core: NativeCore, ids: Sequence[int], passes: int, *, plain: bool = False) -> Verdict:
    """Checks the core's back end on every rank. With `plain` it checks PyTorch instead, to show what rounding costs.

    It overwrites the KV cache without telling the prefix cache, so the core must not generate again.
    """
    return core.leader.run(_CheckTask(np.asarray(ids, dtype=np.int32), passes, plain))


@dataclass(frozen=True)
class _CheckTask:
    ids: TokenIds
    passes: int
    is_plain: bool

    def __call__(self, model: LoadedModel, backend: Backend) -> Verdict:
        backend = TorchBackend(model) if self.is_plain else backend
        (text,) = place_texts(model, [self.ids], self.passes)
        prefill(model, backend, text)
        list(backend.advance([row := first_row(model, text)], text.passes))
        assert row.logits is not None
        return judge(model, text, row.logits)

"""Sampling in PyTorch. `sampling.cuh` does the same inside the monokernel, with the same random numbers."""

import math
from typing import Any

import numpy.typing as npt
import torch

from kogd_engine.decoding.sampler import BaseSampler, SamplingParams, noise_bits
from kogd_kernels.layout import HEALING_FORBIDDEN

__all__ = ["Sampler", "SamplingParams", "gumbel_noise"]


class Sampler(BaseSampler[torch.Tensor]):
    def sample(self, logits: torch.Tensor, position: int) -> int:
        logits = logits[: self.id_limit]
        if self.healing is not None and self.is_healing:
            entries = self.array_like(logits, self.healing[self.healing_state, : self.id_limit])
            logits = logits.masked_fill(entries == HEALING_FORBIDDEN, -math.inf)
        return int(logits.argmax() if self.params.greedy else _sample(logits, self.params, position))

    def array_like(self, logits: torch.Tensor, values: npt.NDArray[Any]) -> torch.Tensor:
        return torch.from_numpy(values).to(logits.device)


def _sample(logits: torch.Tensor, params: SamplingParams, position: int) -> torch.Tensor:
    """Top-k, then top-p among those, then min-p, then a Gumbel-max draw. Ties with the last token kept are kept too."""
    scores = (logits - logits.max()) / params.temperature
    if params.top_k or params.top_p < 1:
        ranked = scores.topk(min(params.top_k or len(scores), len(scores))).values
        shares = ranked.softmax(dim=0)
        kept = shares.cumsum(dim=0) - shares < (params.top_p if params.top_p < 1 else math.inf)
        scores = scores.masked_fill(scores < ranked.masked_fill(~kept, math.inf).min(), -math.inf)
    if params.min_p:
        scores = scores.masked_fill(scores < params.min_score, -math.inf)
    return (scores + gumbel_noise(params.seed_word, position, len(scores), scores.device)).argmax()


def gumbel_noise(seed_word: int, position: int, count: int, device: torch.device) -> torch.Tensor:
    uniform = (noise_bits(torch.arange(count, device=device), seed_word, position).float() + 0.5) / 2**23
    return -(-uniform.log()).log()

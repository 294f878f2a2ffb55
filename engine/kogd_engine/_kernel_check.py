"""Compares a back end's logits with plain PyTorch in float32, with the KV pages shuffled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from kogd_engine._backends import Backend, Row
from kogd_engine._backends.torch_backend import all_logits, with_own_cache
from kogd_engine._backends.torch_operations import TorchOperations
from kogd_engine._model import Model
from kogd_engine._prefix_cache import TokenIds
from kogd_engine._sampling import Choice, Sampling
from kogd_kernels.layout import pages_for

TOLERANCE = 0.03  # relative L2, at the worst position
ROUTING_TOLERANCE = 0.05  # how far below the reference's cut a chosen expert may score, in standard deviations


@dataclass(frozen=True)
class Verdict:
    logit_error: float  # NaN if any logit is, and NaN is below no tolerance
    routing_error: float = 0.0

    @property
    def passed(self) -> bool:
        return self.logit_error < TOLERANCE and self.routing_error < ROUTING_TOLERANCE


@dataclass
class Text:
    """Known ids, the last `passes` of which are decoded one by one."""

    ids: TokenIds
    pages: list[int]
    passes: int

    @property
    def prompt_tokens(self) -> int:
        return len(self.ids) - self.passes + 1


def place_texts(model: Model, all_ids: Sequence[TokenIds], passes: int) -> list[Text]:
    """Also fills the cache with NaN, so that a slot which is read before it is written cannot go unnoticed."""
    needed = sum(pages_for(len(ids)) for ids in all_ids)
    used = min(model.page_count, 2 * needed)  # A CPU has not committed the rest, and need not.
    model.kv[:, :used] = torch.nan
    free_pages = np.random.default_rng(0).permutation(used).tolist()
    return [Text(ids, [free_pages.pop() for _ in range(pages_for(len(ids)))], passes) for ids in all_ids]


def random_texts(model: Model, prompt_tokens: Sequence[int], passes: int) -> list[Text]:
    random, size = np.random.default_rng(0), model.config.vocabulary_size
    all_ids = [random.integers(size, size=count + passes - 1, dtype=np.int32) for count in prompt_tokens]
    return place_texts(model, all_ids, passes)


def prefill(model: Model, backend: Backend, text: Text) -> None:
    """All of the prompt but its last id."""
    end = text.prompt_tokens - 1
    choice = Choice(Sampling(), model.config.vocabulary_size)
    for position in range(0, end, backend.chunk_tokens):
        ids = text.ids[position : min(position + backend.chunk_tokens, end)]
        list(backend.advance([Row(ids, position, text.pages, choice)], 0))


def decoded_logits(model: Model, backend: Backend, texts: Sequence[Text]) -> list[torch.Tensor]:
    """The texts are rows of one `advance`. They must have been prefilled."""
    vocabulary_size, rows = model.config.vocabulary_size, []
    logits = [torch.full((text.passes, vocabulary_size), torch.nan, device=model.device) for text in texts]
    for text, target in zip(texts, logits, strict=True):
        choice = Choice(Sampling(), vocabulary_size, forced_ids=text.ids[text.prompt_tokens :].tolist())
        position = text.prompt_tokens - 1
        rows.append(Row(text.ids[position : text.prompt_tokens], position, text.pages, choice, target))
    list(backend.advance(rows, texts[0].passes))
    return logits


class _FollowingRoutes(TorchOperations):
    """Takes the experts that the back end took, and notes how far from its own choice they are."""

    routing_error = 0.0

    def _route(self, scores: torch.Tensor, layer: int) -> torch.Tensor:
        chosen = self._model.routes[layer, self._token_pages, self._token_slots].long()
        # Both sides are sorted, so an expert that was taken twice shows too.
        best, taken = scores.topk(chosen.shape[1]).values, scores.gather(1, chosen).sort(descending=True).values
        error = float(((best - taken).abs() / scores.std(dim=1, keepdim=True)).nan_to_num(torch.inf).max())
        self.routing_error = max(self.routing_error, error)
        return chosen


def judge(model: Model, text: Text, logits: torch.Tensor) -> Verdict:
    """Compares the logits that a back end has just decoded. Its routes must still be in the text's pages."""
    apart = with_own_cache(model, len(text.ids), torch.float32)
    apart.routes.copy_(model.routes[:, text.pages[: apart.page_count]])
    reference = _FollowingRoutes(apart)
    expected = all_logits(apart, reference, text.ids, text.prompt_tokens - 1)
    return Verdict(float(((logits - expected).norm(dim=1) / expected.norm(dim=1)).max()), reference.routing_error)


def check_texts(model: Model, backend: Backend, texts: Sequence[Text]) -> Verdict:
    for text in texts:
        prefill(model, backend, text)
    verdicts = [judge(model, *pair) for pair in zip(texts, decoded_logits(model, backend, texts), strict=True)]
    return Verdict(*np.max([(verdict.logit_error, verdict.routing_error) for verdict in verdicts], axis=0).tolist())


def check_text(model: Model, backend: Backend, ids: Sequence[int] | TokenIds, passes: int) -> Verdict:
    """Decodes the last `passes` ids, from a cold cache. It overwrites the model's KV cache."""
    return check_texts(model, backend, place_texts(model, [np.asarray(ids, dtype=np.int32)], passes))


def check_random(model: Model, backend: Backend, prompt_tokens: Sequence[int], passes: int) -> Verdict:
    """As `check_text` with random ids, and one row for each prompt length."""
    return check_texts(model, backend, random_texts(model, prompt_tokens, passes))

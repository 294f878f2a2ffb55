"""The kernel check on random ids, with several sequences in a batch and with speculative decoding."""

from collections.abc import Sequence

import numpy as np

from kogd_engine.backends.contract import Backend
from kogd_engine.decoding.proposer import NgramProposer
from kogd_engine.diagnostics.kernel_check import CheckSequence, Verdict, check_texts, place_texts
from kogd_engine.models.model import LoadedModel
from kogd_kernels.layout import MAX_ROWS

# The first pass's drafts go wrong midway, and there is room for a whole pass of right ones before the next edit.
_FIRST_EDIT, _EDIT_PERIOD = 2, 16
_LEAD_IN_TOKENS = 16


def random_texts(model: LoadedModel, prompt_tokens: Sequence[int], passes: int) -> list[CheckSequence]:
    random, size = np.random.default_rng(0), model.config.vocabulary_size
    all_ids = [random.integers(size, size=count + passes - 1, dtype=np.int32) for count in prompt_tokens]
    return place_texts(model, all_ids, passes)


def with_proposers(model: LoadedModel, texts: list[CheckSequence]) -> list[CheckSequence]:
    """Each text drafts from an edited copy of itself, so that some draft tokens are accepted and some rejected."""
    size = model.config.vocabulary_size
    for text in texts:
        prompt, answer = text.ids[: text.prompt_tokens].tolist(), text.ids[text.prompt_tokens :].tolist()
        edited = [(token + (index % _EDIT_PERIOD == _FIRST_EDIT)) % size for index, token in enumerate(answer)]
        lead_in = prompt[-_LEAD_IN_TOKENS:]
        # Told that rows cost nothing, it drafts boldly for every family and device.
        text.proposer = NgramProposer.with_costs([*lead_in, *edited, *lead_in], (1.0,) * MAX_ROWS)
    return texts


def check_random(
    model: LoadedModel, backend: Backend, prompt_tokens: Sequence[int], passes: int, *, draft: bool = False
) -> Verdict:
    """Decodes one sequence for each prompt length, from a cold cache. It overwrites the model's KV cache."""
    texts = random_texts(model, prompt_tokens, passes)
    return check_texts(model, backend, with_proposers(model, texts) if draft else texts)

"""The kernel check on random ids, with several sequences in a batch and with speculative decoding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from kogd_engine.backends.contract import Backend, Row
from kogd_engine.decoding.proposer import NgramProposer
from kogd_engine.diagnostics.kernel_check import CheckSequence, Verdict, first_row, judge, place_texts, prefill
from kogd_engine.models.model import LoadedModel
from kogd_kernels.layout import MAX_ROWS

# The first pass's drafts go wrong midway, and there is room for a whole pass of right ones before the next edit.
_FIRST_EDIT, _EDIT_PERIOD = 2, 16
_LEAD_IN_TOKENS = 16


@dataclass(frozen=True)
class BatchVerdict(Verdict):
    accepted_drafts: int = 0
    rejected_drafts: int = 0


def random_texts(model: LoadedModel, prompt_tokens: Sequence[int], passes: int) -> list[CheckSequence]:
    random, size = np.random.default_rng(0), model.config.vocabulary_size
    all_ids = [random.integers(size, size=count + passes - 1, dtype=np.int32) for count in prompt_tokens]
    return place_texts(model, all_ids, passes)


def decoded_logits(model: LoadedModel, backend: Backend, texts: Sequence[CheckSequence]) -> list[torch.Tensor]:
    """The texts must have been prefilled."""
    return _decode(backend, [first_row(model, text) for text in texts])[0]


def check_random(
    model: LoadedModel, backend: Backend, prompt_tokens: Sequence[int], passes: int, *, draft: bool = False
) -> BatchVerdict:
    """Decodes one sequence for each prompt length, from a cold cache. It overwrites the model's KV cache."""
    texts = random_texts(model, prompt_tokens, passes)
    for text in texts:
        prefill(model, backend, text)
    rows = [replace(first_row(model, text), proposer=_proposer(model, text) if draft else None) for text in texts]
    decoded, accepted, rejected = _decode(backend, rows)
    verdicts = [judge(model, text, logits) for text, logits in zip(texts, decoded, strict=True)]
    errors = np.max([(verdict.logit_error, verdict.routing_error) for verdict in verdicts], axis=0).tolist()
    return BatchVerdict(errors[0], errors[1], accepted, rejected)


def _proposer(model: LoadedModel, text: CheckSequence) -> NgramProposer:
    """It drafts from an edited copy of the text, so that some draft tokens are accepted and some rejected."""
    prompt, answer = text.ids[: text.prompt_tokens].tolist(), text.ids[text.prompt_tokens :].tolist()
    lead_in, size = prompt[-_LEAD_IN_TOKENS:], model.config.vocabulary_size
    edited = [(token + (index % _EDIT_PERIOD == _FIRST_EDIT)) % size for index, token in enumerate(answer)]
    # With a flat cost table, it proposes long drafts for every family and device.
    return NgramProposer.with_costs([*lead_in, *edited, *lead_in], (1.0,) * MAX_ROWS)


def _decode(backend: Backend, rows: Sequence[Row]) -> tuple[list[torch.Tensor], int, int]:
    """Batches as many rows as the back end takes. Returns their logits, and the drafts accepted and rejected."""
    all_ids = [np.array([*row.ids, *row.sampler.forced_ids], dtype=np.int32) for row in rows]
    logits = [row.logits for row in rows if row.logits is not None]
    done, accepted, rejected = [0] * len(rows), 0, 0
    # Accepted drafts advance the sequences at different rates, and `advance` returns when the first one ends.
    while places := [place for place, ids in enumerate(all_ids) if done[place] < len(ids)][: backend.max_rows]:
        resumed = []
        for place in places:
            row, start = rows[place], done[place]
            ids, target = all_ids[place][start : start + 1], logits[place][start:]
            resumed.append(replace(row, ids=ids, position=row.position + start, logits=target))
        for step in backend.advance(resumed, min(len(all_ids[place]) - done[place] for place in places)):
            for place, tokens in zip(places, step.tokens, strict=True):
                done[place] += len(tokens)
                accepted += len(tokens) - 1
            rejected += step.rows - sum(map(len, step.tokens))
    return logits, accepted, rejected

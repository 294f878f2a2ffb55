"""Times a back end's forward passes directly, without the scheduler."""

import statistics
import time
from collections.abc import Sequence

import numpy as np

from kogd_engine.backends.contract import Backend, Row
from kogd_engine.decoding.proposer import NgramProposer, pass_costs
from kogd_engine.decoding.sampling import Sampler, SamplingParams
from kogd_engine.diagnostics.kernel_check import CheckSequence
from kogd_engine.models.model import LoadedModel
from kogd_kernels.proposer import LONGEST_MATCH

PASSES = 48
_REPEATS = 5


def pass_seconds(
    model: LoadedModel, backend: Backend, texts: Sequence[CheckSequence], drafts: int | None = None
) -> float:
    """The median time of a forward pass, as the host sees it. Each text decodes its own random ids.

    With `drafts`, each pass verifies and accepts that many for each text. With 0, the proposer finds no match.
    """
    per_pass, times_s = 1 + (drafts or 0), []
    for _ in range(_REPEATS + 1):
        rows = [_row(model, text, drafts) for text in texts]
        arrivals = [(time.perf_counter(), step.rows) for step in backend.advance(rows, (PASSES + 1) * per_pass)]
        if [rows for _, rows in arrivals] != [len(texts) * per_pass] * (PASSES + 1):
            raise RuntimeError(f"the passes did not all have {len(texts) * per_pass} rows")
        times_s.append((arrivals[-1][0] - arrivals[0][0]) / PASSES)
    return statistics.median(times_s[1:])


def _row(model: LoadedModel, text: CheckSequence, drafts: int | None) -> Row:
    prompt, answer = text.ids[: text.prompt_tokens], text.ids[text.prompt_tokens :]
    proposer = None
    if drafts is not None:
        copied = text.ids[text.prompt_tokens - LONGEST_MATCH :] if drafts else prompt[:0]
        costs = pass_costs(model.device.type, is_moe=model.config.experts is not None)
        proposer = NgramProposer.with_costs(np.concatenate([copied, prompt]), costs)
        proposer.draft_limits = bytes([drafts]) * len(proposer.draft_limits)
    choice = Sampler(SamplingParams(), model.config.vocabulary_size, forced_ids=answer.tolist())
    return Row(prompt[-1:], len(prompt) - 1, text.pages, choice, proposer=proposer, state=text.state)

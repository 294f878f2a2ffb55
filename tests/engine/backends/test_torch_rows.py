"""Several requests and their drafts in one pass of the `torch` back end."""

import numpy as np
import pytest
import torch

from kogd_engine.backends.contract import Segment
from kogd_engine.backends.torch.backend import _TorchStepper
from tests.engine.checkpoints import QWEN3_NEXT, load_with_pages, random_ids, save_checkpoint
from tests.engine.laneformers import save_random_laneformer

PROMPT_TOKENS = (1, 60, 126)  # drafts cross the edges of pages, and of DeltaNet's chunks
PASSES = 6


@pytest.mark.parametrize("family", ["qwen3_next", "laneformer"])
def test_rows_and_rejected_drafts_leave_each_others_logits_alone(tmp_path, family):
    if family == "laneformer":
        save_random_laneformer(tmp_path, hidden_size=64)
    else:
        save_checkpoint(tmp_path, family, **QWEN3_NEXT)
    engine, random = load_with_pages(tmp_path, 9), np.random.default_rng(0)
    texts = [random_ids(count + 5 * PASSES, seed=count) for count in PROMPT_TOKENS]
    expected = [engine.logits(text) for text in texts]
    pages = random.permutation(9).reshape(3, 3).tolist()
    for slot in range(min(3, engine._core.model.state_slots)):
        engine._core.model.clear_state(slot)

    stepper, fed, known = _TorchStepper(engine._core.model, keep_gathered=True), [0, 0, 0], PROMPT_TOKENS
    for _ in range(PASSES):
        good, bad = random.integers(3, size=(2, 3)).tolist()
        segments = []
        for row, text in enumerate(texts):
            ids = np.array(text[fed[row] : known[row] + good[row]] + [7] * bad[row], dtype=np.int32)
            segments.append(Segment(ids, fed[row], pages[row], 2 - row, known[row] - fed[row] - 1))
        all_logits = stepper.step(segments).split([1 + good[row] + bad[row] for row in range(3)])
        stepper.commit([len(segment.ids) - rejected for segment, rejected in zip(segments, bad, strict=True)])
        fed = [count + accepted for count, accepted in zip(known, good, strict=True)]
        for row, logits in enumerate(all_logits):
            wanted = expected[row][known[row] - 1 : fed[row]]
            torch.testing.assert_close(logits[: len(wanted)], wanted, rtol=0, atol=1e-4)
        known = [count + 1 for count in fed]

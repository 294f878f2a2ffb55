"""The decode loop of the back ends that return to the host after every pass."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch

from kogd_comm.collectives import Group
from kogd_engine.backends.contract import Pass, Passes, Row, Segment


class Stepper(Protocol):
    max_rows: int

    def step(self, segments: Sequence[Segment]) -> torch.Tensor:
        """Runs one forward pass. Returns float32 `[rows, vocabulary]`, for each segment's `ids[prompt_tokens:]`."""

    def commit(self, counts: Sequence[int]) -> None:
        """Called after each step with how many of each segment's ids were accepted, `prompt_tokens` included."""


def advance_on_host(
    stepper: Stepper, group: Group, rows: Sequence[Row], max_tokens: int, should_end: Callable[[], bool]
) -> Passes:
    """The decoding half of `Backend.advance`. The first pass computes all of each row's ids.

    Only rank 0 samples and decides when to end, so ranks whose logits round differently still stay in lockstep.
    """
    progresses = [_RowProgress(row, max_tokens) for row in rows]
    tokens: list[list[int]] = []
    is_last = not max_tokens
    while not is_last:
        spare_rows, segments = stepper.max_rows - len(rows), []
        for progress in progresses:
            segments.append(progress.next_segment(spare_rows, is_batched=len(rows) > 1))
            spare_rows -= len(progress.drafts)
        all_logits = stepper.step(segments).split_with_sizes([1 + len(progress.drafts) for progress in progresses])
        if group.rank:
            tokens, is_last = group.broadcast((tokens, is_last))
        else:
            tokens = [progress.verify(logits) for progress, logits in zip(progresses, all_logits, strict=True)]
        stepper.commit([segment.prompt_tokens + len(new) for segment, new in zip(segments, tokens, strict=True)])
        for progress, logits, new in zip(progresses, all_logits, tokens, strict=True):
            progress.accept(new, logits)
        done = Pass(tokens, stepper.max_rows - spare_rows)
        if group.rank:
            yield done
            continue
        # Followers are told only after the yield: if they began the next pass first, an early close would hang them.
        is_last = True
        try:
            yield done
            is_last = any(progress.has_ended for progress in progresses) or should_end()
        finally:
            group.broadcast((tokens, is_last))


class _RowProgress:
    """One sequence's position and pending draft tokens during an `advance`."""

    def __init__(self, row: Row, max_tokens: int) -> None:
        self._row, self._max_tokens = row, max_tokens
        self._unfed: list[int] = row.ids.tolist()
        self._position = row.position + len(row.ids) - 1  # of the last token
        self._yielded = 0
        self.drafts: list[int] = []
        self.has_ended = False

    def next_segment(self, spare_rows: int, *, is_batched: bool) -> Segment:
        row, most = self._row, min(spare_rows, self._max_tokens - self._yielded - 1)
        self.drafts = []
        if most > 0 and row.proposer is not None and not row.sampler.is_healing:
            self.drafts = row.proposer.propose(most, is_batched=is_batched)
        ids, prompt_tokens = np.array(self._unfed + self.drafts, dtype=np.int32), len(self._unfed) - 1
        return Segment(ids, self._position - prompt_tokens, row.pages, row.state, prompt_tokens)

    def verify(self, logits: torch.Tensor) -> list[int]:
        return self._row.sampler.verify(logits, self._position, self.drafts)

    def accept(self, tokens: list[int], logits: torch.Tensor) -> None:
        if self._row.logits is not None:
            self._row.logits[self._yielded : self._yielded + len(tokens)] = logits[: len(tokens)]
        self._row.accept(tokens)
        self._unfed = tokens[-1:]
        self._position += len(tokens)
        self._yielded += len(tokens)
        self.has_ended = self._yielded == self._max_tokens or tokens[-1] in self._row.sampler.stop_ids

"""The repetition, presence and frequency penalties, for PyTorch's and NumPy's logits alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from kogd_engine.core import CoreRequest, TokenIds
from kogd_engine.validation import checked_count, checked_number


@dataclass(frozen=True)
class Penalties:
    """The repetition penalty is transformers', and counts the prompt too. The others are OpenAI's, and do not."""

    repetition: float
    presence: float
    frequency: float
    seen_ids: npt.NDArray[np.int64]  # of the prompt and the output, sorted and each once
    output_counts: npt.NDArray[np.float32]  # how often each of those is in the output

    @classmethod
    def of(cls, request: CoreRequest, ids: TokenIds) -> Self | None:
        """None if the request has no penalty. `ids` are its own, once validated."""
        strengths = (
            checked_number(request.repetition_penalty, 0.01, 100, "repetition_penalty"),
            checked_number(request.presence_penalty, -2, 2, "presence_penalty"),
            checked_number(request.frequency_penalty, -2, 2, "frequency_penalty"),
        )
        if strengths == (1, 0, 0):
            return None
        seen_ids, places = np.unique(ids, return_inverse=True)
        prompt_tokens = max(0, len(ids) - checked_count(request.resumed_tokens, 0, "resumed_tokens"))
        counts = np.bincount(places[prompt_tokens:], minlength=len(seen_ids))
        return cls(*strengths, seen_ids.astype(np.int64), counts.astype(np.float32))

    def after(self, token: int) -> Self:
        """The penalties once `token` has joined the output."""
        ids, counts, place = self.seen_ids, self.output_counts, int(self.seen_ids.searchsorted(token))
        if place == len(ids) or ids[place] != token:
            ids, counts = np.insert(ids, place, token), np.insert(counts, place, 0)
        return replace(self, seen_ids=ids, output_counts=counts + (ids == token))

    def applied_to(self, logits: Any, as_array: Callable[[npt.NDArray[Any]], Any]) -> Any:
        """A copy of one row of logits. `as_array` moves an array to the library and the device that hold them."""
        ids = as_array(self.seen_ids)
        offsets = as_array(self.frequency * self.output_counts + self.presence * np.sign(self.output_counts))
        penalized, seen = logits * 1, logits[ids]
        penalized[ids] = seen.clip(max=0) * self.repetition + seen.clip(min=0) / self.repetition - offsets
        return penalized

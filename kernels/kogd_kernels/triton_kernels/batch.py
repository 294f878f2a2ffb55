"""A batch's attention metadata. Kernels read it from device memory, so that one CUDA graph serves any batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
import triton
import triton.language as tl

from kogd_kernels.layout import PAGE_TOKENS, pages_for
from kogd_kernels.transfer import upload

_FIELDS = tl.constexpr(5)
FIRST_TOKEN, COUNT, POSITION, FIRST_PAGE, STATE = (tl.constexpr(field) for field in range(_FIELDS))


class SequenceSpan(NamedTuple):
    """Consecutive tokens of one sequence."""

    ids: npt.NDArray[np.int32]
    position: int
    pages: Sequence[int]
    state: int  # the slot of its recurrent state


class TokenBatch:
    """int32 tables in one buffer, so that one copy sets them all. The spans' tokens come first, then padding."""

    def __init__(self, tokens: int, max_spans: int, context_pages: int, device: torch.device) -> None:
        self.tokens, self.max_spans = tokens, max_spans
        # Each table starts on 16 bytes, or Triton would compile a kernel for each alignment.
        sizes = [-(-size // 4) * 4 for size in (tokens, tokens, tokens, max_spans * _FIELDS.value)]
        self._starts: list[int] = np.cumsum(sizes).tolist()
        self._buffer = torch.zeros(sum(sizes) + max_spans * context_pages, dtype=torch.int32, device=device)
        # A token's slot is its page times PAGE_TOKENS plus its offset in the page. Padding has -1, and changes nothing.
        ids, self.positions, self.slots, self.spans, self.pages = self._buffer.tensor_split(self._starts)
        self.ids = ids[:tokens]
        self.fill([])

    def fill(self, spans: Sequence[SequenceSpan]) -> None:
        positions_start, slots_start, spans_start, pages_start = self._starts
        page_counts = [pages_for(span.position + len(span.ids)) for span in spans]
        table = np.zeros(pages_start + sum(page_counts), dtype=np.int32)
        ids, positions, slots = table, table[positions_start:], table[slots_start:spans_start]
        fields, all_pages = table[spans_start:], table[pages_start:]
        token = page = field = 0
        for span, page_count in zip(spans, page_counts, strict=True):
            count, pages = len(span.ids), all_pages[page : page + page_count]
            own, span_positions = slice(token, token + count), np.arange(span.position, span.position + count)
            pages[:], ids[own], positions[own] = span.pages[:page_count], span.ids, span_positions
            slots[own] = pages[span_positions // PAGE_TOKENS] * PAGE_TOKENS + span_positions % PAGE_TOKENS
            fields[field : field + _FIELDS.value] = token, count, span.position, page, span.state
            token, page, field = token + count, page + page_count, field + _FIELDS.value
        slots[token:] = -1
        upload(torch.from_numpy(table), self._buffer.device, self._buffer[: len(table)])


@triton.jit
def span_field(spans: tl.tensor, span: tl.tensor, FIELD: tl.constexpr) -> tl.tensor:
    """An unused span has a COUNT of 0."""
    return tl.load(spans + span * _FIELDS + FIELD)

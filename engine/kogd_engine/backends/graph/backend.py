"""The `graph` back end: CUDA graphs of the whole model, for a few token counts. `mono` prefills with them too."""

import functools
from collections.abc import Callable, Sequence

import torch

from kogd_engine.backends.contract import Passes, Row, Segment, never
from kogd_engine.backends.graph.operations import ManyTokenOperations, OneTokenOperations
from kogd_engine.backends.host_loop import advance_on_host
from kogd_engine.core import Progress
from kogd_engine.models.config import ModelConfig
from kogd_engine.models.forward import run_head, run_layers
from kogd_engine.models.model import LoadedModel
from kogd_kernels.layout import MAX_ROWS
from kogd_kernels.triton_kernels.batch import SequenceSpan, TokenBatch
from kogd_kernels.triton_kernels.deltanet_decode import DeltaNetDecoder

PREFILL_TOKEN_COUNTS = (16, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048)
# Tensor cores multiply eight rows as fast as two, so graphs for the sizes between would only slow the start.
_DECODE_TOKEN_COUNTS = (1, MAX_ROWS)


def chunk_tokens_for(config: ModelConfig) -> int:
    """Each chunk reads every expert once, so MoE favours long ones. Laneformer's lanes multiply activation memory."""
    return min(2048 if config.experts else 512 if config.lanes else 1024, PREFILL_TOKEN_COUNTS[-1])


class GraphBackend:
    """With tensor parallelism, all ranks must make the same calls in the same order: the graphs hold collectives."""

    max_rows = MAX_ROWS

    def __init__(self, model: LoadedModel, progress: Progress, *, decodes: bool) -> None:
        self._model, self.group, self.chunk_tokens = model, model.group, chunk_tokens_for(model.config)
        self._batches: dict[int, TokenBatch] = {}
        self._replays: dict[int, Callable[[], None]] = {}
        self._logits: dict[int, torch.Tensor] = {}
        self._pool: tuple[int, int] | None = None
        self._deltanet = None
        torch.cuda.empty_cache()  # Otherwise a small workspace could pin a large block that loading has freed.
        if decodes and model.config.delta:
            self._deltanet = DeltaNetDecoder(model.states, model.convolution_states, MAX_ROWS)
        counts = [count for count in PREFILL_TOKEN_COUNTS if count <= self.chunk_tokens]
        counts += _DECODE_TOKEN_COUNTS * decodes
        # The largest first: the others reuse its memory.
        for done, count in enumerate(sorted(counts, reverse=True)):
            progress("compile", done, len(counts))
            max_spans = count if count in _DECODE_TOKEN_COUNTS else 1
            self._batches[count] = TokenBatch(count, max_spans, model.context_pages, model.device)
            self._replays[count] = self._capture(functools.partial(self._compute, count))
        self._stepped = self._batches[min(counts)]
        self.commit([0])  # Compiles its kernel.
        progress("compile", len(counts), len(counts))

    def advance(self, rows: Sequence[Row], max_tokens: int, should_end: Callable[[], bool] = never) -> Passes:
        self.prefill(rows, max_tokens)
        yield from advance_on_host(self, self.group, [row.at_last_id() for row in rows], max_tokens, should_end)

    def prefill(self, rows: Sequence[Row], max_tokens: int) -> None:
        """Queues the rows' ids. If decoding follows, the last id is left for the first decode pass.

        A prompt's last token therefore goes through the same kernels whether or not the rest was cached, and a
        repeated request gives the same tokens.
        """
        for row in rows:
            if len(ids := row.ids[:-1] if max_tokens else row.ids):
                self._feed(PREFILL_TOKEN_COUNTS, [SequenceSpan(ids, row.position, row.pages, row.state)])
        if not max_tokens and self._model.kv.is_cuda:
            torch.cuda.current_stream().synchronize()  # A chunk that was only queued could not be cancelled.

    def step(self, segments: Sequence[Segment]) -> torch.Tensor:
        """The logits that follow each token. The next step or prefill overwrites them."""
        spans = [SequenceSpan(segment.ids, segment.position, segment.pages, segment.state) for segment in segments]
        self._stepped = self._feed(_DECODE_TOKEN_COUNTS, spans)
        return self._logits[self._stepped.tokens][: sum(len(span.ids) for span in spans)]

    def commit(self, counts: Sequence[int]) -> None:
        """Advances DeltaNet's state past the accepted tokens. Rejected drafts' keys and values are just overwritten."""
        if self._deltanet is not None:
            self._deltanet.commit(self._stepped, counts)

    def _feed(self, counts: Sequence[int], spans: Sequence[SequenceSpan]) -> TokenBatch:
        tokens = sum(len(span.ids) for span in spans)
        batch = self._batches[next(count for count in counts if count >= tokens)]
        batch.fill(spans)
        self._replays[batch.tokens]()
        return batch

    def _capture(self, compute: Callable[[], None]) -> Callable[[], None]:
        # A warm-up run compiles the kernels and connects the ranks, which cannot be done during capture. The batch is
        # still empty, so nothing is written to the KV cache.
        compute()
        if not self.group.can_be_captured:
            return compute
        graph = torch.cuda.CUDAGraph()
        # In the default mode, CUDA calls from other threads, such as NCCL's, would invalidate the capture.
        with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):  # type: ignore[arg-type]
            compute()
        self._pool = graph.pool()
        graph.replay()  # The first replay uploads the graph, and a user should not wait for that.
        return graph.replay

    def _compute(self, count: int) -> None:
        model, decodes = self._model, count in _DECODE_TOKEN_COUNTS
        kind = OneTokenOperations if count == 1 else ManyTokenOperations
        operations = kind(model, self._batches[count], self._deltanet if decodes else None)
        stream = run_layers(operations, model)
        if decodes:
            operations.is_at_head = True
            self._logits[count] = run_head(operations, model, stream)

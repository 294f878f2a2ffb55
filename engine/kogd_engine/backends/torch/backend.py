"""The `torch` back end, and the reference forward pass against which every back end is checked."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import torch

from kogd_engine.backends.contract import Passes, Row, Segment, never
from kogd_engine.backends.host_loop import advance_on_host
from kogd_engine.backends.torch.operations import TorchOperations
from kogd_engine.core import TokenIds
from kogd_engine.models.forward import run_head, run_layers
from kogd_engine.models.model import LoadedModel, allocate_kv, allocate_routes, allocate_states
from kogd_kernels.layout import MAX_ROWS, pages_for

REFERENCE_CHUNK_TOKENS = 1024


class TorchBackend:
    max_rows = MAX_ROWS

    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self._on_cpu = model.device.type == "cpu"
        self.chunk_tokens = 128 if self._on_cpu else 512

    def advance(self, rows: Sequence[Row], max_tokens: int, should_end: Callable[[], bool] = never) -> Passes:
        stepper = _TorchStepper(self._model, keep_gathered=self._on_cpu and max_tokens > 0)
        if max_tokens:
            yield from advance_on_host(stepper, self._model.group, rows, max_tokens, should_end)
        else:
            stepper.run([Segment(row.ids, row.position, row.pages, row.state) for row in rows])
            stepper.commit([len(row.ids) for row in rows])


class _TorchStepper:
    """The `Stepper` for one call of `advance`."""

    max_rows = MAX_ROWS

    def __init__(self, model: LoadedModel, *, keep_gathered: bool) -> None:
        self._model, self._operations = model, TorchOperations(model, keep_gathered=keep_gathered)

    @torch.inference_mode()
    def run(self, segments: Sequence[Segment]) -> torch.Tensor:
        self._operations.feed(segments)
        return run_layers(self._operations, self._model)

    @torch.inference_mode()
    def step(self, segments: Sequence[Segment]) -> torch.Tensor:
        stream = self.run(segments)
        if any(segment.prompt_tokens for segment in segments):
            sizes = [(part.prompt_tokens, len(part.ids) - part.prompt_tokens) for part in segments]
            stream = torch.cat(stream.split_with_sizes([*itertools.chain(*sizes)], dim=-2)[1::2], dim=-2)
        return run_head(self._operations, self._model, stream)

    @torch.inference_mode()
    def commit(self, counts: Sequence[int]) -> None:
        self._operations.commit(counts)


def with_own_cache(model: LoadedModel, tokens: int, dtype: torch.dtype) -> LoadedModel:
    """A model that shares these weights, but computes in `dtype` and has its own KV pages and zeroed state slot."""
    config, pages = model.config, pages_for(tokens)
    kv, routes = allocate_kv(config, pages, model.device, dtype), allocate_routes(config, pages, model.device)
    states, recent = (part.zero_() for part in allocate_states(config, 1, model.device))
    return dataclasses.replace(model, kv=kv, routes=routes, states=states, convolution_states=recent)


def all_logits(
    model: LoadedModel,
    operations: TorchOperations,
    ids: TokenIds,
    first_position: int = 0,
    chunk_tokens: int = REFERENCE_CHUNK_TOKENS,
) -> torch.Tensor:
    """The logits after each of `ids[first_position:]`, for a model fresh from `with_own_cache`."""
    streams = []
    for start in range(0, len(ids), chunk_tokens):
        chunk = ids[start : start + chunk_tokens]
        operations.feed([Segment(chunk, start, range(model.page_count))])
        streams.append(run_layers(operations, model))
        operations.commit([len(chunk)])
    return run_head(operations, model, torch.cat(streams, dim=-2)[..., first_position:, :])


def plain_logits(model: LoadedModel, ids: TokenIds) -> torch.Tensor:
    apart = with_own_cache(model, len(ids), model.dtype)
    return all_logits(apart, TorchOperations(apart), ids)

"""The `torch` back end, and the cache-free forward pass that judges all of them."""

import dataclasses
from collections.abc import Sequence

import torch

from kogd_engine._backends import Passes, Row
from kogd_engine._backends.host_loop import Step, decode_on_host
from kogd_engine._backends.torch_operations import TorchOperations
from kogd_engine._family import run_head, run_layers
from kogd_engine._model import Model, allocate_kv, allocate_routes
from kogd_engine._prefix_cache import TokenIds
from kogd_kernels.layout import pages_for

_REFERENCE_CHUNK_TOKENS = 1024


class TorchBackend:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._on_cpu = model.device.type == "cpu"
        self.chunk_tokens = 128 if self._on_cpu else 512

    def advance(self, rows: Sequence[Row], passes: int) -> Passes:
        if passes:
            yield from decode_on_host(rows, [self._stepper(row) for row in rows], passes)
            return
        for row in rows:
            self._run(TorchOperations(self._model, row.pages), torch.tensor(row.ids), row.position)

    def _stepper(self, row: Row) -> Step:
        operations = TorchOperations(self._model, row.pages, keep_gathered=self._on_cpu)

        @torch.inference_mode()
        def step(token: int, position: int) -> torch.Tensor:
            # The rest of the prompt shares the first pass over the weights.
            ids = torch.tensor(row.ids if position < row.position + len(row.ids) else [token])
            stream = self._run(operations, ids, position + 1 - len(ids))
            return run_head(operations, self._model.config, self._model.weights, stream[..., -1:, :])[0]

        return step

    @torch.inference_mode()
    def _run(self, operations: TorchOperations, ids: torch.Tensor, position: int) -> torch.Tensor:
        operations.feed(ids, position)
        return run_layers(operations, self._model.config, self._model.weights)


def with_own_cache(model: Model, tokens: int, dtype: torch.dtype) -> Model:
    """The same weights, computed with in `dtype`, with pages 0 and up for this many tokens."""
    config, pages = model.config, pages_for(tokens)
    kv, routes = allocate_kv(config, pages, model.device, dtype), allocate_routes(config, pages, model.device)
    return dataclasses.replace(model, kv=kv, routes=routes)


def all_logits(model: Model, operations: TorchOperations, ids: TokenIds, first_position: int = 0) -> torch.Tensor:
    """The logits after each of `ids[first_position:]`."""
    streams = []
    for start in range(0, len(ids), _REFERENCE_CHUNK_TOKENS):
        operations.feed(torch.tensor(ids[start : start + _REFERENCE_CHUNK_TOKENS]), start)
        streams.append(run_layers(operations, model.config, model.weights))
    return run_head(operations, model.config, model.weights, torch.cat(streams, dim=-2)[..., first_position:, :])


def plain_logits(model: Model, ids: TokenIds) -> torch.Tensor:
    apart = with_own_cache(model, len(ids), model.dtype)
    return all_logits(apart, TorchOperations(apart, range(apart.page_count)), ids)

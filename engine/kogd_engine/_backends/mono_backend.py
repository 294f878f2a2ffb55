"""The `mono` back end: graphs prefill, and one kernel launch does all the passes."""

import contextlib
from collections.abc import Callable, Sequence

import torch

from kogd_engine._backends import Passes, Row
from kogd_engine._backends.graphs import chunk_tokens_for
from kogd_engine._backends.requirements import mono_sizes
from kogd_engine._errors import DeviceFaultError
from kogd_engine._model import Model
from kogd_kernels.mono.compiler import KernelError
from kogd_kernels.mono.decoder import Decoder, DecodeRow
from kogd_kernels.mono.interface import Specialisation
from kogd_kernels.mono.module import Module


def specialise(model: Model) -> Specialisation:
    """For one row on the whole GPU."""
    blocks = torch.cuda.get_device_properties(model.device).multi_processor_count
    return Specialisation(mono_sizes(model.config), model.dtype == torch.float16, blocks)


class MonoBackend:
    def __init__(
        self, model: Model, prefill: Callable[[Sequence[Row], int], None], module: Module, stall_timeout_s: float
    ) -> None:
        self.model, self.prefill, self.chunk_tokens = model, prefill, chunk_tokens_for(model.config)
        tensors = dict(model.weights.named(), kv=model.kv, rope_table=model.rope_table, routes=model.routes)
        self.decoder = Decoder(module, tensors, stall_timeout_s)

    def advance(self, rows: Sequence[Row], passes: int) -> Passes:
        self.prefill(rows, passes)
        if not passes:
            return
        try:
            with contextlib.closing(self.decoder.decode([_describe(row) for row in rows], passes)) as launch:
                for tokens in launch:
                    for row, token in zip(rows, tokens, strict=True):
                        row.choice.accept(token)
                    yield tokens
        except KernelError as error:
            raise DeviceFaultError(
                f"The decode kernel failed: {error}. If other work keeps the GPU busy, raise the stall timeout."
            ) from error


def _describe(row: Row) -> DecodeRow:
    choice, sampling = row.choice, row.choice.sampling
    return DecodeRow(
        token=int(row.ids[-1]),
        position=row.position + len(row.ids) - 1,
        pages=row.pages,
        id_limit=choice.id_limit,
        stop_ids=choice.stop_ids,
        temperature=0.0 if sampling.greedy else sampling.temperature,
        top_k=min(sampling.top_k, choice.id_limit),
        top_p=sampling.top_p,
        seed_word=sampling.seed_word,
        healing=choice.healing,
        healing_state=choice.healing_state,
        forced_ids=choice.forced_ids,
        logits=row.logits,
    )

"""The `mono` back end: CUDA graphs prefill all but a few tokens, and one launch of the monokernel runs the rest."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence

import torch

from kogd_engine.backends.calibration import Stopwatch
from kogd_engine.backends.contract import Pass, Passes, Row, Segment, never
from kogd_engine.backends.graph.backend import chunk_tokens_for
from kogd_engine.backends.host_loop import advance_on_host
from kogd_engine.backends.requirements import mono_sizes
from kogd_engine.errors import DeviceFaultError
from kogd_engine.models.model import LoadedModel
from kogd_kernels.layout import MAX_ROWS
from kogd_kernels.mono.arch import ARCHITECTURES
from kogd_kernels.mono.compiler import KernelError
from kogd_kernels.mono.decoder import LaunchRequest, MonoDecoder, Peers, ProposerInputs
from kogd_kernels.mono.interface import Specialisation
from kogd_kernels.mono.module import KernelModule

_MOST_PREFILL_PASSES = 6


def specialise(model: LoadedModel) -> Specialisation:
    """The monokernel's compile-time settings for this model: the whole GPU, and all rows."""
    sizes = mono_sizes(model.config)
    blocks = sizes.blocks_on(torch.cuda.get_device_properties(model.device).multi_processor_count)
    arch = ARCHITECTURES[torch.cuda.get_device_capability(model.device)]
    return Specialisation(sizes, model.dtype == torch.float16, blocks, MAX_ROWS, arch=arch)


class MonoBackend:
    def __init__(
        self,
        model: LoadedModel,
        prefill: Callable[[Sequence[Row], int], None],
        module: KernelModule,
        stall_timeout_s: float,
        peers: Peers | None = None,
    ) -> None:
        self.model, self.prefill = model, prefill
        self.chunk_tokens, self.max_rows = chunk_tokens_for(model.config), module.specialisation.rows
        self.kernel_prefill_tokens = self.max_rows  # more uncached tokens than this go through a CUDA graph
        held = ("kv", "rope_table", "routes", "states", "convolution_states")
        tensors = dict(model.weights.named()) | {name: getattr(model, name) for name in held}
        self.decoder = MonoDecoder(module, tensors, stall_timeout_s, peers)

    def trial_launch(self) -> None:
        """Decodes one token into the still empty cache, so that a refused launch shows before any request."""
        if self.model.state_slots:
            self.model.clear_state(0)
        request = LaunchRequest(token=0, position=0, pages=[0], id_limit=self.model.config.vocabulary_size)
        self.decoder.start([request], 1)
        list(self.decoder.passes(never))

    def tune_prefill(self, stopwatch: Stopwatch) -> None:
        """Finds up to how many uncached tokens the kernel's own passes are quicker than a CUDA graph and one more."""

        def first_token_s(tokens: int, limit: int) -> float:
            self.kernel_prefill_tokens = limit
            return min(stopwatch.first_token_s(tokens) for _ in range(2))

        best = step = self.max_rows
        most_tokens = min(_MOST_PREFILL_PASSES * step, stopwatch.most_tokens) if step > 1 else 0
        for tokens in range(2 * step, most_tokens + 1, step):
            if first_token_s(tokens, limit=tokens) > first_token_s(tokens, limit=0):
                break
            best = tokens
        self.kernel_prefill_tokens = best

    def advance(self, rows: Sequence[Row], max_tokens: int, should_end: Callable[[], bool] = never) -> Passes:
        if not max_tokens:
            for row in rows:
                self._prefill_apart(row)
            return
        if any(row.sampler.needs_host for row in rows):
            stepper, last = _MonoStepper(self.model, self.decoder, len(rows)), [*map(self._at_last_id, rows)]
            yield from advance_on_host(stepper, self.model.group, last, max_tokens, should_end)
            return
        rows = self._fitted_to_one_launch(rows)
        with _naming_faults():
            self.decoder.start([describe(row) for row in rows], max_tokens)
            with contextlib.closing(self.decoder.passes(should_end)) as passes:
                for all_tokens, row_count in passes:
                    yield Pass(all_tokens, row_count)
                    # Only a later launch needs the host's proposer, so the tokens do not wait for its search.
                    for row, tokens in zip(rows, all_tokens, strict=True):
                        row.accept(tokens)
        for row in rows:
            if row.logits is not None:
                _gather(self.model, row.logits)

    def _fitted_to_one_launch(self, rows: Sequence[Row]) -> list[Row]:
        """A keystroke's few uncached tokens ride in the launch's first pass, or first passes if it is alone."""
        spare_rows, fitted = (self.kernel_prefill_tokens if len(rows) == 1 else self.max_rows) - len(rows), []
        for row in rows:
            fitted.append(row if len(row.ids) - 1 <= spare_rows else self._at_last_id(row))
            spare_rows -= len(fitted[-1].ids) - 1
        return fitted

    def _at_last_id(self, row: Row) -> Row:
        """Prefills the row's other ids."""
        if len(row.ids) - 1 > self.kernel_prefill_tokens:
            self.prefill([row], 1)  # which is only queued, so the launch can be prepared meanwhile
        elif len(row.ids) > 1:
            self._prefill_apart(dataclasses.replace(row, ids=row.ids[:-1]))
        if row.snapshot is not None:
            self.model.copy_state(row.state, row.snapshot)
        return row.at_last_id()

    def _prefill_apart(self, row: Row) -> None:
        if len(row.ids) > self.kernel_prefill_tokens:
            self.prefill([row], 0)
            return
        *earlier, last = row.ids.tolist()
        request = LaunchRequest(last, row.position + len(earlier), row.pages, 1, state=row.state, prefill_ids=earlier)
        with _naming_faults():
            self.decoder.start([request], 1)
            list(self.decoder.passes(never))  # The sampled token is discarded.


class _MonoStepper:
    """Launches the kernel for one pass at a time, and takes its logits in place of its tokens."""

    def __init__(self, model: LoadedModel, decoder: MonoDecoder, rows: int) -> None:
        self._model, self._decoder = model, decoder
        self.max_rows = rows  # no spare row for draft tokens, since the kernel would accept them by its own sampling
        self._logits = torch.empty(rows, model.config.vocabulary_size, dtype=torch.float32, device=model.device)

    def step(self, segments: Sequence[Segment]) -> torch.Tensor:
        requests = [
            LaunchRequest(int(segment.ids[0]), segment.position, segment.pages, 1, logits=logits, state=segment.state)
            for segment, logits in zip(segments, self._logits.chunk(len(segments)), strict=True)
        ]
        with _naming_faults():
            self._decoder.start(requests, 1)
            list(self._decoder.passes(never))
        _gather(self._model, self._logits)
        return self._logits

    def commit(self, counts: Sequence[int]) -> None:
        """The launch has already moved each recurrent state past its one token."""


def _gather(model: LoadedModel, logits: torch.Tensor) -> None:
    """Completes the logits, of which each rank has computed only its shard of the vocabulary."""
    if model.group.size > 1:
        config = model.config
        padded = torch.nn.functional.pad(logits, (0, config.ranks * config.head_rows - config.vocabulary_size))
        own = padded.chunk(config.ranks, dim=1)[config.rank].contiguous()
        logits.copy_(model.group.gather(own)[:, : config.vocabulary_size])


@contextlib.contextmanager
def _naming_faults() -> Iterator[None]:
    try:
        yield
    except KernelError as error:
        raise DeviceFaultError(
            f"The decode kernel failed: {error}. If other work keeps the GPU busy, raise the stall timeout."
        ) from error


def describe(row: Row) -> LaunchRequest:
    sampler, sampling, proposer = row.sampler, row.sampler.params, row.proposer
    return LaunchRequest(
        token=int(row.ids[-1]),
        position=row.position + len(row.ids) - 1,
        pages=row.pages,
        id_limit=sampler.id_limit,
        stop_ids=sampler.stop_ids,
        temperature=0.0 if sampling.greedy else sampling.temperature,
        top_k=min(sampling.top_k, sampler.id_limit),
        top_p=sampling.top_p,
        seed_word=sampling.seed_word,
        healing=sampler.healing,
        healing_state=sampler.healing_state,
        forced_ids=sampler.forced_ids,
        logits=row.logits,
        proposer=None if proposer is None else ProposerInputs(proposer.history, proposer.draft_limits, proposer.state),
        state=row.state,
        prefill_ids=row.ids[:-1].tolist(),
        snapshot=-1 if row.snapshot is None else row.snapshot,
    )

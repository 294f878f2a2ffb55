"""The time of each phase of the monokernel, from cycle counters inside it."""

import dataclasses
from collections.abc import Callable

from kogd_engine.backends.mono.backend import MonoBackend
from kogd_kernels.mono.interface import PHASES
from kogd_kernels.mono.module import CudaModule


def phase_microseconds(backend: MonoBackend, pass_seconds: Callable[[MonoBackend], float]) -> dict[str, float]:
    """Each phase's time in one pass, averaged over the blocks. `pass_seconds` decodes with the back end that it gets.

    Counting slows the kernel a little, so the phases add up to a little more than a real pass's time.
    """
    module = CudaModule(dataclasses.replace(backend.decoder.specialisation, profile=True))
    profiled = MonoBackend(backend.model, backend.prefill, module, stall_timeout_s=10)
    profiled.decoder.arguments.delay_cycles = backend.decoder.arguments.delay_cycles
    pass_us = 1e6 * pass_seconds(profiled)
    cycles = profiled.decoder.phase_cycles.sum(dim=0)
    shares = (cycles / cycles.sum()).tolist()
    return {phase: round(share * pass_us, 1) for phase, share in zip(PHASES, shares, strict=True) if share}

"""Where the monokernel's time goes, counted inside it."""

import copy
import dataclasses
from collections.abc import Callable

from kogd_engine import Engine
from kogd_engine._backends.mono_backend import MonoBackend, specialise
from kogd_kernels.mono.interface import PHASES
from kogd_kernels.mono.module import CudaModule


def phase_microseconds(engine: Engine, measure: Callable[[Engine], float]) -> dict[str, float]:
    """Each phase's time for one token, averaged over the blocks. `measure` decodes and gives tokens/s.

    Counting slows the kernel a little, so the phases add up to a little more than a real token's time.
    """
    assert isinstance(engine._backend, MonoBackend)
    module = CudaModule(dataclasses.replace(specialise(engine._model), profile=True))
    profiled = copy.copy(engine)
    profiled._backend = MonoBackend(engine._model, engine._backend.prefill, module, stall_timeout_s=10)
    token_us = 1e6 / measure(profiled)
    cycles = profiled._backend.decoder.phase_cycles.sum(dim=0)
    return dict(zip(PHASES, (cycles / cycles.sum() * token_us).tolist(), strict=True))

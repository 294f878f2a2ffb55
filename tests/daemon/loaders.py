"""Engine cores for the worker's private hook. They stage what a test cannot do to real hardware or to the hub."""

import os
import threading
import time
from pathlib import Path

from kogd_engine import DeviceFaultError, MemoryTakenError, ModelTooLargeError, ModelUnavailableError

FAULTY_SEED = 13
HANGING_SEED = 14
SLOW_SEED = 15  # each chunk of its prefill takes a quarter of a second
HUNGRY_SEED = 16


def _load(model, core, /, **options):
    """Importing torch costs every worker seconds, so it waits until a model is loaded on it."""
    if core == "llama":
        from kogd_engine.llama.core import LlamaCore

        return LlamaCore.load(model, **options)
    from kogd_engine.native_core import NativeCore

    return NativeCore.load(model, **options)


def on_a_shared_faulty_card(model, **options):
    if (Path(os.environ["KOGD_HOME"]) / "memory-is-taken").exists():
        raise MemoryTakenError("Other work holds the memory. Wait for it.")
    core = _load(model, os.environ["KOGD_BACKEND"], **options)
    add_request, advance = core.add_request, core.scheduler.backend.advance

    def add_or_stall(request):
        if request.seed == FAULTY_SEED:
            raise DeviceFaultError("The kernel stalled.")
        if request.seed == HANGING_SEED:
            threading.Event().wait()
        return add_request(request)

    def advance_or_dawdle(rows, *limits):
        seeds = [row.sampler.params.seed for row in rows]
        if HUNGRY_SEED in seeds:
            raise MemoryTakenError("Other work holds the memory. Wait for it.")
        time.sleep(0.25 if SLOW_SEED in seeds else 0)
        return advance(rows, *limits)

    core.add_request, core.scheduler.backend.advance = add_or_stall, advance_or_dawdle
    return core


def beside_a_large_model(model, *, device, **options):
    """A card on which the 7B is the largest refactoring model that fits."""
    if "32B" in model:
        raise ModelTooLargeError("It is too large.")
    if "14B" in model:
        raise MemoryTakenError("Other work holds the memory.")
    return _load(os.environ["STAND_IN_MODEL"], "torch", device="cpu", **options)


def without_qwen(model, *, device, **options):
    if "Qwen2.5-Coder-1.5B" in model:
        raise ModelTooLargeError("It is too large.")
    if "Qwen2.5-Coder-0.5B" in model:
        raise ModelUnavailableError("It cannot be had.")
    return _load(os.environ["STAND_IN_MODEL"], "torch", device="cpu", **options)

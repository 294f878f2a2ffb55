"""Engines for the worker's private hook. They stage what a test cannot do to real hardware or to the hub."""

import os
import threading
import time
from pathlib import Path

from kogd_engine import DeviceFaultError, Engine, MemoryTakenError, ModelTooLargeError, ModelUnavailableError

FAULTY_SEED = 13
HANGING_SEED = 14
SLOW_SEED = 15  # each chunk of its prefill takes a quarter of a second
HUNGRY_SEED = 16


def on_a_shared_faulty_card(model, **options):
    if (Path(os.environ["KOGD_HOME"]) / "memory-is-taken").exists():
        raise MemoryTakenError("Other work holds the memory. Wait for it.")
    engine = Engine.load(model, **options)
    start, advance = engine._start, engine._backend.advance

    def start_or_stall(ids, **choices):
        if choices["seed"] == FAULTY_SEED:
            raise DeviceFaultError("The kernel stalled.")
        if choices["seed"] == HANGING_SEED:
            threading.Event().wait()
        return start(ids, **choices)

    def advance_or_dawdle(rows, *limits):
        seeds = [row.sampler.params.seed for row in rows]
        if HUNGRY_SEED in seeds:
            raise MemoryTakenError("Other work holds the memory. Wait for it.")
        time.sleep(0.25 if SLOW_SEED in seeds else 0)
        return advance(rows, *limits)

    engine._start, engine._backend.advance = start_or_stall, advance_or_dawdle
    return engine


def beside_a_large_model(model, *, device, **options):
    """A card on which the 7B is the largest refactoring model that fits."""
    if "32B" in model:
        raise ModelTooLargeError("It is too large.")
    if "14B" in model:
        raise MemoryTakenError("Other work holds the memory.")
    return Engine.load(os.environ["STAND_IN_MODEL"], device="cpu", **options)


def without_qwen(model, *, device, **options):
    if model == "Qwen/Qwen2.5-Coder-1.5B":
        raise ModelTooLargeError("It is too large.")
    if model == "Qwen/Qwen2.5-Coder-0.5B":
        raise ModelUnavailableError("It cannot be had.")
    return Engine.load(os.environ["STAND_IN_MODEL"], device="cpu", **options)

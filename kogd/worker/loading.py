"""Choosing a model and loading it."""

import os
import pkgutil
import time
from collections.abc import Callable

from kogd.worker.stronger_models import stronger_model
from kogd_comm.wire.messages import Progress
from kogd_comm.wire.worker_messages import Load, Loaded
from kogd_engine import Engine, ModelTooLargeError, ModelUnavailableError, pick_device
from kogd_engine._diagnosis import card_memory_bytes, config_of, parameter_count

_CPU_MODELS = ("Qwen/Qwen2.5-Coder-0.5B", "HuggingFaceTB/SmolLM2-360M-Instruct")
_GPU_MODELS = ("Qwen/Qwen2.5-Coder-1.5B", *_CPU_MODELS)
_PROGRESS_INTERVAL_S = 0.1

# Private, for bench/latency.py: `module:function`, called in place of `Engine.load`.
_LOADER_VARIABLE = "_KOGD_ENGINE_LOADER"


def load_engine(order: Load, report: Callable[[Progress], None]) -> tuple[Engine, Loaded]:
    device = pick_device() if order.device == "auto" else order.device
    if order.model != "auto":
        return _load(order.model, "named in the settings", device, order, report)

    reason = f"the first choice for {device} that fits and can be had"
    *preferred, last = _CPU_MODELS if device == "cpu" else _GPU_MODELS
    for model in preferred:
        try:
            return _load(model, reason, device, order, report)
        except (ModelUnavailableError, ModelTooLargeError) as error:
            cause = "is too large" if isinstance(error, ModelTooLargeError) else "cannot be downloaded"
            reason += f"; {model} {cause}"
    return _load(last, reason, device, order, report)


def advice_for(engine: Engine) -> str | None:
    """Names a stronger model, if the engine's card has room for one."""
    card_bytes = card_memory_bytes(engine)
    return stronger_model(parameter_count(config_of(engine)), card_bytes) if card_bytes else None


def _load(
    model: str, reason: str, device: str, order: Load, report: Callable[[Progress], None]
) -> tuple[Engine, Loaded]:
    reported_stage, reported_at = "", 0.0

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal reported_stage, reported_at
        now = time.monotonic()
        if stage != reported_stage or done == total or now - reported_at > _PROGRESS_INTERVAL_S:
            reported_stage, reported_at = stage, now
            report(Progress(model=model, stage=stage, done=int(done), total=int(total)))

    hook = os.environ.get(_LOADER_VARIABLE)
    load: Callable[..., Engine] = pkgutil.resolve_name(hook) if hook else Engine.load
    engine = load(
        model,
        device=device,
        dtype=order.dtype,
        backend=order.backend,
        quantize=order.quantize,
        kv_memory_bytes=order.kv_memory_bytes,
        stall_timeout_s=order.stall_timeout_s,
        progress=progress,
    )
    if order.model == "auto" and (advice := advice_for(engine)):
        reason += f"; {advice}"
    return engine, Loaded(
        model=model,
        model_reason=reason,
        folder=str(engine.folder),
        backend=engine.backend,
        backend_reason=engine.backend_reason,
        device=engine.device,
        dtype=engine.dtype,
        quantize=engine.quantization,
        context_tokens=engine.context_tokens,
        vocabulary_size=engine.vocabulary_size,
    )

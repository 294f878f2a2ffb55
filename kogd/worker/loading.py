"""Choosing a model and loading it."""

import contextlib
import time
from collections.abc import Callable

import msgspec

from kogd.worker.core_choice import uses_llama
from kogd.worker.core_loader import CoreLoader
from kogd.worker.stronger_models import stronger_model
from kogd_comm.wire.messages import Progress
from kogd_comm.wire.worker_messages import Load, Loaded
from kogd_engine import MemoryTakenError, ModelTooLargeError, ModelUnavailableError
from kogd_engine.core import CoreInfo, EngineCore

# `auto` takes only models that are licensed for commercial use: all of these are Apache-2.0. Qwen2.5-Coder-3B is not.
_LAST_RESORT = "HuggingFaceTB/SmolLM2-360M-Instruct"
_CPU_MODELS = ("Qwen/Qwen2.5-Coder-0.5B",)
_GPU_MODELS = ("Qwen/Qwen2.5-Coder-1.5B", *_CPU_MODELS)
# A larger one may fit a CPU's memory, but would take minutes over a function.
_CPU_REFACTOR_MODELS = tuple(f"Qwen/Qwen2.5-Coder-{size}-Instruct" for size in ("1.5B", "0.5B"))
_GPU_REFACTOR_MODELS = (
    *(f"Qwen/Qwen2.5-Coder-{size}-Instruct" for size in ("32B", "14B", "7B")),
    *_CPU_REFACTOR_MODELS,
)
_MAX_AUTO_DOWNLOAD_BYTES = 8 * 10**9  # a larger model is taken only if it is in the cache already
_PROGRESS_INTERVAL_S = 0.1


def load_engine(command: Load, report: Callable[[Progress], None]) -> tuple[EngineCore, Loaded]:
    loader = _core_loader(command)
    if command.model != "auto":
        return _load(command.model, "named in the settings", loader, command, report)
    if command.purpose == "refactor":
        return _load_largest_instruct(loader, command, report)

    causes: list[str] = []
    for model in (*(_GPU_MODELS if loader.is_fast else _CPU_MODELS), _LAST_RESORT):
        reason = "; ".join([f"the first choice for {loader.device} that fits and can be had", *causes])
        try:
            core, loaded = _load(model, reason, loader, command, report)
            break
        except (ModelUnavailableError, ModelTooLargeError) as error:
            if model == _LAST_RESORT:
                raise
            cause = "is too large" if isinstance(error, ModelTooLargeError) else "cannot be downloaded"
            causes.append(f"{model} {cause}")
    warning = f"using the weaker {model}, because {' and '.join(causes)}" if causes else ""
    reason = "; ".join(filter(None, [reason, advice_for(core.info)]))
    return core, msgspec.structs.replace(loaded, model_reason=reason, warning=warning)


def _load_largest_instruct(
    loader: CoreLoader, command: Load, report: Callable[[Progress], None]
) -> tuple[EngineCore, Loaded]:
    roomy = msgspec.structs.replace(command, kv_memory_bytes=loader.refactor_kv_bytes)
    limit = f"{_MAX_AUTO_DOWNLOAD_BYTES / 1e9:g} GB"
    reason = f"the largest Qwen2.5-Coder Instruct that fits, and is in the cache or a download of at most {limit}"
    for model in _GPU_REFACTOR_MODELS if loader.is_gpu else _CPU_REFACTOR_MODELS:
        with contextlib.suppress(ModelUnavailableError, ModelTooLargeError, MemoryTakenError):
            return _load(model, reason, loader, roomy, report)
    reason = "no Qwen2.5-Coder Instruct both fits and can be had"
    core, loaded = _load(_LAST_RESORT, reason, loader, command, report)
    return core, msgspec.structs.replace(loaded, warning=f"using the weaker {_LAST_RESORT}, because {reason}")


def _core_loader(command: Load) -> CoreLoader:
    """Each core's libraries may be missing, so only the chosen one is imported."""
    if uses_llama(command):
        from kogd.worker.llama_loader import LlamaLoader

        return LlamaLoader(command)
    from kogd.worker.native_loader import NativeLoader

    return NativeLoader(command)


def advice_for(info: CoreInfo) -> str | None:
    """Names a stronger model, if the GPU has room for one."""
    return stronger_model(info.parameter_count, info.gpu_memory_bytes) if info.gpu_memory_bytes else None


def _load(
    model: str, reason: str, loader: CoreLoader, command: Load, report: Callable[[Progress], None]
) -> tuple[EngineCore, Loaded]:
    reported_stage, reported_at = "", 0.0

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal reported_stage, reported_at
        if command.model == "auto" and stage == "download" and total > _MAX_AUTO_DOWNLOAD_BYTES:
            raise ModelUnavailableError(f"{model} is a download of {total / 1e9:.1f} GB. Name it, to allow that.")
        now = time.monotonic()
        if stage != reported_stage or done == total or now - reported_at > _PROGRESS_INTERVAL_S:
            reported_stage, reported_at = stage, now
            report(Progress(model=model, stage=stage, done=int(done), total=int(total)))

    core = loader.load(model, command, progress)
    info = core.info
    facts = {name: getattr(info, name) for name in Loaded.__struct_fields__ if hasattr(info, name)}  # named alike
    facts |= {"folder": str(info.folder), "quantize": info.quantization}
    return core, Loaded(model=model, model_reason=reason, **facts)

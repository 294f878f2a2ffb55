"""Choosing a model and loading it."""

import contextlib
import time
from collections.abc import Callable

import msgspec

from kogd.worker import auto_models
from kogd.worker.core_choice import uses_llama
from kogd.worker.core_loader import CoreLoader
from kogd.worker.stronger_models import stronger_model
from kogd_comm.wire.messages import Progress
from kogd_comm.wire.worker_messages import Load, Loaded
from kogd_engine import EngineError, MemoryTakenError, ModelTooLargeError, ModelUnavailableError
from kogd_engine.core import CoreInfo, EngineCore
from kogd_engine.loading.sources import is_downloaded

_PROGRESS_INTERVAL_S = 0.1


def load_engine(command: Load, report: Callable[[Progress], None]) -> tuple[EngineCore, Loaded]:
    loader = _core_loader(command)
    if command.model != "auto":
        return _load(command.model, "named in the settings", loader, command, report)
    if command.purpose == "refactor":
        return _load_largest_instruct(loader, command, report)

    causes: list[str] = []
    for model in (*(auto_models.GPU_MODELS if loader.is_fast else auto_models.CPU_MODELS), auto_models.LAST_RESORT):
        reason = "; ".join([f"the first choice for {loader.device} that fits and can be had", *causes])
        try:
            core, loaded = _load_best_form(model, reason, loader, command, report)
            break
        except (ModelUnavailableError, ModelTooLargeError) as error:
            if model == auto_models.LAST_RESORT:
                raise
            cause = "is too large" if isinstance(error, ModelTooLargeError) else "cannot be downloaded"
            causes.append(f"{model.original} {cause}")
    warning = f"using the weaker {model.original}, because {' and '.join(causes)}" if causes else ""
    reason = "; ".join(filter(None, [loaded.model_reason, advice_for(core.info)]))
    return core, msgspec.structs.replace(loaded, model_reason=reason, warning=warning)


def _load_largest_instruct(
    loader: CoreLoader, command: Load, report: Callable[[Progress], None]
) -> tuple[EngineCore, Loaded]:
    roomy = msgspec.structs.replace(command, kv_memory_bytes=loader.refactor_kv_bytes)
    limit = f"{auto_models.MAX_DOWNLOAD_BYTES / 1e9:g} GB"
    reason = f"the largest Qwen2.5-Coder Instruct that fits, and is in the cache or a download of at most {limit}"
    for model in auto_models.GPU_REFACTOR_MODELS if loader.is_gpu else auto_models.CPU_REFACTOR_MODELS:
        with contextlib.suppress(ModelUnavailableError, ModelTooLargeError, MemoryTakenError):
            return _load_best_form(model, reason, loader, roomy, report)
    reason = "no Qwen2.5-Coder Instruct both fits and can be had"
    core, loaded = _load_best_form(auto_models.LAST_RESORT, reason, loader, command, report)
    warning = f"using the weaker {auto_models.LAST_RESORT.original}, because {reason}"
    return core, msgspec.structs.replace(loaded, warning=warning)


def _load_best_form(
    model: auto_models.AutoModel, reason: str, loader: CoreLoader, command: Load, report: Callable[[Progress], None]
) -> tuple[EngineCore, Loaded]:
    """If no form loads, it raises the error that says the most: a lack of memory before a failed download."""
    failures: list[EngineError] = []
    for form in model.forms(command.quantize, is_downloaded, wants_8_bits=loader.wants_8_bits):
        try:
            return _load(form.name, reason, loader, msgspec.structs.replace(command, quantize=form.quantize), report)
        except (ModelUnavailableError, ModelTooLargeError, MemoryTakenError) as error:
            failures.append(type(error)(str(error)))  # its traceback could keep a failed load's memory
            if isinstance(error, ModelUnavailableError):
                reason += f"; {form.name} cannot be had"
    failures.append(ModelUnavailableError(f"{model.original} is too large a download. Name it, to allow that."))
    raise min(failures, key=lambda failure: isinstance(failure, ModelUnavailableError))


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
        if command.model == "auto" and stage == "download" and total > auto_models.MAX_DOWNLOAD_BYTES:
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

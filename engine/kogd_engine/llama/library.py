"""llama.cpp's C API, as the xllamacpp wheel exports it.

The wheel's Python API offers only llama.cpp's HTTP server, which opens a port and hides the logits. kogd never imports
it. The structures below follow llama.h of exactly one release, so any other is refused.
"""

import collections
import ctypes
import functools
import importlib.metadata
import importlib.util
import logging
import os
import platform
import sys
from ctypes import c_bool, c_char_p, c_float, c_int32, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

from kogd_engine.errors import EngineError, first_line

PACKAGE, VERSION = "xllamacpp", "2026.10.11549"

_X86_INSTRUCTIONS = ("avx2", "bmi2", "f16c", "fma")  # what the Linux wheels were compiled for
_CPU_INFO = Path("/proc/cpuinfo")
_LOG_LEVEL_ERROR = 4
_OR_TORCH = 'install kogd with ".[engine]" and use `--backend torch`'

LogCallback = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)
ProgressCallback = ctypes.CFUNCTYPE(c_bool, c_float, c_void_p)


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class ModelParams(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "devices tensor_buft_overrides"),
        *_fields(c_int32, "n_gpu_layers split_mode load_mode lazy_mode main_gpu"),
        ("tensor_split", c_void_p),
        ("progress_callback", ProgressCallback),
        *_fields(c_void_p, "progress_callback_user_data kv_overrides"),
        *_fields(c_bool, "vocab_only check_tensors use_extra_bufts no_host no_alloc load_mtp"),
    )


class ContextParams(ctypes.Structure):
    _fields_ = (
        *_fields(c_uint32, "n_ctx n_batch n_ubatch n_seq_max n_rs_seq n_outputs_max n_outputs_max_per_seq"),
        *_fields(c_int32, "n_threads n_threads_batch"),
        *_fields(c_int32, "ctx_type rope_scaling_type pooling_type attention_type flash_attn_type"),
        *_fields(c_float, "rope_freq_base rope_freq_scale"),
        *_fields(c_float, "yarn_ext_factor yarn_attn_factor yarn_beta_fast yarn_beta_slow"),
        ("yarn_orig_ctx", c_uint32),
        ("defrag_thold", c_float),
        *_fields(c_void_p, "cb_eval cb_eval_user_data"),
        *_fields(c_int32, "type_k type_v"),
        ("moe_cache_size", c_size_t),
        *_fields(c_void_p, "abort_callback abort_callback_data"),
        *_fields(c_bool, "embeddings offload_kqv no_perf op_offload swa_full kv_unified"),
        ("samplers", c_void_p),
        ("n_samplers", c_size_t),
        ("ctx_other", c_void_p),
    )


class LlamaBatch(ctypes.Structure):
    _fields_ = (("n_tokens", c_int32), *_fields(c_void_p, "token embd pos n_seq_id seq_id logits"))


# Each function's result, and then its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "llama_log_set": (None, LogCallback, c_void_p),
    "llama_backend_init": (None,),
    "ggml_backend_dev_count": (c_size_t,),
    "ggml_backend_dev_get": (c_void_p, c_size_t),
    "ggml_backend_dev_type": (c_int32, c_void_p),
    "ggml_backend_dev_name": (c_char_p, c_void_p),
    "ggml_backend_dev_description": (c_char_p, c_void_p),
    "ggml_backend_dev_memory": (None, c_void_p, ctypes.POINTER(c_size_t), ctypes.POINTER(c_size_t)),
    "llama_model_default_params": (ModelParams,),
    "llama_model_load_from_splits": (c_void_p, ctypes.POINTER(c_char_p), c_size_t, ModelParams),
    "llama_model_free": (None, c_void_p),
    "llama_model_get_vocab": (c_void_p, c_void_p),
    "llama_vocab_n_tokens": (c_int32, c_void_p),
    "llama_model_n_ctx_train": (c_int32, c_void_p),
    "llama_model_n_swa": (c_int32, c_void_p),
    "llama_model_n_params": (ctypes.c_uint64, c_void_p),
    "llama_model_is_recurrent": (c_bool, c_void_p),
    "llama_model_is_hybrid": (c_bool, c_void_p),
    "llama_model_is_diffusion": (c_bool, c_void_p),
    "llama_model_has_encoder": (c_bool, c_void_p),
    "llama_context_default_params": (ContextParams,),
    "llama_init_from_model": (c_void_p, c_void_p, ContextParams),
    "llama_free": (None, c_void_p),
    "llama_set_n_threads": (None, c_void_p, c_int32, c_int32),
    "llama_decode": (c_int32, c_void_p, LlamaBatch),
    "llama_synchronize": (None, c_void_p),
    "llama_get_logits": (ctypes.POINTER(c_float), c_void_p),
    "llama_get_memory": (c_void_p, c_void_p),
    "llama_memory_seq_rm": (c_bool, c_void_p, c_int32, c_int32, c_int32),
    "llama_memory_seq_cp": (None, c_void_p, c_int32, c_int32, c_int32, c_int32),
    "llama_memory_seq_pos_min": (c_int32, c_void_p, c_int32),
    "llama_state_seq_get_size": (c_size_t, c_void_p, c_int32),
    "llama_state_seq_get_data": (c_size_t, c_void_p, c_void_p, c_size_t, c_int32),
    "llama_state_seq_set_data": (c_size_t, c_void_p, c_void_p, c_size_t, c_int32),
}

_recent_errors: collections.deque[str] = collections.deque(maxlen=16)


@LogCallback  # type: ignore[untyped-decorator]
def _on_log(level: int, text: bytes, _: int) -> None:
    if level == _LOG_LEVEL_ERROR:
        _recent_errors.append(line := " ".join(text.decode(errors="replace").split()))
        logging.getLogger("kogd").debug("llama.cpp: %s", line)


def reported_cause() -> str:
    """The first error that llama.cpp has logged since the last call, without the names of its functions."""
    cause = _recent_errors[0] if _recent_errors else "it gave no reason"
    _recent_errors.clear()
    return cause.removeprefix("llama_model_load: ").removeprefix("error loading model: ")[:200]


def is_installed() -> bool:
    return importlib.util.find_spec(PACKAGE) is not None


@functools.cache
def library() -> ctypes.CDLL:
    """Raises an `EngineError` where the wheel is missing or cannot run."""
    spec = importlib.util.find_spec(PACKAGE)
    if spec is None or spec.origin is None:
        raise EngineError('The llama back end is not installed. Install kogd with ".[laptop]".')
    if (found := importlib.metadata.version(PACKAGE)).partition("+")[0] != VERSION:
        raise EngineError(f"kogd needs {PACKAGE} {VERSION}, and {found} is installed. Install {PACKAGE}=={VERSION}.")
    if missing := _missing_instructions():  # Even loading the library could run one of them.
        raise EngineError(
            f"This CPU lacks {', '.join(missing).upper()}, which llama.cpp's wheel needs. Instead, {_OR_TORCH}."
        )
    os.environ.setdefault("GGML_NO_BACKTRACE", "1")  # or a failed assertion would start a debugger
    try:
        loaded = ctypes.CDLL(str(next(Path(spec.origin).parent.glob(f"{PACKAGE}*.so"), spec.origin)))
        for name, (result, *arguments) in _SIGNATURES.items():
            getattr(loaded, name).restype, getattr(loaded, name).argtypes = result, arguments
    except (OSError, AttributeError) as error:
        cure = "Install your system's libgomp" if "libgomp" in str(error) else f"Reinstall {PACKAGE}"
        raise EngineError(f"Cannot load llama.cpp ({first_line(error)}). {cure}, or {_OR_TORCH}.") from error
    loaded.llama_log_set(_on_log, None)
    loaded.llama_backend_init()
    return loaded


def _missing_instructions() -> list[str]:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return []
    flags = _CPU_INFO.read_text().split()
    return [name for name in _X86_INSTRUCTIONS if name not in flags]

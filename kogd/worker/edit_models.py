"""Which next-edit model a machine has room for."""

from kogd.doctor.findings import Finding

_TAKEN_GB = 4.1  # by the default completion model, with its cache
_ROOM_GB = 1.5  # beside the weights: a KV cache, and a second process's share of the GPU
_ZETA_8_BIT_GB, _SWEEP_GB = 8.8, 1.6
_ZETA = "--edit-model zed-industries/zeta-2.1"
_SWEEP = "--edit-model sweepai/sweep-next-edit-1.5B"


def recommend_edit_model(gpu_bytes: int | None, *, converts_to_8_bits: bool = False) -> Finding:
    """`gpu_bytes` is None without a GPU. The `llama` back end converts a model unasked."""
    if gpu_bytes is None:
        return Finding("note", f"none; `{_SWEEP}` is the best for a CPU, where a prediction takes seconds")
    room_gb = gpu_bytes / 1e9 - _TAKEN_GB - _ROOM_GB
    if room_gb < _SWEEP_GB:
        return Finding("skip", f"none, and this {gpu_bytes / 1e9:.0f} GB GPU has no room for one")
    flags = _SWEEP if room_gb < _ZETA_8_BIT_GB else _ZETA if converts_to_8_bits else f"{_ZETA} --quantize int8"
    return Finding("note", f"none; `{flags}` is the best that fits this {gpu_bytes / 1e9:.0f} GB GPU")

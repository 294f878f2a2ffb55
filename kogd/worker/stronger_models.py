"""Which stronger model a card has room for."""

from typing import NamedTuple

_ROOM_GB = 2.5  # beside the weights: a KV cache for a long prompt, working memory and CUDA's own
_LARGER_FACTOR = 1.25  # so that another build of the same model does not count as stronger


class _Recommendation(NamedTuple):
    parameters: float
    weights_gb: float  # on the card, where each kind of matrix takes the width of its widest tensor
    flags: str
    remark: str = ""


_NO_INFILL = ", which is larger but cannot infill"
# The strongest first. A model is named at 4 bits only where it does not fit at 8.
_RECOMMENDATIONS = (
    _Recommendation(79.7e9, 83.8, "--model Qwen/Qwen3-Coder-Next-FP8"),  # its rows' recurrent states included
    _Recommendation(79.7e9, 58.1, "--model Qwen/Qwen3-Coder-Next-GGUF:Q4_K_M"),
    _Recommendation(30.5e9, 32.1, "--model Qwen/Qwen3-Coder-30B-A3B-Instruct-FP8"),
    _Recommendation(30.5e9, 21.7, "--model unsloth/Qwen3-Coder-30B-A3B-Instruct-GGUF:Q4_K_M"),
    _Recommendation(7.6e9, 8.1, "--model ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF"),
    _Recommendation(7.6e9, 5.2, "--model ggml-org/Qwen2.5-Coder-7B-Q8_0-GGUF --quantize int4"),
    _Recommendation(1.5e9, 1.6, "--model ggml-org/Qwen2.5-Coder-1.5B-Q8_0-GGUF"),
    _Recommendation(2.3e9, 2.5, "--model kogai/laneformer-2b-it --quantize int8", _NO_INFILL),
)


def stronger_model(parameters: int, card_bytes: int) -> str | None:
    """Advice for someone who runs a model of this size, if there is any."""
    for model in _RECOMMENDATIONS:
        if model.parameters > parameters * _LARGER_FACTOR and model.weights_gb + _ROOM_GB <= card_bytes / 1e9:
            return f"this {card_bytes / 1e9:.0f} GB card has room for `{model.flags}`{model.remark}"
    return None

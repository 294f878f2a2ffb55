"""Which stronger model a card has room for."""

from typing import NamedTuple

_ROOM_GB = 4.0  # beside the weights: a KV cache, working memory and CUDA's own
_LARGER_FACTOR = 1.25  # so that another build of the same model does not count as stronger


class _Recommendation(NamedTuple):
    parameters: float
    weights_gb: float
    flags: str
    remark: str = ""


# The strongest first. Of two forms of one model, the first is the faster.
_RECOMMENDATIONS = (
    _Recommendation(79.7e9, 83.8, "--model Qwen/Qwen3-Coder-Next-FP8"),  # its rows' recurrent states included
    _Recommendation(30.5e9, 31.2, "--model Qwen/Qwen3-Coder-30B-A3B-Instruct-FP8"),
    _Recommendation(7.6e9, 15.2, "--model Qwen/Qwen2.5-Coder-7B"),
    _Recommendation(7.6e9, 8.7, "--model Qwen/Qwen2.5-Coder-7B --quantize fp8"),
    _Recommendation(1.5e9, 3.1, "--model Qwen/Qwen2.5-Coder-1.5B"),
    _Recommendation(1.5e9, 1.8, "--model Qwen/Qwen2.5-Coder-1.5B --quantize fp8"),
    _Recommendation(2.3e9, 4.6, "--model kogai/laneformer-2b-it", ", which is larger but cannot infill"),
    _Recommendation(2.3e9, 2.6, "--model kogai/laneformer-2b-it --quantize fp8", ", which is larger but cannot infill"),
)
_UNQUANTISED = _Recommendation(30.5e9, 61.1, "--model Qwen/Qwen3-Coder-30B-A3B-Instruct")


def stronger_model(parameters: int, card_bytes: int) -> str | None:
    """Advice for someone who runs a model of this size, if there is any."""

    def fits(model: _Recommendation) -> bool:
        return model.weights_gb + _ROOM_GB <= card_bytes / 1e9

    for model in _RECOMMENDATIONS:
        if model.parameters > parameters * _LARGER_FACTOR and fits(model):
            advice = f"this {card_bytes / 1e9:.0f} GB card has room for `{model.flags}`{model.remark}"
            if model.parameters == _UNQUANTISED.parameters and fits(_UNQUANTISED):
                advice += f", or in bfloat16 `{_UNQUANTISED.flags}`"
            return advice
    return None

"""Which stronger model a card has room for."""

from typing import NamedTuple

_ROOM_GB = 4.0  # beside the weights: a KV cache, working memory and CUDA's own
_LARGER_FACTOR = 1.25  # so that another build of the same model does not count as stronger


class _Offer(NamedTuple):
    parameters: float
    weights_gb: float
    flags: str
    remark: str = ""


# The strongest first. Of two forms of one model, the first is the faster.
_OFFERS = (
    _Offer(79.7e9, 83.8, "--model Qwen/Qwen3-Coder-Next-FP8"),  # its rows' recurrent states included
    _Offer(30.5e9, 31.2, "--model Qwen/Qwen3-Coder-30B-A3B-Instruct-FP8"),
    _Offer(7.6e9, 15.2, "--model Qwen/Qwen2.5-Coder-7B"),
    _Offer(7.6e9, 8.7, "--model Qwen/Qwen2.5-Coder-7B --quantize fp8"),
    _Offer(1.5e9, 3.1, "--model Qwen/Qwen2.5-Coder-1.5B"),
    _Offer(1.5e9, 1.8, "--model Qwen/Qwen2.5-Coder-1.5B --quantize fp8"),
    _Offer(2.3e9, 4.6, "--model kogai/laneformer-2b-it", ", which is larger but cannot infill"),
    _Offer(2.3e9, 2.6, "--model kogai/laneformer-2b-it --quantize fp8", ", which is larger but cannot infill"),
)
_UNQUANTISED = _Offer(30.5e9, 61.1, "--model Qwen/Qwen3-Coder-30B-A3B-Instruct")


def stronger_model(parameters: int, card_bytes: int) -> str | None:
    """Advice for someone who runs a model of this size, if there is any."""

    def fits(offer: _Offer) -> bool:
        return offer.weights_gb + _ROOM_GB <= card_bytes / 1e9

    for offer in _OFFERS:
        if offer.parameters > parameters * _LARGER_FACTOR and fits(offer):
            advice = f"this {card_bytes / 1e9:.0f} GB card has room for `{offer.flags}`{offer.remark}"
            if offer.parameters == _UNQUANTISED.parameters and fits(_UNQUANTISED):
                advice += f", or in bfloat16 `{_UNQUANTISED.flags}`"
            return advice
    return None

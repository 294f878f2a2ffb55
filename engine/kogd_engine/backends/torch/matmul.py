"""The matrix product of the `torch` back end, which is most of a CPU's time."""

import torch

_BLOCK_OUTPUTS = 32  # so few that a block's weights stay in one core's cache while every token meets them
_MAX_BLOCKED_TOKENS = 32  # with more, arithmetic sets the pace, and one large product does that best
# Without MKL, a batch of products is only a loop.
_HAS_MKL: bool = torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]


def product(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`inputs @ weight.mT`.

    On AMD's CPUs, MKL multiplies a few tokens on one thread, and reads the weights again for each. It does share out
    a batch of products, so the weight goes to it as a batch of blocks.
    """
    suits_mkl = _HAS_MKL and weight.is_cpu and weight.dtype == torch.float32 and inputs.ndim == weight.ndim == 2
    if not suits_mkl or inputs.shape[0] > _MAX_BLOCKED_TOKENS or weight.shape[0] % _BLOCK_OUTPUTS:
        return inputs @ weight.mT
    blocks = weight.view(-1, _BLOCK_OUTPUTS, weight.shape[1])
    return torch.bmm(inputs.expand(blocks.shape[0], -1, -1), blocks.mT).transpose(0, 1).flatten(1)

"""The matrix multiplication of the `torch` back end, which takes most of the time on a CPU."""

import torch

_BLOCK_OUTPUTS = 32  # small enough for a block's weights to stay in one core's cache for all the tokens
_MAX_BLOCKED_TOKENS = 32  # with more, the work is compute-bound, and one large matmul is faster
# Without MKL, `bmm` is only a loop.
_HAS_MKL: bool = torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]


def product(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`inputs @ weight.mT`.

    On AMD's CPUs, MKL multiplies a few tokens on one thread, and rereads the weights for each token. It does
    parallelise `bmm`, so the weight is passed as a batch of row blocks.
    """
    suits_mkl = _HAS_MKL and weight.is_cpu and weight.dtype == torch.float32 and inputs.ndim == weight.ndim == 2
    if not suits_mkl or inputs.shape[0] > _MAX_BLOCKED_TOKENS or weight.shape[0] % _BLOCK_OUTPUTS:
        return inputs @ weight.mT
    blocks = weight.view(-1, _BLOCK_OUTPUTS, weight.shape[1])
    return torch.bmm(inputs.expand(blocks.shape[0], -1, -1), blocks.mT).transpose(0, 1).flatten(1)

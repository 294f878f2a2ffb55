"""Runs the monokernel's tensor-parallel all-reduce and argmax without a model."""

import torch

from kogd_kernels.mono.decoder import LaunchRequest, MonoDecoder, Peers
from kogd_kernels.mono.module import KernelModule
from kogd_kernels.mono.sizes import SEGMENT_COLUMNS, Sizes


def self_test_sizes(ranks: int, values: int, sums: int) -> Sizes:
    """For a `Specialisation` with `is_self_test`. `sums`, the number of all-reduces, is a multiple of six."""
    return Sizes(sums // 2, values, SEGMENT_COLUMNS, 1, 1, SEGMENT_COLUMNS, ranks * values, values, 0.0, ranks=ranks)


class SelfTest:
    """One rank's side. Its result is its own numbers plus, for each sum, twice the total of all ranks' numbers."""

    def __init__(self, module: KernelModule, device: torch.device, stall_timeout_s: float, peers: Peers | None) -> None:
        self._sizes = sizes = module.specialisation.sizes
        self._numbers = torch.empty(sizes.hidden_size, dtype=torch.bfloat16, device=device)
        self._logits = torch.empty(sizes.ranks, sizes.hidden_size, device=device)
        tensors = {"embedding": self._numbers, "kv": torch.empty(1, 1, device=device)}
        self.decoder = MonoDecoder(module, tensors, stall_timeout_s, peers)

    def start(self, numbers: torch.Tensor) -> None:
        """Small whole numbers add up exactly."""
        self._numbers.copy_(numbers)
        self._logits.fill_(torch.nan)
        self.decoder.start([LaunchRequest(0, 0, [0], self._sizes.vocabulary_size, logits=self._logits)], 1)

    def finish(self) -> tuple[torch.Tensor, int]:
        """This rank's result, and the index of the largest value in all ranks' results, concatenated."""
        ((tokens, _),) = self.decoder.passes(lambda: False)
        return self._logits[self.decoder.arguments.rank], tokens[0][0]

"""Runs the ranks' in-kernel sums and token choice with no model round them."""

import torch

from kogd_kernels.mono.decoder import Decoder, Peers, Request
from kogd_kernels.mono.module import Module
from kogd_kernels.mono.sizes import SEGMENT_COLUMNS, Sizes


def self_test_sizes(ranks: int, values: int, sums: int) -> Sizes:
    """For a `Specialisation` with `is_self_test`. `sums` is a multiple of six."""
    unused = dict.fromkeys(("qkv_bias", "output_bias", "mlp_bias", "head_norm", "is_fp8"), False)
    return Sizes(
        *(sums // 2, values, SEGMENT_COLUMNS, 1, 1, SEGMENT_COLUMNS, ranks * values, values, 0.0),
        **unused,
        window_tokens=0,
        windowed_layers=0,
        ranks=ranks,
    )


class SelfTest:
    """One rank's side. Its result is its own numbers plus, for each sum, twice the total of all ranks' numbers."""

    def __init__(self, module: Module, device: torch.device, stall_timeout_s: float, peers: Peers | None) -> None:
        self._sizes = sizes = module.specialisation.sizes
        self._numbers = torch.empty(sizes.hidden_size, dtype=torch.bfloat16, device=device)
        self._logits = torch.empty(sizes.ranks, sizes.hidden_size, device=device)
        tensors = {"embedding": self._numbers, "kv": torch.empty(1, 1, device=device)}
        self.decoder = Decoder(module, tensors, stall_timeout_s, peers)

    def start(self, numbers: torch.Tensor) -> None:
        """Small whole numbers add up exactly."""
        self._numbers.copy_(numbers)
        self._logits.fill_(torch.nan)
        self.decoder.start([Request(0, 0, [0], self._sizes.vocabulary_size, logits=self._logits)], 1)

    def finish(self) -> tuple[torch.Tensor, int]:
        """This rank's result, and the place of the largest in all ranks' results, one after the other."""
        ((tokens, _),) = self.decoder.passes(lambda: False)
        return self._logits[self.decoder.arguments.rank], tokens[0][0]

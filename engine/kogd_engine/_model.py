"""What a loaded model keeps on its device, shared by all back ends."""

from dataclasses import dataclass

import torch

from kogd_engine._config import ModelConfig
from kogd_engine._weights import Weights, allocate_weights
from kogd_kernels.layout import KV_ROW_PADDING, PAGE_TOKENS, pages_for


@dataclass(frozen=True)
class Model:
    config: ModelConfig
    weights: Weights
    kv: torch.Tensor  # as `kogd_kernels.layout` describes
    rope_table: torch.Tensor
    # The experts that each cached token took, by page as in `kv`. Rounding flips near-ties between experts, so a
    # check of the logits has to follow the same ones.
    routes: torch.Tensor

    def copy_page(self, source: int, target: int) -> None:
        if source != target:
            for paged in (self.kv, self.routes):
                paged[:, target] = paged[:, source]

    @property
    def device(self) -> torch.device:
        return self.kv.device

    @property
    def dtype(self) -> torch.dtype:
        return self.kv.dtype

    @property
    def page_count(self) -> int:
        return self.kv.shape[1]

    @property
    def context_tokens(self) -> int:
        return len(self.rope_table)

    @property
    def context_pages(self) -> int:
        return pages_for(self.context_tokens)


def allocate_kv(config: ModelConfig, pages: int, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """Uninitialised: no back end lets an unwritten slot reach a result, and a CPU commits pages only on use."""
    shape = (config.layers, pages, config.kv_heads, 2, PAGE_TOKENS, config.head_size + KV_ROW_PADDING)
    return torch.empty(shape, device=device, dtype=dtype)


def allocate_routes(config: ModelConfig, pages: int, device: torch.device) -> torch.Tensor:
    shape = (config.layers, pages, PAGE_TOKENS, config.experts.chosen if config.experts else 0)
    return torch.zeros(shape, device=device, dtype=torch.int16)


def allocate_model(config: ModelConfig, pages: int, device: torch.device, dtype: torch.dtype) -> Model:
    context_tokens = min(config.context_tokens, pages * PAGE_TOKENS)
    return Model(
        config,
        allocate_weights(config, device, dtype),
        allocate_kv(config, pages, device, dtype),
        config.rope.table(context_tokens, config.head_size).to(device),
        allocate_routes(config, pages, device),
    )

"""The family's operations in plain PyTorch. They serve on CPUs and judge the kernels."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from kogd_engine._model import Model
from kogd_engine._weights import Layer, Linear
from kogd_kernels.layout import PAGE_TOKENS


class TorchOperations:
    """Follows one sequence through its pages.

    With a cache of a wider type than the model's, or with FP8, each weight is converted only while it is used.
    """

    def __init__(self, model: Model, pages: Sequence[int], *, keep_gathered: bool = False) -> None:
        self._model, self._config, self._dtype = model, model.config, model.dtype
        self._kv = model.kv[..., : model.config.head_size]
        self._pages = torch.tensor(pages, device=model.device)
        # On a CPU, gathering the pages again for every token would cost more than attending to them.
        self._gathered: dict[int, torch.Tensor] | None = {} if keep_gathered else None

    def feed(self, ids: torch.Tensor, position: int) -> None:
        """Names the tokens that the following operations work on."""
        device, self._end = self._model.device, position + len(ids)
        self._ids, self._start = ids.to(device), position
        positions = torch.arange(position, self._end, device=device)
        self._token_pages, self._token_slots = self._pages[positions // PAGE_TOKENS], positions % PAGE_TOKENS
        cosines, sines = self._model.rope_table[position : self._end, None].chunk(2, dim=-1)
        self._cosines, self._sines = torch.cat([cosines, cosines], dim=-1), torch.cat([-sines, sines], dim=-1)
        self._distances = positions[:, None] - torch.arange(self._end, device=device) if len(ids) > 1 else None

    def embed(self, embedding: torch.Tensor) -> torch.Tensor:
        return embedding[self._ids].float()

    def norm(self, stream: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        mean_square: torch.Tensor = torch.linalg.vecdot(stream, stream).div_(stream.shape[-1])
        return (stream * mean_square.add_(self._config.norm_epsilon).rsqrt_()[..., None]).mul_(gain).to(self._dtype)

    def multiply(self, inputs: torch.Tensor, linear: Linear) -> torch.Tensor:
        products = inputs @ linear.weight.to(self._dtype).mT
        return products if linear.bias is None else products.add_(linear.bias)

    def project(self, stream: torch.Tensor, gain: torch.Tensor, linear: Linear) -> torch.Tensor:
        return self.multiply(self.norm(stream, gain), linear)

    def project_gated(self, stream: torch.Tensor, gain: torch.Tensor, gate_up: Linear) -> torch.Tensor:
        return _gate(self.project(stream, gain, gate_up))

    def attend(self, qkv: torch.Tensor, head_norms: torch.Tensor | None, layer: int) -> torch.Tensor:
        query_heads, kv_heads, head_size = self._config.query_heads, self._config.kv_heads, self._config.head_size
        heads = qkv.view(len(qkv), -1, head_size)
        turned = heads[:, : query_heads + kv_heads]
        if head_norms is not None:
            gains = torch.cat([head_norms[0].expand(query_heads, -1), head_norms[1].expand(kv_heads, -1)])
            turned.copy_(self.norm(turned.float(), gains))
        turned.copy_(torch.addcmul(turned * self._cosines, turned.roll(head_size // 2, dims=-1), self._sines))
        keys, values = self._remember(heads[:, query_heads:].view(len(qkv), 2, kv_heads, head_size), layer)
        queries = heads[:, :query_heads]
        window = self._config.window(layer) or self._end
        if self._distances is None:
            # A lone token's query heads stand in as positions, so that each KV head is read once.
            grouped, keys, values = (
                queries.view(1, kv_heads, -1, head_size),
                keys[:, :, -window:],
                values[:, :, -window:],
            )
            return functional.scaled_dot_product_attention(grouped, keys, values).reshape(1, -1)
        visible = (self._distances >= 0) & (self._distances < window)
        attended = functional.scaled_dot_product_attention(
            queries.transpose(0, 1)[None], keys, values, attn_mask=visible, enable_gqa=True
        )
        return attended[0].transpose(0, 1).flatten(1)

    def reduce(self, stream: torch.Tensor, inputs: torch.Tensor, linear: Linear) -> torch.Tensor:
        return stream.add_(self.multiply(inputs, linear))

    def reduce_experts(self, stream: torch.Tensor, weights: Layer, layer: int) -> torch.Tensor:
        assert self._config.experts is not None and weights.router is not None
        normed = self.norm(stream, weights.mlp_norm)
        scores = self.multiply(normed, Linear(weights.router)).float()
        chosen = self._route(scores, layer)
        shares = scores.softmax(dim=1).gather(1, chosen)
        if self._config.experts.renormalise:
            shares /= shares.sum(dim=1, keepdim=True)
        for expert in set(chosen.flatten().tolist()):
            tokens, ranks = torch.where(chosen == expert)
            gated = _gate(self.multiply(normed[tokens], weights.gate_up[expert]))
            stream.index_add_(0, tokens, self.multiply(gated, weights.down[expert]) * shares[tokens, ranks, None])
        return stream

    def _route(self, scores: torch.Tensor, layer: int) -> torch.Tensor:
        """Each token's experts, as `[tokens, chosen]`."""
        chosen = scores.topk(self._model.routes.shape[-1]).indices
        self._model.routes[layer, self._token_pages, self._token_slots] = chosen.short()
        return chosen

    def _remember(self, new: torch.Tensor, layer: int) -> tuple[torch.Tensor, ...]:
        """Stores `[tokens, 2, kv heads, head size]`; gives all keys and all values as `[1, kv heads, tokens, size]`."""
        cache = self._kv[layer]
        cache[self._token_pages, :, :, self._token_slots] = new.transpose(1, 2)
        if self._gathered is not None and layer in self._gathered:
            gathered = self._gathered[layer]
            gathered[:, :, self._start : self._end] = new.permute(1, 2, 0, 3)
        else:
            gathered = cache.permute(2, 1, 0, 3, 4).index_select(2, self._pages).flatten(2, 3)
            if self._gathered is not None:
                self._gathered[layer] = gathered
        return gathered[:, None, :, : self._end].unbind()


def _gate(pairs: torch.Tensor) -> torch.Tensor:
    return functional.silu(pairs[..., 0::2].contiguous()) * pairs[..., 1::2]

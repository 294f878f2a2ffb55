"""The one weight layout that every back end reads.

Matrices are row-major `[outputs, inputs]`, as cuBLAS takes them, and stacked over the layers, so that the monokernel
finds a layer by arithmetic. Queries, keys and values are one matrix. Gate and up rows alternate in another, so that
whoever computes a run of rows holds both halves of each pair. Lanes, or experts, are one more stacked dimension.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from kogd_engine._config import ModelConfig
from kogd_kernels.fp8 import Fp8Matrix, Matrix, storage


@dataclass(frozen=True)
class Linear:
    weight: Matrix
    bias: torch.Tensor | None = None

    def __getitem__(self, index: int) -> "Linear":
        return Linear(self.weight[index], None if self.bias is None else self.bias[index])


@dataclass(frozen=True)
class Layer:
    attention_norm: torch.Tensor
    qkv: Linear
    head_norms: torch.Tensor | None  # [2, head size]: the queries' gain, then the keys'
    output: Linear
    mlp_norm: torch.Tensor
    router: torch.Tensor | None
    gate_up: Linear
    down: Linear

    def __getitem__(self, layer: int) -> "Layer":
        return Layer(**{name: None if part is None else part[layer] for name, part in vars(self).items()})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Weights:
    embedding: torch.Tensor
    stacked: Layer  # each tensor has a leading dimension for the layers
    layers: list[Layer]  # views of `stacked`
    final_norm: torch.Tensor
    head: torch.Tensor  # `embedding` itself when tied

    def named(self) -> Iterator[tuple[str, torch.Tensor | None]]:
        """Every stacked tensor, with None for those that this model lacks."""
        yield from (("embedding", self.embedding), ("final_norm", self.final_norm), ("head", self.head))
        for name, part in vars(self.stacked).items():
            if isinstance(part, Linear):
                yield from ((name, storage(part.weight)), (f"{name}_bias", part.bias))
            else:
                yield name, part

    @property
    def size_bytes(self) -> int:
        return sum({id(tensor): tensor.nbytes for _, tensor in self.named() if tensor is not None}.values())


def allocate_weights(config: ModelConfig, device: torch.device, dtype: torch.dtype) -> Weights:
    """Uninitialised weights. On the `meta` device they cost nothing and give the shapes."""

    def empty(*shape: int) -> torch.Tensor:
        return torch.empty(shape, device=device, dtype=dtype)

    def linear(outputs: int, inputs: int, has_bias: bool, *stack: int) -> Linear:
        shape = (layers, *stack, outputs, inputs)
        weight = Fp8Matrix.empty(*shape, device=device) if config.is_fp8 else empty(*shape)
        return Linear(weight, empty(layers, outputs) if has_bias else None)

    layers, hidden_size = config.layers, config.hidden_size
    lanes = [config.lanes.count] if config.lanes else []
    mlps = [config.experts.count] if config.experts else lanes
    stacked = Layer(
        attention_norm=empty(layers, hidden_size),
        qkv=linear(config.lane_query_size + 2 * config.lane_kv_size, hidden_size, config.qkv_bias, *lanes),
        head_norms=empty(layers, 2, config.head_size) if config.head_norm else None,
        output=linear(hidden_size, config.lane_query_size, config.output_bias, *lanes),
        mlp_norm=empty(layers, hidden_size),
        router=empty(layers, config.experts.count, hidden_size) if config.experts else None,
        gate_up=linear(2 * config.lane_mlp_size, hidden_size, config.mlp_bias, *mlps),
        down=linear(hidden_size, config.lane_mlp_size, config.mlp_bias, *mlps),
    )
    embedding = empty(config.vocabulary_size, hidden_size)
    head = embedding if config.tied_head else torch.empty_like(embedding)
    return Weights(embedding, stacked, [stacked[index] for index in range(layers)], empty(hidden_size), head)

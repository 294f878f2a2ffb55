"""The one weight layout that every back end reads.

Matrices are row-major `[outputs, inputs]`, as cuBLAS takes them, and stacked over the layers, so that the monokernel
finds a layer by arithmetic. Queries, keys and values are fused into one matrix. Gate and up rows alternate in another,
so that any tile of rows holds both halves of each pair. Laneformer's lanes, or an MoE's experts, add a dimension.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch

from kogd_engine.models.config import ModelConfig
from kogd_kernels.formats.contract import Matrix, QuantisedMatrix, WeightFormat, rows_of, storage
from kogd_kernels.mono.sizes import MatrixFormats

_MAX_COPIED_WEIGHTS = 150 * 10**6  # in one matrix, which bounds the working memory


class _Stackable:
    def __getitem__(self, index: int) -> Self:
        return type(self)(**{name: None if part is None else part[index] for name, part in vars(self).items()})


@dataclass(frozen=True)
class Linear(_Stackable):
    weight: Matrix
    bias: torch.Tensor | None = None


@dataclass(frozen=True)
class AttentionWeights(_Stackable):
    qkv: Linear  # rows: all queries, all keys, all values, then all gates if the output is gated
    head_norms: torch.Tensor | None  # [2, head size]: the queries' gain, then the keys'
    output: Linear


@dataclass(frozen=True)
class DeltaNetWeights(_Stackable):
    """Gated DeltaNet, which replaces attention in most of Qwen3-Next's layers."""

    projection: Linear  # rows: all queries, all keys, all values, then all of the output's gates (z)
    rates: torch.Tensor  # [2 * value heads, hidden]: each head's b, for the write's strength, then each head's a
    decay: torch.Tensor  # float32 [2, value heads]: A_log, then dt_bias
    convolution: torch.Tensor  # [width, channels], the oldest token's tap first
    norm: torch.Tensor  # [value size]
    output: Linear


@dataclass(frozen=True)
class LayerWeights(_Stackable):
    """What every layer has. A shared expert is the last of the experts, and its gate is the router's last row."""

    attention_norm: torch.Tensor
    mlp_norm: torch.Tensor
    router: torch.Tensor | None
    gate_up: Linear
    down: Linear


@dataclass(frozen=True)
class Weights:
    embedding: Matrix
    stacked: LayerWeights  # each tensor has a leading dimension for the layers
    attention: AttentionWeights  # stacked over the layers that attend
    delta: DeltaNetWeights | None  # stacked over the other layers
    layers: list[LayerWeights]  # views of `stacked`
    mixers: list[AttentionWeights | DeltaNetWeights]  # for each layer, its view of `attention` or `delta`
    final_norm: torch.Tensor
    head: Matrix  # this rank's rows; a view of the embedding if `config.head_is_embedding`

    def named(self) -> Iterator[tuple[str, torch.Tensor | None]]:
        """Every stacked tensor, with None for those that this model lacks. DeltaNet's appear only if it has any."""
        yield from (("embedding", storage(self.embedding)), ("head", storage(self.head)))
        yield "final_norm", self.final_norm
        delta = {f"delta_{name}": part for name, part in vars(self.delta).items()} if self.delta else {}
        for name, part in (vars(self.stacked) | vars(self.attention) | delta).items():
            if isinstance(part, Linear):
                yield from ((name, storage(part.weight)), (f"{name}_bias", part.bias))
            else:
                yield name, part

    @property
    def size_bytes(self) -> int:
        storages = {tensor.untyped_storage() for _, tensor in self.named() if tensor is not None}
        return sum(part.nbytes() for part in storages)


def allocate_weights(config: ModelConfig, device: torch.device, dtype: torch.dtype) -> Weights:
    """Uninitialised, except that padded weights are zeroed. On the `meta` device this only gives their shapes."""

    def empty(*shape: int, dtype: torch.dtype = dtype) -> torch.Tensor:
        return torch.empty(shape, device=device, dtype=dtype)

    def linear(held: WeightFormat, stack: tuple[int, ...], outputs: int, inputs: int, has_bias: bool = False) -> Linear:
        weight = held.empty(*stack, outputs, inputs, dtype=dtype, device=device)
        return Linear(weight, empty(stack[0], outputs) if has_bias else None)

    layers, hidden_size, formats = config.layers, config.hidden_size, config.formats
    lanes = [config.lanes.count] if config.lanes else []
    mlps = (layers, config.experts.stored) if config.experts else (layers, *lanes)
    stacked = LayerWeights(
        attention_norm=empty(layers, hidden_size),
        mlp_norm=empty(layers, hidden_size),
        router=empty(*mlps, hidden_size) if config.experts else None,
        gate_up=linear(formats.gate_up, mlps, 2 * config.lane_mlp_size, hidden_size, config.mlp_bias),
        down=linear(formats.down, mlps, hidden_size, config.lane_mlp_size, config.mlp_bias),
    )
    attentions = (config.attention_layers, *lanes)
    attention = AttentionWeights(
        qkv=linear(formats.qkv, attentions, config.lane_qkv_size, hidden_size, config.qkv_bias),
        head_norms=empty(config.attention_layers, 2, config.head_size) if config.head_norm else None,
        output=linear(formats.output, attentions, hidden_size, config.lane_query_size, config.output_bias),
    )
    delta, count = None, config.delta_layers
    if sizes := config.delta:
        delta = DeltaNetWeights(
            projection=linear(formats.delta_projection, (count,), sizes.channels + sizes.all_values_size, hidden_size),
            rates=empty(count, 2 * sizes.value_heads, hidden_size),
            decay=empty(count, 2, sizes.value_heads, dtype=torch.float32),
            convolution=empty(count, sizes.convolution_width, sizes.channels),
            norm=empty(count, sizes.value_size),
            output=linear(formats.delta_output, (count,), hidden_size, sizes.all_values_size),
        )
    mixers: list[AttentionWeights | DeltaNetWeights] = [
        (delta if delta and not config.attends(layer) else attention)[config.mixer_index(layer)]
        for layer in range(layers)
    ]
    if config.head_is_embedding:
        padded = linear(formats.head, (), config.ranks * config.head_rows, hidden_size).weight
        embedding = rows_of(padded, slice(config.vocabulary_size))
        head = rows_of(padded, slice(config.rank * config.head_rows, (config.rank + 1) * config.head_rows))
    else:
        embedding = linear(formats.embedding, (), config.vocabulary_size, hidden_size).weight
        head = linear(formats.head, (), config.head_rows, hidden_size).weight
    views = [stacked[layer] for layer in range(layers)]
    weights = Weights(embedding, stacked, attention, delta, views, mixers, empty(hidden_size), head)
    is_padded = config.ranks > 1 or bool(config.experts and config.experts.uneven_widths)
    for _, tensor in weights.named():
        if is_padded and tensor is not None:
            tensor.zero_()
    return weights


def is_copied_to_prefill(projection: Matrix) -> bool:
    """Whether a GPU dequantises this matrix into working memory for a long prefill. Experts never are."""
    return isinstance(projection, QuantisedMatrix) and projection.shape.numel() <= _MAX_COPIED_WEIGHTS


def prefill_copies_bytes(config: ModelConfig) -> int:
    """The working memory for those copies. A CUDA graph's pool keeps a block for each kind of matrix."""
    weights = allocate_weights(config, torch.device("meta"), torch.bfloat16)
    linears = [weights.attention.qkv, weights.attention.output]
    linears += [weights.delta.projection, weights.delta.output] if weights.delta else []
    linears += [] if config.experts else [weights.stacked.gate_up, weights.stacked.down]
    matrices = filter(is_copied_to_prefill, (linear.weight[0] for linear in linears))
    return sum(matrix.shape.numel() for matrix in matrices) * torch.bfloat16.itemsize


def parameter_count(config: ModelConfig) -> int:
    unquantised = replace(config.whole, formats=MatrixFormats())
    return allocate_weights(unquantised, torch.device("meta"), torch.float32).size_bytes // torch.float32.itemsize


def split_by_lane(head: Matrix, config: ModelConfig) -> Matrix:
    """Laneformer's vocabulary-parallel head as `[lanes, rows, hidden]`."""
    stack = storage(head).view(config.lane_count, -1, *storage(head).shape[1:])
    return stack if isinstance(head, torch.Tensor) else replace(head, cells=stack)

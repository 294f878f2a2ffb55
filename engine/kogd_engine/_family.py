"""The model families, each written once against a few operations."""

import math
from collections import deque
from typing import Protocol

import torch

from kogd_engine._config.model import Lanes, ModelConfig
from kogd_engine._weights import Layer, Linear, Weights


class Operations(Protocol):
    """Bound to one run of tokens of one sequence, whose positions and pages they know.

    The residual stream is float32 `[tokens, hidden]`. It and the matrices may have a leading dimension of lanes.
    """

    def embed(self, embedding: torch.Tensor) -> torch.Tensor: ...

    def norm(self, stream: torch.Tensor, gain: torch.Tensor) -> torch.Tensor: ...

    def multiply(self, inputs: torch.Tensor, linear: Linear) -> torch.Tensor: ...

    def project(self, stream: torch.Tensor, gain: torch.Tensor, linear: Linear) -> torch.Tensor:
        """`norm`, then `multiply`."""

    def project_gated(self, stream: torch.Tensor, gain: torch.Tensor, gate_up: Linear) -> torch.Tensor:
        """`project`, then silu(gate) * up."""

    def attend(self, qkv: torch.Tensor, head_norms: torch.Tensor | None, layer: int) -> torch.Tensor:
        """Rotates queries and keys, writes keys and values to the cache, and attends causally."""

    def reduce(self, stream: torch.Tensor, inputs: torch.Tensor, linear: Linear) -> torch.Tensor:
        """Ends a sub-block: adds its product to the stream. The addition may be left to the next norm."""

    def reduce_experts(self, stream: torch.Tensor, weights: Layer, layer: int) -> torch.Tensor:
        """A whole sub-block: norms, routes, and adds the chosen experts' outputs as `reduce` does."""


def run_layers(operations: Operations, config: ModelConfig, weights: Weights) -> torch.Tensor:
    stream = operations.embed(weights.embedding)
    if config.lanes:
        return _laneformer(operations, config, config.lanes, weights, stream)
    for index, layer in enumerate(weights.layers):
        qkv = operations.project(stream, layer.attention_norm, layer.qkv)
        stream = operations.reduce(stream, operations.attend(qkv, layer.head_norms, index), layer.output)
        if config.experts:
            stream = operations.reduce_experts(stream, layer, index)
        else:
            gated = operations.project_gated(stream, layer.mlp_norm, layer.gate_up)
            stream = operations.reduce(stream, gated, layer.down)
    return stream


def run_head(operations: Operations, config: ModelConfig, weights: Weights, stream: torch.Tensor) -> torch.Tensor:
    """float32 logits `[tokens, vocabulary]`."""
    match config.lanes.head if config.lanes else None:
        case "mean":
            logits = operations.multiply(operations.norm(stream, weights.final_norm).mean(0), Linear(weights.head))
        case "parallel":
            parts = Linear(weights.head.view(config.lane_count, -1, config.hidden_size))
            logits = _side_by_side(operations.project(stream, weights.final_norm, parts))
        case head:
            logits = operations.project(stream.sum(0) if head else stream, weights.final_norm, Linear(weights.head))
    return logits.float()


def _laneformer(
    operations: Operations, config: ModelConfig, lanes: Lanes, weights: Weights, embedded: torch.Tensor
) -> torch.Tensor:
    stream = embedded.repeat(lanes.count, 1, 1)
    attention_mixer, mlp_mixer = _Mixer(lanes, lanes.attention_mixes), _Mixer(lanes, lanes.mlp_mixes)
    sizes = [config.lane_query_size, config.lane_kv_size, config.lane_kv_size]
    for index, layer in enumerate(weights.layers):
        # With the heads listed lane after lane, one ordinary attention serves all lanes.
        parts = torch.split(operations.project(stream, layer.attention_norm, layer.qkv), sizes, dim=-1)
        attended = operations.attend(torch.cat([_side_by_side(part) for part in parts], dim=1), None, index)
        attended = attended.view(len(attended), lanes.count, -1).transpose(0, 1).contiguous()
        attention_mixer.add(stream, operations.multiply(attended, layer.output), index)
        gated = operations.project_gated(stream, layer.mlp_norm, layer.gate_up)
        mlp_mixer.add(stream, operations.multiply(gated, layer.down), index)
    return stream


class _Mixer:
    """Ends one kind of sub-block. A lane adds its own output now, and the other lanes' from `delay` layers before."""

    def __init__(self, lanes: Lanes, mixes: bool) -> None:
        self._lanes, self._mixes = lanes, mixes
        self._delayed: deque[torch.Tensor] = deque()

    def add(self, stream: torch.Tensor, outputs: torch.Tensor, layer: int) -> None:
        is_early = layer < self._lanes.delay
        if is_early and self._lanes.early_layers_sum:
            stream += outputs.sum(0, dtype=torch.float32)
        elif is_early or not self._mixes:
            stream.add_(outputs, alpha=math.sqrt(self._lanes.count))
        else:
            earlier = self._delayed.popleft()
            stream.add_(outputs).sub_(earlier).add_(earlier.sum(0, dtype=torch.float32))
        if self._mixes:
            self._delayed.append(outputs)


def _side_by_side(by_lane: torch.Tensor) -> torch.Tensor:
    return by_lane.transpose(0, 1).flatten(1)

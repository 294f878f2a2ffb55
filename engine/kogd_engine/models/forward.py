"""The one forward pass of all families and back ends, written against `Operations`. It also does the all-reduces."""

import math
from collections import deque
from typing import Protocol

import torch

from kogd_comm.collectives import PendingSum
from kogd_engine.models.config import LaneConfig
from kogd_engine.models.model import LoadedModel
from kogd_engine.models.weights import AttentionWeights, DeltaNetWeights, LayerWeights, Linear, split_by_lane
from kogd_kernels.formats.contract import Matrix


class Operations(Protocol):
    """What a back end implements. An instance is bound to one pass, and knows its tokens' positions, pages and states.

    The residual stream is float32 `[tokens, hidden]`. In Laneformer it and the matrices have a leading lane dimension.
    """

    def embed(self, embedding: Matrix) -> torch.Tensor: ...

    def norm(self, stream: torch.Tensor, gain: torch.Tensor) -> torch.Tensor: ...

    def multiply(self, inputs: torch.Tensor, linear: Linear) -> torch.Tensor: ...

    def project(self, stream: torch.Tensor, gain: torch.Tensor, linear: Linear) -> torch.Tensor:
        return self.multiply(self.norm(stream, gain), linear)

    def project_gated(self, stream: torch.Tensor, gain: torch.Tensor, gate_up: Linear) -> torch.Tensor:
        """`project`, then silu(gate) * up."""

    def attend(self, qkv: torch.Tensor, head_norms: torch.Tensor | None, layer: int) -> torch.Tensor:
        """Applies RoPE, writes keys and values to the KV cache, attends causally, and applies any output gates.

        `layer` is an index among the attention layers only.
        """

    def recur(self, stream: torch.Tensor, gain: torch.Tensor, weights: DeltaNetWeights, layer: int) -> torch.Tensor:
        """Gated DeltaNet, from the norm up to the input of `weights.output`. `layer` counts only DeltaNet layers."""

    def run_moe(self, stream: torch.Tensor, weights: LayerWeights, layer: int) -> torch.Tensor:
        """Normalises, routes, and returns the float32 weighted sum of the chosen experts and the shared one."""

    def add(self, stream: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        """The residual addition. A back end may defer it to the next norm."""
        return stream.add_(outputs)

    def reduce(self, stream: torch.Tensor, inputs: torch.Tensor, linear: Linear) -> torch.Tensor:
        """`multiply`, then `add`."""


def run_layers(operations: Operations, model: LoadedModel) -> torch.Tensor:
    config, weights, group = model.config, model.weights, model.group

    def reduce(stream: torch.Tensor, inputs: torch.Tensor, linear: Linear) -> torch.Tensor:
        if group.size == 1:
            return operations.reduce(stream, inputs, linear)
        return operations.add(stream, group.sum(operations.multiply(inputs, linear).float()))

    stream = operations.embed(weights.embedding)
    if config.lanes:
        return _laneformer(operations, model, config.lanes, stream)
    for index, (layer, mixer) in enumerate(zip(weights.layers, weights.mixers, strict=True)):
        if isinstance(mixer, DeltaNetWeights):
            mixed = operations.recur(stream, layer.attention_norm, mixer, config.mixer_index(index))
        else:
            qkv = operations.project(stream, layer.attention_norm, mixer.qkv)
            mixed = operations.attend(qkv, mixer.head_norms, config.mixer_index(index))
        stream = reduce(stream, mixed, mixer.output)
        if config.experts:
            stream = operations.add(stream, group.sum(operations.run_moe(stream, layer, index)))
        else:
            stream = reduce(stream, operations.project_gated(stream, layer.mlp_norm, layer.gate_up), layer.down)
    return stream


def run_head(operations: Operations, model: LoadedModel, stream: torch.Tensor) -> torch.Tensor:
    """The LM head. Returns float32 logits `[tokens, vocabulary]`, gathered on every rank."""
    config, gain, head = model.config, model.weights.final_norm, Linear(model.weights.head)
    match config.lanes.head if config.lanes else None:
        case "mean":
            normed = operations.norm(stream, gain)
            mean = model.group.sum(normed.sum(0, dtype=torch.float32)) / config.whole.lane_count
            logits = operations.multiply(mean.to(normed.dtype), head)
        case "sum":
            logits = operations.project(model.group.sum(stream.sum(0)), gain, head)
        case "parallel":
            logits = _side_by_side(operations.project(stream, gain, Linear(split_by_lane(head.weight, config))))
        case None:
            logits = operations.project(stream, gain, head)
    return model.group.gather(logits.float())[:, : config.vocabulary_size].contiguous()


def _laneformer(operations: Operations, model: LoadedModel, lanes: LaneConfig, embedded: torch.Tensor) -> torch.Tensor:
    config, stream = model.config, embedded.repeat(lanes.count, 1, 1)
    after_attention = _DelayedAllReduce(model, lanes, lanes.attention_mixes)
    after_mlp = _DelayedAllReduce(model, lanes, lanes.mlp_mixes)
    sizes = [config.lane_query_size, config.lane_kv_size, config.lane_kv_size]
    for index, (layer, attention) in enumerate(zip(model.weights.layers, model.weights.mixers, strict=True)):
        assert isinstance(attention, AttentionWeights)
        # With the heads listed lane after lane, one ordinary attention serves all lanes.
        parts = torch.split(operations.project(stream, layer.attention_norm, attention.qkv), sizes, dim=-1)
        attended = operations.attend(torch.cat([_side_by_side(part) for part in parts], dim=1), None, index)
        attended = attended.view(len(attended), lanes.count, -1).transpose(0, 1).contiguous()
        after_attention.add(stream, operations.multiply(attended, attention.output), index)
        gated = operations.project_gated(stream, layer.mlp_norm, layer.gate_up)
        after_mlp.add(stream, operations.multiply(gated, layer.down), index)
    return stream


class _DelayedAllReduce:
    """Laneformer's residual addition: a lane adds its own output now, and the other lanes' from `delay` layers before.

    The all-reduce over ranks starts at once, and is awaited only when its result is needed.
    """

    def __init__(self, model: LoadedModel, lanes: LaneConfig, mixes: bool) -> None:
        self._model, self._lanes, self._mixes = model, lanes, mixes
        self._delayed: deque[tuple[torch.Tensor, PendingSum]] = deque()

    def add(self, stream: torch.Tensor, outputs: torch.Tensor, layer: int) -> None:
        config, group, delay = self._model.config, self._model.group, self._lanes.delay
        is_read_later = self._mixes and layer + delay < config.layers
        if layer < delay and self._lanes.early_layers_sum:
            total = group.sum(outputs.sum(0, dtype=torch.float32))
            stream += total
            if is_read_later:
                self._delayed.append((outputs, PendingSum(total)))
            return
        if is_read_later:
            self._delayed.append((outputs, group.sum_later(outputs.sum(0, dtype=torch.float32))))
        if layer < delay or not self._mixes:
            stream.add_(outputs, alpha=math.sqrt(config.whole.lane_count))
        else:
            earlier, earlier_total = self._delayed.popleft()
            stream.add_(outputs).sub_(earlier).add_(earlier_total.wait())


def _side_by_side(by_lane: torch.Tensor) -> torch.Tensor:
    return by_lane.transpose(0, 1).flatten(1)

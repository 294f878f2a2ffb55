"""The families' operations as Triton kernels and cuBLAS, in a form that a CUDA graph can capture."""

import functools

import torch
from torch.nn import functional

from kogd_engine._model import Model
from kogd_engine._weights import Layer, Linear
from kogd_kernels.fp8 import Fp8Matrix
from kogd_kernels.triton_kernels import attention, elementwise, routing
from kogd_kernels.triton_kernels.matrix_product import matrix_product
from kogd_kernels.triton_kernels.matrix_vector import matrix_vector
from kogd_kernels.triton_kernels.weights import Card


class GraphOperations:
    """What does not depend on the number of tokens."""

    def __init__(self, model: Model, ids: torch.Tensor, run: attention.Run) -> None:
        self._model, self._ids, self._run = model, ids, run
        self._card, self._epsilon = Card.of(model.device), model.config.norm_epsilon
        self._addend: torch.Tensor | None = None  # the next norm adds this to the stream, which saves a kernel

    def embed(self, embedding: torch.Tensor) -> torch.Tensor:
        return embedding.index_select(0, self._ids).float()

    def norm(self, stream: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        addend, self._addend = self._addend, None
        return elementwise.add_and_norm(stream, addend, gain, self._epsilon)

    def attend(self, qkv: torch.Tensor, head_norms: torch.Tensor | None, layer: int) -> torch.Tensor:
        model = self._model
        window = model.config.window(layer) or model.context_tokens
        return attention.attend(qkv, head_norms, self._epsilon, model.rope_table, model.kv[layer], self._run, window)

    def _route(self, scores: torch.Tensor, layer: int) -> routing.Routing:
        assert self._model.config.experts is not None
        return routing.route(scores, self._model.config.experts.renormalise, self._model.routes[layer], self._run)


class PrefillOperations(GraphOperations):
    def multiply(self, inputs: torch.Tensor, linear: Linear) -> torch.Tensor:
        if isinstance(linear.weight, Fp8Matrix):
            return matrix_product(self._card, inputs, linear.weight, linear.bias)
        if linear.bias is None:
            return inputs @ linear.weight.mT
        return functional.linear(inputs, linear.weight, linear.bias)

    def project(self, stream: torch.Tensor, gain: torch.Tensor, linear: Linear) -> torch.Tensor:
        return self.multiply(self.norm(stream, gain), linear)

    def project_gated(self, stream: torch.Tensor, gain: torch.Tensor, gate_up: Linear) -> torch.Tensor:
        if isinstance(gate_up.weight, Fp8Matrix):
            return matrix_product(self._card, self.norm(stream, gain), gate_up.weight, gate_up.bias, gated=True)
        return elementwise.gate(self.project(stream, gain, gate_up))

    def reduce(self, stream: torch.Tensor, inputs: torch.Tensor, linear: Linear) -> torch.Tensor:
        self._addend = self.multiply(inputs, linear)
        return stream

    def reduce_experts(self, stream: torch.Tensor, weights: Layer, layer: int) -> torch.Tensor:
        assert weights.router is not None
        normed = self.norm(stream, weights.mlp_norm)
        # In float32: rounded to 16 bits, near-ties between experts would fall either way.
        routed = self._route(matrix_product(self._card, normed, weights.router, dtype=torch.float32), layer)
        groups = routing.group_by_expert(routed, len(stream), len(weights.router))
        gated = matrix_product(self._card, normed, weights.gate_up.weight, gated=True, groups=groups)
        outputs = matrix_product(self._card, gated, weights.down.weight, groups=groups, shares=routed.shares)
        self._addend = outputs.view(len(stream), groups.per_token, -1).sum(dim=1, dtype=torch.float32)
        return stream


class StepOperations(GraphOperations):
    """For one token, whose norms, gates and additions are done inside the products."""

    def __init__(self, model: Model, ids: torch.Tensor, run: attention.Run) -> None:
        super().__init__(model, ids, run)
        self._product = functools.partial(matrix_vector, self._card, epsilon=self._epsilon)

    def multiply(self, inputs: torch.Tensor, linear: Linear) -> torch.Tensor:
        return self._product(inputs, linear.weight, linear.bias, torch.float32)

    def project(self, stream: torch.Tensor, gain: torch.Tensor, linear: Linear) -> torch.Tensor:
        return self._product(stream, linear.weight, linear.bias, torch.float32, gain=gain)

    def project_gated(self, stream: torch.Tensor, gain: torch.Tensor, gate_up: Linear) -> torch.Tensor:
        return self._product(stream, gate_up.weight, gate_up.bias, gain.dtype, gain=gain, gated=True)

    def reduce(self, stream: torch.Tensor, inputs: torch.Tensor, linear: Linear) -> torch.Tensor:
        return self._product(inputs, linear.weight, linear.bias, stream.dtype, add_to=stream)

    def reduce_experts(self, stream: torch.Tensor, weights: Layer, layer: int) -> torch.Tensor:
        assert weights.router is not None
        gain = weights.mlp_norm
        routed = self._route(self.project(stream, gain, Linear(weights.router)), layer)
        gated = self._product(
            stream, weights.gate_up.weight, None, gain.dtype, gain=gain, gated=True, chosen=routed.chosen
        )
        outputs = self._product(
            gated, weights.down.weight, None, stream.dtype, chosen=routed.chosen, shares=routed.shares
        )
        return stream.add_(outputs.sum(dim=0))

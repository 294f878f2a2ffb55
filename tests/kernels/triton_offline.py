"""Runs the `graph` back end with no GPU, in a process of its own, since Triton's mode is fixed at import.

python triton_offline.py interpret | compile TARGET
"""

import json
import os
import sys
from types import SimpleNamespace

if sys.argv[1] == "interpret":
    os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
from triton.backends.compiler import GPUTarget

from kogd_engine._backends import graphs
from kogd_engine._backends.graph_backend import GraphBackend
from kogd_engine._config.model import Experts
from kogd_engine._kernel_check import check_random
from kogd_engine._model import allocate_model
from kogd_engine._progress import no_progress
from kogd_kernels.triton_kernels import attention, routing
from kogd_kernels.triton_kernels.weights import Card
from random_model import random_model
from tests.kernels.machines import named_config, small_config, small_experts, small_lanes


class Uncaptured(graphs.Graphs):
    def _capture(self, count):
        return lambda: self._compute(count)


def interpret():
    """The logit error of a few awkward models."""
    # The interpreter holds scalars as arrays of one element, which NumPy 2.4 no longer takes as a loop's bounds.
    attention.range = routing.range = lambda *bounds: range(
        *(bound.handle.data.item() if hasattr(bound, "handle") else bound for bound in bounds)
    )
    graphs.PREFILL_TOKEN_COUNTS = (16, 80)
    sizes = {"hidden_size": 24, "head_size": 16, "mlp_size": 20, "vocabulary_size": 14, "query_heads": 2, "kv_heads": 1}
    cases = [
        (small_config(**sizes | {"hidden_size": 72, "head_size": 24, "query_heads": 3, "output_bias": True}), 70),
        (small_config(**sizes, layers=1, head_norm=True, is_fp8=True, mlp_bias=True), 6),
        (small_experts(Experts(3, 2, False), **sizes, is_fp8=True), 19),
        (small_lanes(**sizes | {"kv_heads": 2, "mlp_size": 8}, layers=2, delay=1, window_tokens=3, is_fp8=True), 70),
    ]
    errors = []
    for config, prompt_tokens in cases:
        model = random_model(config, torch.device("cpu"), torch.float16, 4)
        backend = GraphBackend(Uncaptured(model, no_progress, decodes=True))
        verdict = check_random(model, backend, [prompt_tokens], passes=1)
        errors.append(verdict.logit_error + verdict.routing_error)
    return errors


def compile_for(name):
    """The shared memory of each kernel that the back end would launch, specialised just as it would be."""
    target = GPUTarget("hip", name, 64) if name.startswith("gfx") else GPUTarget("cuda", int(name[3:]), 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=int)
    )
    shared_bytes = {}

    def compile_only(kernel, grid):
        def launch(*arguments, **options):
            binary = kernel.warmup(*arguments, grid=grid, **options)
            shared_bytes[binary.name] = max(shared_bytes.get(binary.name, 0), binary.metadata.shared)

        return launch

    triton.JITFunction.__getitem__ = compile_only
    Card.of = lambda _: Card.with_capability(divmod(target.arch, 10) if target.backend == "cuda" else None)
    # The largest head size, with Qwen3's norms, has the largest tiles.
    sizes = {"layers": 1, "vocabulary_size": 64, "head_norm": True, "hidden_size": 512, "mlp_size": 512}
    for config, counts in [
        (named_config("Qwen2.5-Coder-1.5B", **sizes), (1, 16, 1024)),
        (named_config("Qwen3-Coder-30B-A3B-Instruct", **sizes), (2048,)),
        (named_config("Qwen3-Coder-30B-A3B-Instruct-FP8", **sizes), (1, 16, 2048)),
    ]:
        runner = Uncaptured(allocate_model(config, 1, torch.device("meta"), torch.bfloat16), no_progress, decodes=True)
        for count in counts:
            runner._compute(count)
    return shared_bytes


print(json.dumps(interpret() if sys.argv[1] == "interpret" else compile_for(sys.argv[2])))

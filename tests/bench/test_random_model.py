"""The benchmarks' random weights must let the kernel check tell right from wrong."""

import dataclasses
from pathlib import Path

import pytest
import torch

from bench.harness.random_checks import decoded_logits, random_texts
from bench.harness.random_model import random_model
from kogd_engine.backends.torch.backend import TorchBackend
from kogd_engine.diagnostics import kernel_check
from kogd_engine.loading.checkpoint import read_config
from kogd_engine.models.config import formats_for

NEXT = read_config(Path(__file__).parents[2] / "bench" / "configs" / "Qwen3-Coder-Next")
SMALL = dataclasses.replace(
    NEXT,
    layers=4,
    hidden_size=128,
    mlp_size=64,
    vocabulary_size=1000,
    query_heads=4,
    experts=dataclasses.replace(NEXT.experts, count=32, chosen=4),
    delta=dataclasses.replace(NEXT.delta, key_heads=1, value_heads=2),
)
CPU = torch.device("cpu")


@pytest.mark.parametrize("fault", [None, "page", "state", "convolution"])
def test_only_a_fault_fails_the_check_of_qwen3_next(fault):
    model = random_model(SMALL, CPU, torch.bfloat16, pages=4)
    backend, (text,) = TorchBackend(model), random_texts(model, [200], passes=4)
    kernel_check.prefill(model, backend, text)
    if fault == "page":
        model.kv[:, text.pages[0]] = model.kv[:, text.pages[1]]
    elif fault:
        (model.states if fault == "state" else model.convolution_states)[-1, text.state] = 0
    verdict = kernel_check.judge(model, text, decoded_logits(model, backend, [text])[0])
    assert verdict.logit_error > kernel_check.TOLERANCE if fault else verdict.passed
    for routes in model.routes[:, text.pages[:3]]:
        loads = routes.flatten().long().bincount(minlength=32)
        assert loads.min() > 0 and loads.max() < 2 * loads.float().mean()


def test_large_fp8_stacks_keep_the_variance_and_hold_no_two_matrices_alike():
    config = dataclasses.replace(SMALL, mlp_size=256, formats=formats_for("fp8"))
    values = random_model(config, CPU, torch.bfloat16, pages=1).weights.stacked.gate_up.weight.to(torch.float32)
    assert values.std() == pytest.approx(config.hidden_size**-0.5, rel=0.02)
    assert (values.flatten(2).flatten(0, 1).corrcoef() - torch.eye(4 * 33)).abs().max() < 0.1

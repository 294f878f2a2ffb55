"""The product that is made in blocks: alone against float64, and in whole models against transformers."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from kogd_engine.backends.torch import matmul
from kogd_engine.backends.torch.matmul import product
from kogd_kernels.formats.integer import INT4
from tests.engine.checkpoints import load_oracle, load_with_pages, random_ids, save_checkpoint

# The other tests' awkward sizes leave no whole blocks, while every released model's do.
WHOLE_BLOCKS = {"vocab_size": 224, "hidden_size": 96, "intermediate_size": 128, "head_dim": 16}


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_right(inputs, weight):
    products = product(inputs, weight)
    torch.testing.assert_close(products, (inputs.double() @ weight.double().mT).float(), rtol=1e-5, atol=1e-4)
    assert products.is_contiguous()  # Attention views it as heads, and writes through the view.


@pytest.mark.parametrize("tokens", [0, 1, 2, 7, 32, 33])
@pytest.mark.parametrize("outputs", [1, 31, 32, 96, 100])
def test_any_count_of_tokens_and_outputs(tokens, outputs):
    assert_right(random(tokens, 50), random(outputs, 50))


def test_views_of_wider_tensors():
    assert_right(random(3, 100)[:, ::2], random(3, 128, 70)[1, 32:96, 10:60])


def test_lanes():
    assert_right(random(32, 2, 50), random(32, 64, 50))


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs a build of torch with MKL")
@pytest.mark.parametrize(
    ("tokens", "operation"), [(1, torch.ops.aten.bmm), (8, torch.ops.aten.bmm), (128, torch.ops.aten.mm)]
)
def test_only_a_few_tokens_go_in_blocks(tokens, operation):
    with FlopCounterMode(display=False) as counter:
        product(random(tokens, 50), random(96, 50))
    assert counter.get_flop_counts()["Global"] == {operation: 2 * tokens * 50 * 96}


@pytest.mark.parametrize("tokens", [1, 8, 32])
@pytest.mark.parametrize(
    ("family", "options"),
    [("qwen2", {}), ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64})],
)
def test_a_model_of_whole_blocks(tmp_path, family, options, tokens):
    folder, ids = save_checkpoint(tmp_path, family, **WHOLE_BLOCKS | options), random_ids(tokens)
    wanted = load_oracle(folder)(torch.tensor([ids])).logits[0]
    torch.testing.assert_close(load_with_pages(folder, 9).logits(ids), wanted, rtol=0, atol=1e-4)


def test_a_quantised_matrix_is_multiplied_a_piece_at_a_time(monkeypatch):
    monkeypatch.setattr(matmul, "_CPU_PIECE", 32 * 64)
    (weight := INT4.empty(2, 72, 64, dtype=torch.float32, device=torch.device("cpu"))).copy_(random(2, 72, 64))
    inputs = random(2, 3, 64)
    torch.testing.assert_close(
        matmul.matrix_product(inputs, weight, torch.float32), inputs @ weight.to(torch.float32).mT
    )

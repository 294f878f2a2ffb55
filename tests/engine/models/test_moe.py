"""qwen3_moe, judged by transformers."""

import pytest
import torch

from kogd_engine import Engine
from tests.engine.checkpoints import (
    assert_logits_on_every_path,
    early_refusal,
    edit_config,
    load_oracle,
    load_with_pages,
    random_ids,
    read_tensors,
    save_checkpoint,
    write_tensors,
)

EXPERTS = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 20, "head_dim": 18}
IDS = random_ids(203)


def oracle_logits(folder):
    return load_oracle(folder)(torch.tensor([IDS])).logits[0]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    rope = {"rope_type": "default", "rope_theta": 5000.0}
    return save_checkpoint(
        tmp_path_factory.mktemp("moe"), "qwen3_moe", shard_size="100KB", rope_parameters=rope, **EXPERTS
    )


@pytest.mark.parametrize(
    "options",
    [
        {"norm_topk_prob": True},
        {"norm_topk_prob": False},
        {"norm_topk_prob": True, "num_experts_per_tok": 1, "tie_word_embeddings": True, "stored_dtype": torch.bfloat16},
        {"norm_topk_prob": False, "num_experts_per_tok": 7, "attention_bias": True},
    ],
    ids=str,
)
def test_logits(tmp_path, options):
    save_checkpoint(tmp_path, "qwen3_moe", **EXPERTS | options)
    assert_logits_on_every_path(load_with_pages(tmp_path, 8), IDS, oracle_logits(tmp_path), 1e-3)


@pytest.mark.parametrize(
    "spelling",
    [
        {"num_experts": ..., "num_local_experts": 7},
        {"num_experts": 7, "num_local_experts": ..., "rope_parameters": ..., "rope_theta": 5000, "rope_scaling": None},
        dict.fromkeys(["intermediate_size", "norm_topk_prob", "decoder_sparse_step", "mlp_only_layers"], ...),
    ],
    ids=["newer", "older", "defaults"],
)
def test_config_spellings(checkpoint, folder, spelling):
    edit_config(folder, **spelling)
    torch.testing.assert_close(Engine.load(folder).logits(IDS), oracle_logits(checkpoint), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"num_experts": ..., "num_local_experts": ...}, "lacks num_experts"),
        ({"num_experts_per_tok": ...}, "num_experts_per_tok"),
        ({"num_experts_per_tok": 8}, "more than the number of experts"),
        ({"moe_intermediate_size": ...}, "moe_intermediate_size"),
        ({"mlp_only_layers": [0]}, "layers without experts"),
        ({"decoder_sparse_step": 2}, "layers without experts"),
        ({"num_experts": 6}, "mlp.gate.weight in"),
    ],
    ids=str,
)
def test_a_config_that_cannot_be_served(folder, changes, words):
    edit_config(folder, **changes)
    assert words in early_refusal(folder)


def test_a_missing_expert(folder):
    name = "model.layers.1.mlp.experts.6.up_proj.weight"
    write_tensors(folder, read_tensors(folder) | {name: ...})
    assert f"lacks 1 of its tensors, such as {name}" in early_refusal(folder)

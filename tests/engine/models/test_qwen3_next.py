"""qwen3_next, judged by transformers."""

from pathlib import Path

import pytest
import torch

from kogd_engine import Engine
from kogd_engine.loading.checkpoint import check_checkpoint, read_config
from tests.engine.checkpoints import (
    QWEN3_NEXT,
    assert_logits_on_every_path,
    early_refusal,
    edit_config,
    generated_logits,
    load_oracle,
    load_with_pages,
    random_ids,
    read_tensors,
    save_checkpoint,
    write_tensors,
)

CONFIGS = Path(__file__).parents[3] / "bench" / "configs"
IDS = random_ids(150)
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 175}
LINEAR, FULL = "linear_attention", "full_attention"


def logits_of(oracle, ids=IDS):
    return oracle(torch.tensor([ids]), use_cache=False).logits[0]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("next"), "qwen3_next", shard_size="100KB", **QWEN3_NEXT)


@pytest.fixture(scope="module")
def oracle(checkpoint):
    return load_oracle(checkpoint)


@pytest.mark.parametrize(
    "options",
    [
        {"stored_dtype": torch.bfloat16, "num_hidden_layers": 4, "shared_expert_intermediate_size": 33},
        {"linear_num_value_heads": 2, "linear_conv_kernel_dim": 2, "norm_topk_prob": False, "attention_bias": True},
        {"rope_parameters": YARN | {"partial_rotary_factor": 0.5}, "tie_word_embeddings": True},
        {"layer_types": [FULL, LINEAR, FULL]},
    ],
    ids=["ends with DeltaNet", "other sizes", "yarn", "uneven layers"],
)
def test_logits(tmp_path, options):
    save_checkpoint(tmp_path, "qwen3_next", **QWEN3_NEXT | {"num_hidden_layers": 3} | options)
    assert_logits_on_every_path(load_with_pages(tmp_path, 8), IDS, logits_of(load_oracle(tmp_path)), 1e-3)


def test_a_prompt_that_is_repeated_extended_or_cut_back_and_changed(engine, oracle):
    changed = IDS[:70] + random_ids(20, seed=1)
    for ids in (IDS[:100], IDS[:100], IDS, changed, IDS):
        logits, _ = generated_logits(engine, ids, len(ids) - 2)
        torch.testing.assert_close(logits, logits_of(oracle, ids)[-3:], rtol=0, atol=1e-3)


def test_the_released_spelling_and_a_drafting_layer(folder, oracle):
    released = {"layer_types": ..., "full_attention_interval": 3, "partial_rotary_factor": 0.25}
    edit_config(folder, rope_parameters=..., rope_theta=10_000, rope_scaling=None, **released)
    write_tensors(folder, read_tensors(folder) | {"mtp.layers.0.mlp.gate.weight": torch.ones(5, 60)})
    assert check_checkpoint(folder, read_config(folder)) == []
    torch.testing.assert_close(Engine.load(folder).logits(IDS), logits_of(oracle), rtol=0, atol=1e-3)


def test_every_key_is_recognised(checkpoint):
    for folder in (checkpoint, CONFIGS / "Qwen3-Coder-Next", CONFIGS / "Qwen3-Coder-Next-FP8"):
        assert read_config(folder).unrecognised_keys == ()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"linear_key_head_dim": ...}, "linear_key_head_dim"),
        ({"linear_num_value_heads": 5}, "must divide linear_num_value_heads"),
        ({"shared_expert_intermediate_size": 40}, "shared_expert.down_proj.weight in"),
        ({"rope_parameters": {"partial_rotary_factor": 0.125}}, "an even number"),
        ({"rope_parameters": {"partial_rotary_factor": 2}}, "partial_rotary_factor"),
        ({"rope_parameters": {"partial_rotary_factor": "half"}}, "partial_rotary_factor"),
        ({"layer_types": [LINEAR, FULL]}, "one entry for each layer"),
        ({"layer_types": [LINEAR] * 6}, "lacks either"),
        ({"layer_types": [FULL] * 6}, "lacks either"),
        ({"layer_types": [LINEAR, FULL] * 3}, "such as model.layers.1.self_attn"),
        ({"linear_conv_kernel_dim": 3}, "conv1d.weight in"),
    ],
    ids=str,
)
def test_a_config_that_cannot_be_served(folder, changes, words):
    edit_config(folder, **changes)
    assert words in early_refusal(folder)

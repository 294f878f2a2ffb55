"""Each family's maths and file formats, judged by transformers."""

import json
import shutil

import pytest
import safetensors.torch
import torch

from kogd_engine import Engine
from tests.engine.checkpoints import edit_config, load_oracle, load_with_pages, random_ids, save_checkpoint


def rope(kind, **keys):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, **keys}}


YARN = {"factor": 4.0, "original_max_position_embeddings": 175}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 96}

CASES = {
    "qwen2": rope("default"),
    "qwen2 tied sharded bfloat16": {"tie_word_embeddings": True, "shard_size": "30KB", "stored_dtype": torch.bfloat16},
    "qwen2 one kv head": {"num_key_value_heads": 1},
    "qwen2 yarn": rope("yarn", **YARN),
    "qwen2 yarn with a gain": rope("yarn", **YARN, attention_factor=1.4, beta_fast=8, beta_slow=2, truncate=False),
    "qwen3": {"head_dim": 18, **rope("default")},
    "qwen3 tied biases float16": {
        "head_dim": 14,
        "tie_word_embeddings": True,
        "attention_bias": True,
        "stored_dtype": torch.float16,
    },
    "qwen3 yarn": {"head_dim": 128, **rope("yarn", **YARN)},
    "llama": {"num_key_value_heads": 6},
    "llama tied attention biases": {"tie_word_embeddings": True, "attention_bias": True, "head_dim": 22},
    "llama sharded mlp biases": {"mlp_bias": True, "shard_size": "30KB"},
    "llama llama3": {"head_dim": 32, **rope("llama3", **LLAMA3)},
    "llama linear": rope("linear", factor=3.0),
    "llama yarn with mscale": rope("yarn", **YARN, mscale=2.0, mscale_all_dim=0.5),
}


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    folder = save_checkpoint(tmp_path_factory.mktemp("family"), request.param.split()[0], **CASES[request.param])
    return folder, load_oracle(folder)


def assert_same_logits(engine, oracle, tokens=203):
    ids = random_ids(tokens)
    torch.testing.assert_close(engine.logits(ids), oracle(torch.tensor([ids])).logits[0], rtol=0, atol=1e-3)


def test_logits(case):
    folder, oracle = case
    assert_same_logits(Engine.load(folder), oracle)


def test_generate(case):
    folder, oracle = case
    prompt = random_ids(187)  # two prefill chunks, and the output crosses into a new page
    expected = oracle.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)[0, 187:].tolist()
    assert list(load_with_pages(folder, 4).generate(prompt, max_tokens=12)) == expected


@pytest.mark.parametrize("type_key", ["type", "rope_type"])
def test_the_older_config_spelling(case, tmp_path, type_key):
    folder = shutil.copytree(case[0], tmp_path / "older")
    config = json.loads((folder / "config.json").read_text())
    scaling = config["rope_parameters"]
    theta, kind = scaling.pop("rope_theta"), scaling.pop("rope_type")
    edit_config(
        folder,
        rope_parameters=...,
        rope_theta=int(theta),
        rope_scaling=None if kind == "default" else {type_key: kind, **scaling},
        dtype=...,
        torch_dtype=config["dtype"],
        layer_types=...,
        sliding_window=16,  # means nothing without use_sliding_window
    )
    assert_same_logits(Engine.load(folder), case[1])


@pytest.mark.parametrize("family", ["qwen2", "qwen3", "llama"])
def test_absent_keys_mean_what_they_do_in_transformers(tmp_path, family):
    save_checkpoint(tmp_path, family)
    optional = ["head_dim", "rope_parameters", "rms_norm_eps", "tie_word_embeddings", "hidden_act", "attention_bias"]
    edit_config(tmp_path, **dict.fromkeys(optional, ...))
    assert_same_logits(Engine.load(tmp_path), load_oracle(tmp_path))


@pytest.mark.parametrize("theta", [{}, {"rope_parameters": ..., "rope_theta": 5000.0}], ids=["newer", "older"])
@pytest.mark.parametrize("trained", [{"original_max_position_embeddings": 175}, {}], ids=["stated", "implied"])
def test_yarn_added_by_hand_keeps_theta_and_extends_the_context(tmp_path, theta, trained):
    oracle = load_oracle(save_checkpoint(tmp_path, "qwen2", **rope("yarn", **YARN)))
    edit_config(tmp_path, **rope("default"), max_position_embeddings=175)
    edit_config(tmp_path, **theta, rope_scaling={"type": "yarn", "factor": 4.0, **trained})
    engine = Engine.load(tmp_path)
    assert engine.context_tokens == 700
    assert_same_logits(engine, oracle, 700)


@pytest.mark.parametrize("tokens", [1, 2, 63, 64, 65, 1025, 1100])
def test_logits_at_the_edges_of_pages_and_chunks(folder, oracle, tokens):
    edit_config(folder, max_position_embeddings=1100)
    assert_same_logits(Engine.load(folder), oracle, tokens)


def test_json_saved_on_windows(folder, oracle):
    for path in folder.glob("*.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert_same_logits(Engine.load(folder), oracle)


def test_merged_shards_with_their_index_and_rope_buffers_left_in(folder, oracle):
    tensors = {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(5)}
    for shard in list(folder.glob("*.safetensors")):
        tensors |= safetensors.torch.load(shard.read_bytes())
        shard.unlink()
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    assert_same_logits(Engine.load(folder), oracle)


@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 0.06), ("float16", 0.01)])
def test_16_bit_engines_stay_near_float32(checkpoint, oracle, dtype, tolerance):
    engine, prompt = Engine.load(checkpoint, dtype=dtype), random_ids(100)
    output = list(engine.generate(prompt, 10))
    logits, expected = engine.logits(prompt + output), oracle(torch.tensor([prompt + output])).logits[0]
    assert (engine.dtype, engine._core.model.weights.head.dtype) == (dtype, getattr(torch, dtype))
    assert logits.dtype == torch.float32
    assert ((logits - expected).norm(dim=1) / expected.norm(dim=1)).max() < tolerance
    shortfall = expected[99:-1].max(dim=1).values - expected[range(99, 109), output]
    assert shortfall.max() < 3 * tolerance


def test_a_trained_model(pocket_fim):
    engine, oracle = Engine.load(pocket_fim), load_oracle(pocket_fim)
    assert_same_logits(engine, oracle)
    prompt = random_ids(70)
    expected = oracle.generate(torch.tensor([prompt]), max_new_tokens=10, do_sample=False)[0, 70:].tolist()
    assert list(engine.generate(prompt, len(expected))) == expected

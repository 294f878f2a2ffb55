"""Laneformer's maths and tensors, judged by laneformer-tiny's recorded logits and by the plain equations."""

import json

import pytest
import safetensors.torch
import torch

from kogd_engine import Engine
from tests.engine.checkpoints import (
    assert_logits_on_every_path,
    early_refusal,
    edit_config,
    load_with_pages,
    random_ids,
    read_tensors,
    write_tensors,
)
from tests.engine.laneformer_reference import reference_logits
from tests.engine.laneformers import TINY, TINY_CONFIG, save_random_laneformer, save_tiny

EXPECTED = safetensors.torch.load_file(TINY / "expected.safetensors")
IDS = EXPECTED["input_ids"].tolist()
VARIANTS = {"plain": {}} | json.loads((TINY / "variants.json").read_text())
LOGITS = {"plain": EXPECTED["logits"]} | safetensors.torch.load_file(TINY / "variants.safetensors")


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_recorded_logits(tmp_path, variant):
    save_tiny(tmp_path, **VARIANTS[variant])
    for ids, expected in zip(IDS, LOGITS[variant], strict=True):
        assert_logits_on_every_path(load_with_pages(tmp_path, 4), ids, expected, 1e-4)


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "rope_llama3"])
def test_the_reference_gives_the_recorded_logits(tmp_path, variant):
    tensors = read_tensors(save_tiny(tmp_path, **VARIANTS[variant]))
    logits = reference_logits(TINY_CONFIG | VARIANTS[variant], tensors, IDS[0])
    torch.testing.assert_close(logits, LOGITS[variant][0], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"use_attention_comm": False},
        {"use_mlp_comm": False},
        {"use_early_comm": True, "use_attention_comm": False, "broadcast_delay": 1},
        {"broadcast_delay": 7},
        {"swa_layers": [1, 4], "sliding_window": 1},
        {"swa_layers": [], "rope_theta": 300.0, "norm_eps": 0.1},
        {"tie_word_embeddings": True},
    ],
    ids=str,
)
def test_options_with_no_recorded_logits(tmp_path, changes):
    expected = reference_logits(TINY_CONFIG | changes, read_tensors(save_tiny(tmp_path, **changes)), IDS[0])
    assert (expected - LOGITS["plain"][0]).abs().max() > 0.01
    assert_logits_on_every_path(load_with_pages(tmp_path, 4), IDS[0], expected, 1e-4)


def test_the_released_head_size_with_a_window_across_pages_and_chunks(tmp_path):
    config, tensors = save_random_laneformer(tmp_path, sliding_window=70, swa_layers=[0, 1])
    ids = random_ids(203)
    assert_logits_on_every_path(load_with_pages(tmp_path, 8), ids, reference_logits(config, tensors, ids), 1e-4)


def test_shards(tmp_path):
    tensors = list(read_tensors(save_tiny(tmp_path)).items())
    write_tensors(tmp_path, dict(tensors[::2]), dict(tensors[1::2]))
    torch.testing.assert_close(Engine.load(tmp_path).logits(IDS[0]), LOGITS["plain"][0], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("stored", "claimed"), [("replicate", "vocab_parallel"), ("vocab_parallel", "replicate")])
def test_a_head_of_the_other_type(tmp_path, stored, claimed):
    edit_config(save_tiny(tmp_path, lm_head_type=stored), lm_head_type=claimed)
    assert early_refusal(tmp_path).startswith("lm_head.weight in")


@pytest.mark.parametrize(
    ("change", "words"),
    [(lambda _: ..., "lacks 1 of"), (lambda matrix: matrix.flatten(0, 1), "is BF16 [128, 256], but")],
    ids=["missing", "without lanes"],
)
def test_a_bad_projection(tmp_path, change, words):
    name, tensors = "model.layers.3.attention.wk.weight", read_tensors(save_tiny(tmp_path))
    write_tensors(tmp_path, tensors | {name: change(tensors[name])})
    message = early_refusal(tmp_path)
    assert name in message and words in message

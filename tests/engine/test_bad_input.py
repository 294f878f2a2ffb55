"""Each bad file or argument gets one line that names it."""

import json
import math
from unittest import mock

import pytest
import safetensors.torch
import torch

from kogd_engine import Engine, HealingState, ModelUnavailableError
from tests.engine.checkpoints import (
    VOCABULARY_SIZE,
    early_refusal,
    edit_config,
    read_tensors,
    refusal,
    save_checkpoint,
    write_tensors,
)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"model_type": "gpt2", "hidden_size": ...},
            "architecture 'gpt2' is not supported (only qwen2, qwen3, qwen3_moe, llama, qwen3_next, lane",
        ),
        ({"model_type": ...}, "model_type"),
        ({"quantization_config": {"quant_method": "fbgemm_fp8"}}, "fbgemm_fp8 weights are not"),
        ({"quantization_config": {"load_in_4bit": True}}, "quantised weights are not supported"),
        ({"intermediate_size": ...}, "intermediate_size"),
        ({"hidden_act": "gelu"}, "'gelu' is not supported"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"hidden_size": ...}, "hidden_size"),
        ({"hidden_size": "60"}, "hidden_size"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_key_value_heads": 4}, "must divide"),
        ({"head_dim": 9}, "must be even"),
        ({"rms_norm_eps": -1}, "rms_norm_eps"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "'dynamic' is not supported"),
        ({"rope_scaling": {"type": "yarn"}}, "lacks factor"),
        ({"rope_scaling": {"type": "linear", "factor": 0}}, "factor"),
        ({"rope_parameters": {"rope_theta": 1}}, "rope_theta"),
        ({"intermediate_size": 78}, "but config.json calls for"),
        ({"num_hidden_layers": 3}, "lacks 12 of its tensors, such as model.layers.2."),
        ({"num_hidden_layers": 1}, "holds model.layers.1."),
        ({"model_type": "llama"}, "_proj.bias, for which config.json has no place"),
    ],
    ids=str,
)
def test_a_config_that_cannot_be_served(folder, changes, words):
    edit_config(folder, **changes)
    message = early_refusal(folder)
    assert words in message and str(folder) in message


@pytest.mark.parametrize("name", ["config.json", "model.safetensors.index.json"])
@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b'{"model_type": "qw', b"\xff\xfe{\0}\0"])
def test_broken_json(folder, name, content):
    (folder / name).write_bytes(content)
    assert str(folder / name) in refusal(Engine.load, folder)


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_cut_off_weights_file(folder, kept):
    shard = max(folder.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:kept])
    assert f"{shard} is cut off" in refusal(Engine.load, folder)


def test_a_missing_shard(folder):
    shard = max(folder.glob("*.safetensors"))
    shard.unlink()
    assert f"{shard} is missing" in refusal(Engine.load, folder)


def test_a_folder_with_no_model_or_only_a_config(checkpoint, tmp_path):
    assert "config.json: No such file" in refusal(Engine.load, tmp_path)
    (tmp_path / "config.json").write_bytes((checkpoint / "config.json").read_bytes())
    assert "model.safetensors is missing" in refusal(Engine.load, tmp_path)


def test_a_missing_head(tmp_path):
    edit_config(save_checkpoint(tmp_path, "llama", tie_word_embeddings=True), tie_word_embeddings=False)
    assert "such as lm_head.weight" in refusal(Engine.load, tmp_path)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_quantised_weights_that_the_config_does_not_announce(folder, dtype):
    name = "model.layers.0.mlp.up_proj.weight"
    shard = folder / json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"][name]
    tensors = safetensors.torch.load(shard.read_bytes())
    safetensors.torch.save_file(tensors | {name: tensors[name].to(dtype)}, shard)
    assert f"{name} in {shard}" in refusal(Engine.load, folder)


def test_packed_weights_that_the_config_does_not_announce(folder):
    name = "model.layers.0.mlp.up_proj"
    packed = {f"{name}.weight": ..., f"{name}.qweight": torch.zeros(8, 77, dtype=torch.int32)}
    write_tensors(folder, read_tensors(folder) | packed)
    assert f"GPTQ or AWQ weights, such as {name}.qweight" in early_refusal(folder)


@pytest.mark.parametrize("name", ["lm_head.bias", "model.norm.bias", "model.layers.0.mlp.up_proj.weight_scale"])
def test_a_tensor_that_cannot_be_left_out(folder, name):
    write_tensors(folder, read_tensors(folder) | {name: torch.ones(3)})
    assert f"holds {name}, for which config.json has no place" in early_refusal(folder)


def test_a_folder_of_gguf_files(folder):
    (folder / "model-Q8_0.gguf").touch()
    Engine.load(folder)  # a conversion beside the original does no harm
    write_tensors(folder)
    assert "model-Q8_0.gguf is cut off or damaged" in early_refusal(folder)
    (folder / "config.json").unlink()
    assert "model-Q8_0.gguf is cut off or damaged" in early_refusal(folder)


def test_a_file_is_not_looked_for_on_the_hub(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with mock.patch("huggingface_hub.snapshot_download") as download:
        for name in ("model.gguf", "MODEL.GGUF", folder / "model.gguf"):
            assert f"There is no file {name}" in early_refusal(name, kind=ModelUnavailableError)
        assert "neither a folder nor" in early_refusal("config.json", kind=ModelUnavailableError)
    download.assert_not_called()


def test_a_name_that_is_neither_a_folder_nor_an_id(folder):
    for name in (folder / "absent", str(folder / "config.json"), "two\nlines", "a/b/c"):
        assert "neither a folder nor" in refusal(Engine.load, name, kind=ModelUnavailableError)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "tpu"}, "no device 'tpu' here. Choose one of: cpu"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"device": "cuda:x"}, "no device 'cuda:x'"),
        ({"dtype": "int8"}, "dtype 'int8' is unknown"),
        ({"quantize": "int3"}, "quantisation 'int3' is unknown"),
        ({"quantize": "fp8"}, "Leave out --quantize fp8"),
        ({"backend": "fast"}, "back end 'fast' is unknown"),
        ({"kv_memory_bytes": 0}, "Raise --kv-memory"),
        ({"kv_memory_bytes": "2GB"}, "kv_memory_bytes must be a whole number"),
        ({"kv_memory_bytes": 1e8}, "kv_memory_bytes must be a whole number"),
        ({"stall_timeout_s": 0}, "stall timeout"),
    ],
    ids=str,
)
def test_bad_arguments_to_load(checkpoint, options, words):
    assert words in refusal(Engine.load, checkpoint, **options)


@pytest.mark.parametrize("method", ["logits", "generate"])
@pytest.mark.parametrize(
    ("ids", "words"),
    [
        ([], "empty"),
        ([1] * 701, "has 701 tokens"),
        ([-1], "between 0 and 210"),
        ([VOCABULARY_SIZE], "between 0 and 210"),
        ([2**32 + 1], "between 0 and 210"),
        *((ids, "flat sequence of integers") for ids in ("def f", [1.5], [[1, 2]], [[1], [1, 2]], [None], None, 5)),
    ],
)
def test_bad_prompts(engine, method, ids, words):
    assert words in refusal(getattr(engine, method), ids)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        *(({"max_tokens": value}, "max_tokens") for value in (-1, 2.5, None)),
        *(({"temperature": value}, "temperature") for value in (-1, math.nan, 1e39, "hot", None)),
        *(({"top_k": value}, "top_k") for value in (-1, 0.5, None)),
        *(({"top_p": value}, "top_p") for value in (0, 1.1, math.nan, None)),
        *(({"seed": value}, "seed") for value in (0.5, None)),
        *(({"id_limit": value}, "id_limit") for value in (0, 9.5)),
        *(({"stop_ids": value}, "Stop ids") for value in ([VOCABULARY_SIZE], 5, ["\n"])),
        ({"stop_ids": range(17)}, "the limit is 16"),
        ({"healing": [HealingState([])]}, "allows no token"),
        ({"healing": [HealingState([1])] * 65}, "the limit is 64"),
        ({"healing": [HealingState([], {1: 1})]}, "next states"),
        ({"healing": [HealingState([50])], "id_limit": 50}, "Healing ids"),
    ],
)
def test_a_bad_request_leaves_the_running_one_alone(engine, options, words):
    running = engine.generate([1, 2, 3], 3)
    next(running)
    assert words in refusal(engine.generate, [1, 2, 3], **options)
    assert len(list(running)) == 2

"""The benchmark's peers do the work that they are said to do. No test here judges a speed."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import gguf
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from bench.engine import cpu_peers
from bench.engine.llama_peer import LlamaBenchError, llama_tokens_per_s, write_gguf
from kogd_engine.native_core import NativeCore
from tests.engine.checkpoints import edit_config, save_checkpoint

# llama.cpp's flash attention takes only the usual head sizes.
SIZES = {"hidden_size": 128, "intermediate_size": 192, "num_attention_heads": 2, "num_key_value_heads": 1}


@pytest.fixture
def core(checkpoint):
    return NativeCore.load(checkpoint, "cpu", kv_memory_bytes=2**22)


@pytest.fixture
def llama_bench():
    found = os.environ.get("KOGD_TEST_LLAMA_BENCH") or shutil.which("llama-bench")
    if not found:
        pytest.skip("needs llama.cpp: put llama-bench on PATH, or name it in KOGD_TEST_LLAMA_BENCH")
    return Path(found)


def test_the_bare_products_are_each_matrix_once(core, oracle, monkeypatch):
    weights = sum(module.weight.numel() for module in oracle.modules() if isinstance(module, torch.nn.Linear))
    with FlopCounterMode(display=False) as counter:
        monkeypatch.setattr(cpu_peers.time, "perf_counter", counter.get_total_flops)
        assert 1 / cpu_peers.matrix_products_tokens_per_s(core.model) == pytest.approx(2 * weights)


def test_a_step_is_set_against_both_kinds_of_products(core, monkeypatch):
    def thrice(inputs, matrix):
        return (inputs.expand(3, -1) @ matrix.mT)[:1]

    monkeypatch.setattr(cpu_peers, "product", thrice)
    with FlopCounterMode(display=False) as counter:
        monkeypatch.setattr(cpu_peers.time, "perf_counter", counter.get_total_flops)
        ratios = cpu_peers.step_over_products(core, [1, 2, 3], 3)
    assert ratios == pytest.approx({"own": 1 / 3, "plain": 1}, rel=0.05)


@pytest.mark.parametrize("has_weights", [True, False])
def test_transformers_is_timed_on_decode_steps_alone(folder, monkeypatch, has_weights):
    edit_config(folder, eos_token_id=list(range(211)))  # would end `generate` at once
    (folder / "generation_config.json").unlink()
    if not has_weights:
        for path in folder.glob("model*"):
            path.unlink()
    fed_tokens = []

    def count(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            fed_tokens.append(inputs[0].numel())

    monkeypatch.setattr(cpu_peers.time, "perf_counter", lambda: sum(fed_tokens) / 8)
    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        assert cpu_peers.transformers_tokens_per_s(folder, torch.float32, list(range(50)), 1) == 8
    assert fed_tokens == [50, 1]


def test_the_gguf_file_holds_the_models_weights(core, oracle, tmp_path):
    write_gguf(core.model, tmp_path / "model.gguf")
    stored = {tensor.name: torch.tensor(tensor.data) for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors}
    layer = oracle.model.layers[1]
    assert sum(tensor.numel() for tensor in stored.values()) == oracle.num_parameters()
    torch.testing.assert_close(stored["blk.1.ffn_up.weight"], layer.mlp.up_proj.weight.half())
    torch.testing.assert_close(stored["blk.1.attn_k.bias"], layer.self_attn.k_proj.bias)
    torch.testing.assert_close(stored["output.weight"], oracle.lm_head.weight.half())


@pytest.mark.parametrize(("family", "tied"), list(itertools.product(["qwen2", "qwen3", "llama"], [False, True])))
def test_llama_bench_runs_each_family(llama_bench, tmp_path, family, tied):
    core = NativeCore.load(
        save_checkpoint(tmp_path, family, tie_word_embeddings=tied, **SIZES), "cpu", dtype="bfloat16"
    )
    assert llama_tokens_per_s(llama_bench, core.model, 70, 4) > 0


def test_llama_bench_runs_a_trained_model(llama_bench, pocket_fim):
    assert llama_tokens_per_s(llama_bench, NativeCore.load(pocket_fim, "cpu").model, 70, 4) > 0


def test_a_program_that_is_not_llama_bench(core, tmp_path):
    with pytest.raises(LlamaBenchError, match="No such file"):
        llama_tokens_per_s(tmp_path / "absent", core.model, 8, 2)
    with pytest.raises(LlamaBenchError, match="ended with status 2"):
        llama_tokens_per_s(Path(sys.executable), core.model, 8, 2)

"""Full-size Q4_K_M files by the memory plan. Each is a real header before a hole, since no weight is read."""

import re

import gguf
import numpy as np
import pytest
import torch
import transformers

from kogd.worker.stronger_models import stronger_model
from kogd_engine.loading import memory
from kogd_engine.loading.checkpoint import read_config
from kogd_engine.loading.sources import fetch_description
from kogd_engine.models.model import cache_bytes
from kogd_engine.models.registry import tensor_mappings
from kogd_engine.models.weights import allocate_weights, parameter_count
from kogd_kernels.layout import PAGE_TOKENS, pages_for
from tests.engine.gguf_files import add_sizes, rearranged
from tests.engine.loading.test_memory import CONFIGS, META, MOE


def q4_k_m_type(name, shape, layers):
    """llama-quantize's recipe."""
    if len(shape) == 1 or re.search("gate_inp|conv1d", name):
        return "F32"
    layer = int(name.split(".")[1]) if name.startswith("blk.") else 0
    gets_more = layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2
    return "Q6_K" if name == "output.weight" or (gets_more and re.search("attn_(qk)?v|ffn_down", name)) else "Q4_K"


def hollow_q4_k_m(name, path):
    config, plain = transformers.AutoConfig.from_pretrained(CONFIGS / name), read_config(CONFIGS / name)
    mappings = tensor_mappings(plain, allocate_weights(plain, META, torch.float32))
    tensors = rearranged(config, {name: torch.empty(each.shape, device=META) for name, each in mappings.items()})
    writer = gguf.GGUFWriter(path, config.model_type.replace("_", ""))
    add_sizes(writer, config)
    total_bytes = 0
    for stored, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType[q4_k_m_type(stored, tensor.shape, plain.layers)]
        size_bytes = int(np.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind)))
        writer.add_tensor_info(stored, tensor.shape, np.dtype(np.float32), size_bytes, kind)
        total_bytes += size_bytes + -size_bytes % 32
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size + 32 + total_bytes)
    return fetch_description(path)


def test_the_30b_with_16000_tokens_of_cache_fits_in_23_gib(tmp_path, monkeypatch):
    config = read_config(hollow_q4_k_m(MOE, path := tmp_path / "model.gguf"))
    assert path.stat().st_size / 1e9 == pytest.approx(18.56, abs=0.02)  # as released
    assert parameter_count(config) == 30_532_122_624
    card_bytes = 23 * 2**30
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (card_bytes - memory._CUDA_CONTEXT_BYTES, card_bytes))
    kv_bytes = pages_for(16_000) * cache_bytes(config, torch.bfloat16)[1]
    assert memory.plan_pages(config, torch.device("cuda"), torch.bfloat16, kv_bytes) * PAGE_TOKENS >= 16_000
    assert "30B-A3B-Instruct-GGUF:Q4_K_M" in stronger_model(1.5e9, card_bytes)

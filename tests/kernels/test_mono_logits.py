"""The monokernel's arithmetic, against plain PyTorch in float32."""

import dataclasses
from unittest import mock

import pytest
import torch

from bench.harness.random_checks import check_random, decoded_logits, random_texts
from kogd_engine.decoding.proposer import NgramProposer
from kogd_engine.diagnostics.kernel_check import first_row, judge, prefill
from kogd_engine.models.config import MoeConfig, formats_for
from tests.kernels.machines import (
    FP8_MIXTURE,
    INTEGER_MIXTURE,
    MACHINES,
    check_drafts,
    mono,
    named_config,
    small_config,
    small_dense_hybrid,
    small_experts,
    small_hybrid,
    small_lanes,
    small_mellum,
)

pytestmark = pytest.mark.parametrize("machine", MACHINES)

QWEN3 = {"head_norm": True, "qkv_bias": False, "head_size": 128, "query_heads": 8, "kv_heads": 1}
BIASED = {"output_bias": True, "mlp_bias": True, "query_heads": 3, "kv_heads": 3, "hidden_size": 192}


@pytest.mark.parametrize("prompt_tokens", [1, 63, 200])
def test_positions_round_the_edges_of_pages(machine, prompt_tokens):
    model, backend, _ = mono(machine, small_config())
    assert check_random(model, backend, [prompt_tokens], passes=3).passed


@pytest.mark.parametrize(("changes", "dtype"), [(QWEN3, torch.bfloat16), (BIASED, torch.float16)])
def test_family_options(machine, changes, dtype):
    model, backend, _ = mono(machine, small_config(**changes), dtype)
    assert check_random(model, backend, [130], passes=2).passed


@pytest.mark.parametrize("scale", [1e-4, 1e5])
def test_float16_survives_a_residual_stream_outside_its_range(machine, scale):
    model, backend, _ = mono(machine, small_config(**BIASED), torch.float16)
    model.weights.embedding.mul_(scale)
    model.weights.stacked.attention_norm.mul_(4)
    model.weights.attention.qkv.weight.div_(4)
    assert check_random(model, backend, [5], passes=1).passed


def test_float16_attention_sums_values_beyond_its_range(machine):
    """Zero queries weight all tokens alike, so each warp's sum of large values would overflow float16."""
    config = small_config(layers=1, hidden_size=64, mlp_size=64, query_heads=1, kv_heads=1, vocabulary_size=50)
    model, backend, _ = mono(machine, config, torch.float16, emulated_blocks=2)
    qkv, size = model.weights.attention.qkv, config.head_size
    qkv.weight[:, :size], qkv.bias[:, :size] = 0, 0
    qkv.bias[:, 2 * size :] *= 1e5
    model.weights.attention.output.weight.div_(1e3)
    assert check_random(model, backend, [300], passes=1).passed


def test_two_rows_with_inputs_that_come_in_several_spans(machine):
    config = small_config(layers=1, hidden_size=64, mlp_size=4160, kv_heads=1, query_heads=2)
    model, backend, _ = mono(machine, config, rows=2)
    assert check_random(model, backend, [70, 3], passes=2).passed


def test_rows_too_wide_for_one_stage(machine):
    """The blocks' shares of the QKV matrix are wider than one piece of the epilogue."""
    config = small_config(layers=1, hidden_size=2112, mlp_size=64, kv_heads=1, query_heads=1, vocabulary_size=50)
    model, backend, _ = mono(machine, config, torch.float16, rows=2, blocks=5)
    assert check_random(model, backend, [2, 9], passes=1).passed


@pytest.mark.parametrize(
    ("config", "dtype", "rows"),
    [
        (small_config(hidden_size=576, layers=1, formats=formats_for("fp8")), torch.bfloat16, 1),
        (
            small_config(hidden_size=64, mlp_size=2624, layers=1, formats=formats_for("fp8"), mlp_bias=True),
            torch.float16,
            2,
        ),
    ],
    ids=["bf16", "fp16, two rows, wide"],
)
def test_fp8(machine, config, dtype, rows):
    model, backend, _ = mono(machine, config, dtype, rows=rows)
    assert check_random(model, backend, [70, 3][:rows], passes=2).passed


@pytest.mark.parametrize(
    ("config", "dtype", "emulated_blocks"),
    [
        (small_config(hidden_size=576, layers=1, vocabulary_size=328, formats=INTEGER_MIXTURE), torch.bfloat16, 5),
        (
            small_config(hidden_size=64, mlp_size=4672, layers=1, vocabulary_size=48, formats=formats_for("int4")),
            torch.float16,
            4,
        ),
    ],
    ids=["mixed", "int4, wide"],
)
def test_integer_formats(machine, config, dtype, emulated_blocks):
    model, backend, _ = mono(machine, config, dtype, rows=2, emulated_blocks=emulated_blocks)
    for prompt_tokens in ([70], [70, 3]):
        assert check_random(model, backend, prompt_tokens, passes=1).logit_error < 0.015


def test_each_matrix_has_its_own_weight_format(machine):
    config = small_config(layers=1, vocabulary_size=328, formats=FP8_MIXTURE)
    model, backend, _ = mono(machine, config, rows=2)
    for prompt_tokens in ([70], [70, 3]):
        assert check_random(model, backend, prompt_tokens, passes=2).passed


@pytest.mark.parametrize(
    "config",
    [
        small_experts(),
        small_experts(MoeConfig(9, 3, False), mlp_size=768, hidden_size=64, formats=formats_for("fp8")),
        small_experts(MoeConfig(130, 1, True), mlp_size=64, hidden_size=64, layers=1),
    ],
    ids=["16-bit", "fp8, not renormalised", "one of many"],
)
def test_experts(machine, config):
    model, backend, _ = mono(machine, config)
    assert check_random(model, backend, [20], passes=3).passed


@pytest.mark.parametrize("quantisation", [None, "int4"])
def test_experts_that_leave_gaps_and_a_rope_for_each_layer_type(machine, quantisation):
    model, backend, _ = mono(machine, small_mellum(formats=formats_for(quantisation)), rows=2, emulated_blocks=4)
    for prompt_tokens in ([140], [140, 3]):
        assert check_random(model, backend, prompt_tokens, passes=1).passed


@pytest.mark.parametrize(
    "config",
    [
        small_lanes(),
        small_lanes(count=3, delay=1, early=True, head="sum", formats=formats_for("fp8")),
        small_lanes(mixes=(False, True), head="parallel", window_tokens=1),
        small_lanes(mixes=(True, False), early=True, delay=3),
    ],
    ids=["released", "early sums, fp8", "parallel head", "no MLP mixing"],
)
def test_lanes_past_their_window(machine, config):
    model, backend, _ = mono(machine, config, emulated_blocks=3 * config.lane_count + 1)
    assert check_random(model, backend, [196], passes=3).passed


@pytest.mark.parametrize(
    ("config", "emulated_blocks"),
    [
        (small_config(query_heads=2, kv_heads=1), 5),
        (
            small_experts(
                MoeConfig(9, 2, True),
                mlp_size=64,
                hidden_size=64,
                query_heads=2,
                kv_heads=1,
                formats=formats_for("fp8"),
            ),
            4,
        ),
        (small_lanes(layers=3), 8),
        (small_hybrid(), 4),
        (small_dense_hybrid(vocabulary_size=88, formats=formats_for("int8")), 4),
    ],
    ids=["dense", "experts", "lanes", "qwen3_next", "qwen3_5 in int8"],
)
def test_drafts_alone_and_beside_another_request(machine, config, emulated_blocks):
    model, backend, _ = mono(machine, config, rows=8 if machine == "gpu" else 4, emulated_blocks=emulated_blocks)
    check_drafts(machine, model, backend)


def test_drafts_across_the_end_of_a_page_that_another_split_holds(machine):
    """The older page's split needs the new keys and values too, although it does not hold the row's own."""
    config = small_config(layers=1, query_heads=2, kv_heads=1)
    model, backend, _ = mono(machine, config, rows=4, emulated_blocks=8)
    (text,) = random_texts(model, [63], passes=4)
    prefill(model, backend, text)
    row = first_row(model, text)
    proposer = NgramProposer.foretelling(int(row.ids[0]), text.ids[63:].tolist(), 3)
    assert [step.rows for step in backend.advance([dataclasses.replace(row, proposer=proposer)], 4)] == [4]
    assert judge(model, text, row.logits).passed


@pytest.mark.parametrize("uncached_counts", [[2], [5], [11], [2, 2], [3, 3]], ids=str)
def test_a_few_prompt_tokens_ride_in_the_launch_and_leave_a_snapshot(machine, uncached_counts):
    model, backend, module = mono(machine, small_hybrid(), rows=8 if machine == "gpu" else 4, emulated_blocks=4)
    backend.kernel_prefill_tokens = 12
    texts, rows = random_texts(model, [62 + count for count in uncached_counts], passes=2), []
    for text in texts:
        prefill(model, backend, dataclasses.replace(text, ids=text.ids[:64]))
        row, answer = first_row(model, text), text.ids[text.prompt_tokens :].tolist()
        proposer = NgramProposer.foretelling(int(row.ids[0]), answer, 1)
        ids = text.ids[62 : text.prompt_tokens]
        rows.append(dataclasses.replace(row, ids=ids, position=62, proposer=proposer, snapshot=text.state + 4))
    backend.prefill = None
    with mock.patch.object(module, "launch", wraps=module.launch) as launch:
        passes = list(backend.advance(rows, 2))
    assert launch.call_count == 1 + (len(rows) > 1 and sum(uncached_counts) > backend.max_rows)
    assert sum(step.rows for step in passes) == sum(len(tokens) for step in passes for tokens in step.tokens)
    for text, row in zip(texts, rows, strict=True):
        assert judge(model, text, row.logits).passed
        (logits,) = decoded_logits(model, backend, [dataclasses.replace(text, state=row.snapshot)])
        assert judge(model, text, logits).passed


def test_half_the_grid(machine):
    model, backend, _ = mono(machine, small_config(), half_grid=True)
    assert check_random(model, backend, [300], passes=2).passed


@pytest.mark.parametrize("name", ["Qwen2.5-Coder-1.5B", "Qwen2.5-Coder-7B"])
def test_real_widths_on_half_the_grid(machine, name):
    if machine == "emulator":
        pytest.skip("too large to emulate")
    model, backend, _ = mono(machine, named_config(name, layers=2), rows=2, half_grid=True, pages=64)
    for prompt_tokens in ([2500], [2500, 100]):
        assert check_random(model, backend, prompt_tokens, passes=8).passed

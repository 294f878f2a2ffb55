"""The GPU back ends as they serve: at real sizes, through the engine and its cache."""

import dataclasses
import gc
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from kogd_engine import Engine
from kogd_engine import _kernel_check as kernel_check
from kogd_engine._backends.choose import BackendRequest
from kogd_engine._config import read_config
from kogd_engine._config.model import Experts
from kogd_engine._progress import no_progress
from random_model import random_model
from tests.kernels.machines import (
    CONFIGS,
    ROOT,
    named_config,
    skip_unless_hopper,
    small_config,
    small_experts,
    small_lanes,
)

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["mono", "graph"])
def backend(request):
    if request.param == "mono":
        skip_unless_hopper()
    yield request.param
    gc.collect()
    torch.cuda.empty_cache()


def engine_for(config, backend, pages, dtype=torch.bfloat16):
    model = random_model(config, torch.device("cuda", 0), dtype, pages)
    return Engine(Path(), model, BackendRequest(backend, stall_timeout_s=60), no_progress)


class Recording:
    """Keeps the logits of the latest decode."""

    def __init__(self, engine):
        self.inner, self.size, self.chunk_tokens = engine._backend, engine.vocabulary_size, engine._backend.chunk_tokens
        engine._backend = self

    def advance(self, rows, passes):
        self.logits = torch.full((passes, self.size), torch.nan, device="cuda")
        self.pages = list(rows[0].pages)
        return self.inner.advance([dataclasses.replace(row, logits=self.logits) for row in rows], passes)


def check_cold_and_reused(engine, ids, passes=16):
    engine._model.kv.fill_(torch.nan)
    random.Random(0).shuffle(engine._cache._free)
    recording = Recording(engine)
    shared = len(ids) - 37  # within a page, which is then copied
    for prompt, cached_tokens in ((ids, 0), (ids[:shared] + ids[1:10], shared), (ids, len(ids) - 1)):
        generation = engine.generate(prompt, passes)
        tokens = list(generation)
        assert generation.cached_tokens == cached_tokens
        text = kernel_check.Text(np.array(prompt + tokens[:-1], dtype=np.int32), recording.pages, passes)
        verdict = kernel_check.judge(engine._model, text, recording.logits)
        print(verdict)
        assert verdict.passed
        if cached_tokens == 0:
            cold_tokens, cold_logits = tokens, recording.logits
    assert tokens == cold_tokens and torch.equal(recording.logits, cold_logits)
    assert list(engine.generate(ids, passes, user="another")) == cold_tokens
    assert torch.equal(recording.logits, cold_logits)


def random_ids(engine, count):
    return np.random.default_rng(1).integers(engine.vocabulary_size, size=count).tolist()


@pytest.mark.parametrize("folder", CONFIGS, ids=lambda folder: folder.name)
def test_each_model_cold_and_with_a_reused_prefix(folder, backend):
    engine = engine_for(read_config(folder), backend, pages=80)
    check_cold_and_reused(engine, random_ids(engine, 2200 if engine._model.config.lanes else 1150))


@pytest.mark.parametrize("name", ["Qwen2.5-Coder-1.5B", "SmolLM2-360M-Instruct", "laneformer-2b-it"])
def test_models_quantised_to_fp8(name, backend):
    engine = engine_for(named_config(name, is_fp8=True), backend, pages=80)
    check_cold_and_reused(engine, random_ids(engine, 2200))


@pytest.mark.parametrize(
    "config",
    [small_lanes(count=8, early=True, head="sum"), small_lanes(count=4, head="parallel"), small_experts()],
    ids=["early sums", "parallel head", "few experts"],
)
def test_other_branches_in_float16(config, backend):
    engine = engine_for(config, backend, pages=32, dtype=torch.float16)
    check_cold_and_reused(engine, random_ids(engine, 300))


def test_qwen3_in_float16(backend):
    config = named_config("Qwen2.5-Coder-1.5B", layers=4, head_norm=True, qkv_bias=False, query_heads=16)
    engine = engine_for(config, backend, pages=32, dtype=torch.float16)
    check_cold_and_reused(engine, random_ids(engine, 300))


@pytest.mark.parametrize(("dtype", "quantize"), [("bfloat16", None), ("float16", None), ("bfloat16", "fp8")])
def test_trained_weights_on_real_code(pocket_fim, backend, dtype, quantize):
    from tokenizers import Tokenizer

    engine = Engine.load(
        pocket_fim, "cuda", dtype, backend=backend, quantize=quantize, kv_memory_bytes=10**8, stall_timeout_s=60
    )
    ids = Tokenizer.from_file(str(pocket_fim / "tokenizer.json")).encode(Path(dataclasses.__file__).read_text()).ids
    check_cold_and_reused(engine, ids[3000:4500])


@pytest.mark.parametrize(
    ("config", "prompt_tokens"),
    [
        (named_config("Qwen2.5-Coder-0.5B"), 8192),
        (named_config("Qwen2.5-Coder-1.5B"), 8192),
        (named_config("laneformer-2b-it", context_tokens=8300, windowed_layers=frozenset()), 8192),
        (named_config("Qwen3-Coder-30B-A3B-Instruct-FP8", experts=Experts(16, 8, True)), 1100),
    ],
    ids=["head size 64", "head size 128", "head size 96", "experts"],
)
def test_long_contexts_pass_and_a_wrong_page_would_not(backend, config, prompt_tokens):
    engine = engine_for(config, backend, pages=prompt_tokens // 64 + 8)
    model = engine._model
    (text,) = kernel_check.random_texts(model, [prompt_tokens], passes=16)
    kernel_check.prefill(model, engine._backend, text)

    def error():
        return kernel_check.judge(
            model, text, kernel_check.decoded_logits(model, engine._backend, [text])[0]
        ).logit_error

    right = error()
    text.pages[10] = text.pages[11]
    wrong = error()
    print(f"logit error {right:.4f}, and {wrong:.4f} with a wrong page")
    assert right < kernel_check.TOLERANCE
    assert wrong > kernel_check.TOLERANCE


def test_the_last_positions_of_the_longest_context(backend):
    engine = engine_for(small_config(context_tokens=131_072), backend, pages=131_072 // 64 + 7)
    assert kernel_check.check_random(engine._model, engine._backend, [131_072 - 15], passes=16).passed


def test_a_sampled_answer_does_not_depend_on_where_launches_end(backend):
    engine = engine_for(named_config("Qwen2.5-Coder-0.5B"), backend, pages=32)
    prompt, options = random_ids(engine, 50), {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "seed": 1}
    whole = list(engine.generate(prompt, 300, user="one", **options))
    start = list(engine.generate(prompt, 100, user="two", **options))
    assert start + list(engine.generate(prompt + start, 200, user="two", **options)) == whole
    assert list(engine.generate(prompt, 20, **options | {"seed": 2})) != whole[:20]


def test_a_cancel_is_honoured_within_two_tokens(backend):
    engine = engine_for(named_config("Qwen2.5-Coder-1.5B"), backend, pages=32)
    recording, extra_passes = Recording(engine), []
    for _ in range(5):
        with engine.generate([1, 2, 3], 200) as generation:
            for _ in range(5):
                next(generation)
        assert torch.cuda.current_stream().query() and generation.finish_reason == "cancelled"
        extra_passes.append(int(recording.logits.isfinite().all(dim=1).sum()) - 5)
    assert sorted(extra_passes)[2] <= 2  # the median: this process may be descheduled before it cancels


def test_auto_takes_the_monokernel_and_little_memory_besides_weights_and_cache(pocket_fim):
    skip_unless_hopper()
    assert Engine.load(pocket_fim, "cuda", "auto", kv_memory_bytes=10**8).backend == "mono"
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before_bytes = torch.cuda.memory_reserved()
    engine = engine_for(named_config("Qwen2.5-Coder-7B", layers=4), "mono", pages=200)
    list(engine.generate(random_ids(engine, 8000), 8))
    model = engine._model
    assert torch.cuda.max_memory_reserved() - before_bytes - model.weights.size_bytes - model.kv.nbytes < 0.5e9


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
@pytest.mark.parametrize("family", ["dense", "experts", "lanes"])
def test_clean_under_the_sanitizer(tool, family):
    skip_unless_hopper()
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    # The CUDA bindings probe the driver for functions that it may lack, and that is no fault.
    options = [f"--tool={tool}", "--error-exitcode=9", "--report-api-errors=no"]
    command = ["compute-sanitizer", *options, sys.executable, "-m", "tests.kernels.sanitized", family]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0 and "decoded with mono and graph" in result.stdout, result.stdout + result.stderr

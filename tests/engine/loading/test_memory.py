"""The memory rule, on machines of made-up sizes."""

import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from kogd_engine import DeviceFaultError, Engine, MemoryTakenError, ModelTooLargeError
from kogd_engine.devices import working_on
from kogd_engine.loading import memory
from kogd_engine.loading.checkpoint import read_config
from kogd_engine.loading.memory import plan_pages
from kogd_engine.models.model import allocate_model
from kogd_engine.models.rope import Rope
from kogd_engine.models.sharding import shard_config
from kogd_engine.models.weights import allocate_weights
from tests.engine.checkpoints import early_refusal, edit_config, page_bytes, refusal

CONFIGS = Path(__file__).parents[3] / "bench" / "configs"
CPU, META = torch.device("cpu"), torch.device("meta")
GB = 10**9
MOE = "Qwen3-Coder-30B-A3B-Instruct"
NEXT = "Qwen3-Coder-Next"


@pytest.fixture
def set_memory(monkeypatch):
    def set_to(free_gb, total_gb):
        sizes = SimpleNamespace(available=int(free_gb * GB), total=int(total_gb * GB))
        monkeypatch.setattr(psutil, "virtual_memory", lambda: sizes)

    return set_to


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Qwen2.5-Coder-1.5B", 1_543_714_304),
        ("Qwen2.5-Coder-7B", 7_615_616_512),
        ("Llama-3.2-1B", 1_235_814_400),
        (MOE, 30_532_122_624),
        (NEXT, 79_674_391_296),
        ("laneformer-2b-it", 2_320_069_632),
    ],
)
def test_weights_take_their_published_size(name, parameters):
    weights = allocate_weights(read_config(CONFIGS / name), META, torch.float32)
    assert weights.size_bytes == 4 * parameters


@pytest.mark.parametrize(
    ("name", "free_gb", "asked_bytes", "kv_gb"),
    [
        ("Qwen2.5-Coder-1.5B", 80, None, 2.0),
        ("Llama-3.1-8B", 80, None, 18.25),  # one context of 131,072 tokens
        ("Llama-3.1-8B", 24, None, 3.72),  # half of what 16.06 GB of weights and 0.5 GB of working memory leave
        ("Llama-3.1-8B", 24, 7 * GB, 7.0),
    ],
)
def test_the_size_of_the_kv_cache(set_memory, name, free_gb, asked_bytes, kv_gb):
    set_memory(free_gb, 80)
    pages = plan_pages(read_config(CONFIGS / name), CPU, torch.bfloat16, asked_bytes)
    assert pages * page_bytes(CONFIGS / name) / 2 / GB == pytest.approx(kv_gb, abs=0.01)


@pytest.mark.parametrize(
    ("name", "total_gb", "options", "needed_gb", "cure"),
    [
        ("Qwen2.5-Coder-7B", 16, {}, 31.0, "Use --dtype bfloat16, with which its weights take 15.2 GB"),
        ("Qwen2.5-Coder-7B", 12, {}, 31.0, "Use --dtype bfloat16 --quantize fp8, with which its weights take 8.9 GB"),
        ("Qwen2.5-Coder-7B", 8, {}, 31.0, "Use --dtype bfloat16 --quantize int4, with which its weights take 5.2 GB"),
        ("Qwen2.5-Coder-7B", 5, {}, 31.0, "Choose a smaller model"),
        (
            "Qwen2.5-Coder-7B",
            16,
            {"kv_memory_bytes": 4 * GB},
            35.0,
            "Use --dtype bfloat16, with which its weights take 15.2 GB, and lower --kv-memory",
        ),
        (MOE, 48, {"dtype": "bfloat16"}, 61.6, "Use --quantize fp8, with which its weights take 32.1 GB"),
        (f"{MOE}-FP8", 24, {"dtype": "bfloat16"}, 32.7, "Use --quantize int4, with which its weights take 19.4 GB"),
        ("laneformer-2b-it", 4, {"dtype": "float16"}, 5.2, "Use --quantize fp8, with which its weights take 2.6 GB"),
    ],
)
def test_a_model_too_large_for_the_machine(set_memory, name, total_gb, options, needed_gb, cure):
    set_memory(total_gb, total_gb)
    message = early_refusal(CONFIGS / name, kind=ModelTooLargeError, **options)
    assert message.startswith(f"The model needs {needed_gb} GB of memory, and cpu has {total_gb}.0 GB. {cure}.")
    assert ("--tp" in message) == cure.startswith("Choose")


@pytest.mark.parametrize(
    ("name", "ranks", "total_gb", "pattern"),
    [
        (
            NEXT,
            1,
            150,
            "161.3 GB of memory,.*Use --quantize fp8.*--tp 2 it needs 81.5 GB on each, or 43.3 GB from an FP8",
        ),
        (f"{NEXT}-FP8", 1, 48, r"84.9 GB of memory,.*--tp 2 it needs 43.3 GB on each, or [\d.]+ GB from an INT4"),
        (NEXT, 2, 24, "81.5 GB of memory on each GPU,.*--tp 8 it needs 21.7 GB"),
        (NEXT, 8, 6, r"21.7 GB of memory on each GPU, and cuda has 6.0 GB. Choose a smaller model\.$"),
    ],
)
def test_a_card_that_is_too_small(monkeypatch, name, ranks, total_gb, pattern):
    monkeypatch.setattr(memory, "_memory_bytes", lambda device: (total_gb * GB, total_gb * GB))
    config = shard_config(read_config(CONFIGS / name), 0, ranks)
    message = refusal(plan_pages, config, torch.device("cuda"), torch.bfloat16, None, kind=ModelTooLargeError)
    assert re.match(f"The model needs {pattern}", message)


@pytest.mark.parametrize(("name", "cure"), [(NEXT, "Use --quantize int4"), (f"{NEXT}-FP8", "--tp 2 it needs 43.3 GB")])
def test_an_empty_80_gb_card_is_too_small_for_next_and_not_busy(monkeypatch, name, cure):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (84.47e9, 85.03e9))  # less the process's own context
    config = read_config(CONFIGS / name)
    assert cure in refusal(plan_pages, config, torch.device("cuda"), torch.bfloat16, None, kind=ModelTooLargeError)


def test_ranks_on_a_cpu_share_its_memory(set_memory):
    config = shard_config(read_config(CONFIGS / "Llama-3.1-8B"), 0, 2)
    set_memory(12, 12)
    assert plan_pages(config, CPU, torch.bfloat16, None)
    assert "needs 18.2 GB" in refusal(plan_pages, config, CPU, torch.bfloat16, None, 2, kind=ModelTooLargeError)


@pytest.mark.parametrize(("asked_bytes", "slots"), [(None, 76), (GB, 17), (20 * 10**6, 12)])
def test_snapshots_come_out_of_the_kv_memory(set_memory, monkeypatch, asked_bytes, slots):
    set_memory(150, 150)
    monkeypatch.setattr(Rope, "table", lambda rope, positions, *sizes: torch.empty(positions, 0))  # it takes seconds
    config = read_config(CONFIGS / f"{NEXT}-FP8")
    model = allocate_model(config, plan_pages(config, CPU, torch.bfloat16, asked_bytes), META, torch.bfloat16)
    assert model.state_slots == slots
    if asked_bytes:
        assert model.kv.nbytes + model.states[:, 12:].nbytes + model.convolution_states[:, 12:].nbytes <= asked_bytes
    else:
        assert model.context_tokens == 262_144


@pytest.mark.parametrize(("name", "asked_gb"), [(f"{NEXT}-FP8", 12), (MOE, 15), ("Llama-3.1-8B", 30)])
def test_a_kv_memory_is_refused_unless_all_that_grows_with_it_fits(set_memory, name, asked_gb):
    set_memory(150, 150)
    config, arguments = read_config(CONFIGS / name), (CPU, torch.bfloat16, asked_gb * GB)
    with META:
        model = allocate_model(config, plan_pages(config, *arguments), META, torch.bfloat16)
    held_bytes = model.weights.size_bytes + sum(part.nbytes for part in vars(model).values() if torch.is_tensor(part))
    needed_gb = (held_bytes + memory.working_bytes(config)) / GB
    set_memory(needed_gb - 0.001, 150)
    assert "lower --kv-memory" in refusal(plan_pages, config, *arguments, kind=MemoryTakenError)
    set_memory(needed_gb + 0.1, 150)  # the last snapshot may be paid for only in part
    assert plan_pages(config, *arguments) == model.page_count


def test_room_is_kept_for_the_matrices_that_a_prefill_dequantises():
    plain, quantised = (
        memory.working_bytes(read_config(CONFIGS / "Qwen2.5-Coder-7B", name)) for name in (None, "int4")
    )
    assert quantised - plain == 2 * 3584 * (4608 + 3584 + 3 * 18944)  # one layer in 16 bits


def test_fp8_is_advised_only_where_it_would_load(set_memory, tmp_path):
    folder = shutil.copytree(CONFIGS / "Qwen2.5-Coder-7B", tmp_path / "model")
    set_memory(12, 80)
    assert "End that work, or use --quantize fp8" in early_refusal(folder, dtype="bfloat16", kind=MemoryTakenError)
    edit_config(folder, intermediate_size=18945)
    assert "--quantize" not in early_refusal(folder, dtype="bfloat16", kind=MemoryTakenError)


def test_a_kv_cache_too_large_for_the_machine(set_memory, checkpoint):
    set_memory(15, 16)
    assert "Lower --kv-memory" in refusal(Engine.load, checkpoint, kv_memory_bytes=16 * GB, kind=ModelTooLargeError)


def test_memory_that_other_work_holds(set_memory, checkpoint):
    set_memory(0.3, 16)
    assert "other work leaves 300 MB free" in refusal(Engine.load, checkpoint, kind=MemoryTakenError)
    set_memory(1, 16)
    assert Engine.load(checkpoint).context_tokens == 700


def test_a_context_longer_than_memory_is_cut_to_the_cache(set_memory, folder):
    set_memory(0.51, 16)
    edit_config(folder, max_position_embeddings=10**9)
    engine = Engine.load(folder)
    assert 256 <= engine.context_tokens == engine._core.model.page_count * 64 < 10_000


def test_an_allocation_that_fails_despite_the_plan(set_memory, checkpoint):
    set_memory(10**10, 10**10)
    message = refusal(Engine.load, checkpoint, kv_memory_bytes=2**60, kind=MemoryTakenError)
    assert "cpu ran out of memory" in message


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2 GiB"), MemoryTakenError),
        (torch.AcceleratorError("CUDA error: out of memory"), MemoryTakenError),
        (RuntimeError("MPS backend out of memory"), MemoryTakenError),
        (torch.AcceleratorError("CUDA error: an illegal memory access\nSearch for it"), DeviceFaultError),
        (RuntimeError("a bug, which keeps its traceback"), RuntimeError),
    ],
)
def test_device_errors_are_told_apart(error, kind):
    with pytest.raises(kind), working_on(CPU):
        raise error

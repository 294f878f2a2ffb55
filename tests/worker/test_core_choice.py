"""Which core `auto` takes, which model it then chooses, and how much context that model is sent."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from kogd.config.settings import load_command, load_settings
from kogd.providers.local.context_budget import context_bytes
from kogd.worker import core_choice, llama_loader, loading
from kogd_engine import EngineError
from kogd_engine.llama import devices, library
from kogd_engine.llama.core import LlamaCore
from kogd_engine.llama.devices import LlamaDevice
from tests.daemon.harness import ROOT

VULKAN = LlamaDevice("Vulkan0", "a discrete card", handle=1)
INTEGRATED = LlamaDevice("Vulkan0", "an integrated one", handle=1, is_integrated=True)
METAL = LlamaDevice("MTL0", "Apple's", handle=1, is_integrated=True)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("KOGD_HOME", str(tmp_path))
    monkeypatch.setattr(core_choice, "_GPU_DRIVER_FILES", ())
    return lambda **flags: load_command(load_settings(flags))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, True),
        ({"device": "mps"}, True),
        ({"quantize": "int8", "model": str(ROOT / "tests/pocket_fim")}, True),
        ({"model": str(ROOT / "tests/engine/laneformer-tiny")}, False),
        ({"model": str(ROOT / "bench/configs/Qwen3-Coder-30B-A3B-Instruct")}, False),
        ({"backend": "torch"}, False),
        ({"tp": "2"}, False),
        ({"dtype": "float32"}, False),
        ({"quantize": "fp8"}, False),
    ],
)
def test_with_both_installed_and_no_gpu_llama_serves_all_that_it_can(command, flags, expected):
    assert core_choice.uses_llama(command(**flags)) == expected


def test_one_core_alone_is_taken_and_a_cpu_too_old_for_the_wheel_stays_on_torch(command):
    with mock.patch.object(library, "is_installed", return_value=False):
        assert not core_choice.uses_llama(command())
    with mock.patch.object(library, "library", side_effect=EngineError("This CPU lacks AVX2.")):
        assert not core_choice.uses_llama(command())
    with mock.patch.object(core_choice, "has_torch", return_value=False):
        with pytest.raises(EngineError, match="does not take --dtype float32"):
            loading.load_engine(command(dtype="float32"), print)
        with pytest.raises(EngineError, match="needs PyTorch"):
            loading.load_engine(command(backend="mono"), print)


@pytest.mark.parametrize(
    ("torch_sees", "obstacle", "gpus", "expected"),
    [
        (torch.device("cuda"), None, [VULKAN], False),
        (torch.device("cuda"), "the card is too old", [VULKAN], True),
        (torch.device("cuda"), "the card is too old", [], False),
        (EngineError("The driver is too old."), None, [VULKAN], True),
        (EngineError("The driver is too old."), None, [], False),  # so that the user hears of it
        (torch.device("cpu"), None, [], True),
    ],
)
def test_a_gpu_goes_to_llama_only_if_kogds_kernels_cannot_use_it(
    command, tmp_path, torch_sees, obstacle, gpus, expected
):
    with (
        mock.patch.object(core_choice, "_GPU_DRIVER_FILES", [tmp_path]),
        mock.patch("kogd_engine.devices.auto_device"),
        mock.patch("kogd_engine.devices.resolve_device", side_effect=[torch_sees]),
        mock.patch("kogd_engine.backends.requirements.triton_obstacle", return_value=obstacle),
        mock.patch.object(devices, "gpus", return_value=gpus),
    ):
        assert core_choice.uses_llama(command()) == expected


@pytest.mark.parametrize(
    ("gpus", "threads", "memory_gb", "size"),
    [
        ([], 4, 32, "0.5B"),
        ([], 8, 8, "0.5B"),
        ([], 8, 16, "1.5B"),
        ([INTEGRATED], 4, 16, "0.5B"),
        ([METAL], 4, 8, "1.5B"),
        ([VULKAN], 2, 4, "1.5B"),
    ],
)
def test_auto_sizes_the_model_by_the_machine(command, gpus, threads, memory_gb, size):
    with (
        mock.patch.object(devices, "gpus", return_value=gpus),
        mock.patch.object(llama_loader, "thread_count", return_value=threads),
        mock.patch.object(LlamaDevice, "memory_bytes", return_value=(0, memory_gb * 10**9)),
        mock.patch.object(LlamaCore, "load", side_effect=InterruptedError) as load,
        pytest.raises(InterruptedError),
    ):
        loading.load_engine(command(), print)
    assert f"Qwen2.5-Coder-{size}" in load.call_args.args[0]


@pytest.mark.parametrize(
    ("tokens_per_s", "chosen_tokens", "expected_bytes"),
    [(20, None, 2048), (440, None, 4096), (470, None, 4096), (9000, None, 16384), (20, 3000, 9000), (None, 200, 600)],
)
def test_the_context_follows_the_prefill_rate_unless_it_is_set(tokens_per_s, chosen_tokens, expected_bytes):
    assert context_bytes(SimpleNamespace(prefill_tokens_per_s=tokens_per_s), chosen_tokens) == expected_bytes

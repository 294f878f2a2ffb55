"""A GPU that PyTorch cannot use is an error with its cure. The machines are made up, down to their `nvidia-smi`."""

import pytest
import torch

from kogd_engine import gpu_support
from kogd_engine.devices import auto_device, resolve_device
from tests.engine.checkpoints import refusal

CARD = "550.127.05, NVIDIA GeForce RTX 4090"
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def describe(smi_says, cuda="13.0", has_driver=True, visible=None):
        if smi_says is not None:
            (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{smi_says}'\n")
            program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        monkeypatch.setattr(gpu_support, "_DRIVER_DEVICE", tmp_path if has_driver else tmp_path / "none")
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: int(smi_says == CARD))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return describe


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"smi_says": CARD}, "RTX 4090: CUDA 13.0 needs driver 580 or later, and this one is 550.127.05. Upgrade"),
        ({"smi_says": CARD, "cuda": None}, "built without CUDA. Install a CUDA build"),
        ({"smi_says": CARD, "cuda": "12.8", "visible": "3"}, "CUDA_VISIBLE_DEVICES, which is '3'"),
        ({"smi_says": CARD, "cuda": "12.8"}, "/dev/nvidia*"),
        ({"smi_says": MISMATCH}, "version mismatch'. Restart"),
    ],
)
def test_a_card_that_torch_does_not_see_is_an_error_with_its_cure(machine, facts, words):
    machine(**facts)
    for message in (refusal(auto_device), refusal(resolve_device, "cuda")):
        assert words in message and "set the device to cpu" in message
    assert resolve_device("cpu").type == "cpu"


@pytest.mark.parametrize(
    "facts",
    [
        {"smi_says": None, "has_driver": False},
        {"smi_says": "NVIDIA-SMI has failed because it could not reach the driver", "has_driver": False},
        {"smi_says": CARD, "visible": ""},
        {"smi_says": CARD, "visible": "-1"},
    ],
)
def test_with_no_card_or_one_that_the_user_hid_the_cpu_serves(machine, facts):
    machine(**facts)
    assert auto_device() == "cpu"


@pytest.mark.parametrize(
    ("capability", "targets", "is_usable"),
    [
        ((6, 1), "sm_75 sm_80 sm_90 compute_120", False),
        ((8, 9), "sm_75 sm_86 sm_90", True),
        ((12, 0), "sm_80 sm_90 sm_100", False),
        ((12, 0), "sm_80 compute_90", True),
        ((10, 3), "sm_100a", False),
        ((9, 0), "sm_90a", True),
    ],
)
def test_a_card_that_torch_has_no_kernels_for_is_named(monkeypatch, capability, targets, is_usable):
    monkeypatch.setattr(torch.version, "hip", None)
    answers = {"is_available": True, "device_count": 1, "get_arch_list": targets.split()}
    for name, answer in (answers | {"get_device_capability": capability, "get_device_name": "Card X"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *arguments, answer=answer: answer)
    if is_usable:
        assert resolve_device("cuda") == torch.device("cuda", 0)
    else:
        assert f"no kernels for Card X, which is sm_{capability[0]}{capability[1]}" in refusal(resolve_device, "cuda")

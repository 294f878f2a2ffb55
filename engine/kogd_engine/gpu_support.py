"""Why PyTorch cannot use a GPU that the machine has, and the cure."""

import os
import re
import subprocess
from pathlib import Path

import torch

from kogd_engine.errors import EngineError

_MIN_DRIVER = {12: 525, 13: 580}  # by CUDA's major version
_DRIVER_DEVICE = Path("/dev/nvidiactl")  # exists where NVIDIA's kernel module has found a card
_NVIDIA_SMI_TIMEOUT_S = 30
_OR_THE_CPU = "To use the CPU meanwhile, set the device to cpu."


def require_no_hidden_gpu() -> None:
    """For when PyTorch sees no GPU. Raises if there is an NVIDIA card all the same, unless the user has hidden it."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and (not visible or visible.startswith("-") or visible.lower() in ("none", "nodevfiles")):
        return
    if fault := _hidden_gpu_fault(visible):
        raise EngineError(f"{fault} {_OR_THE_CPU}")


def require_kernels(device: torch.device) -> None:
    """Raises if this build of PyTorch holds no code that the card can run."""
    targets = torch.cuda.get_arch_list()
    if torch.version.hip is not None or not targets:
        return
    capability = torch.cuda.get_device_capability(device)
    if not any(_runs_on(target, capability) for target in targets):
        raise EngineError(
            f"PyTorch {torch.__version__} has no kernels for {torch.cuda.get_device_name(device)}, which is "
            f"sm_{capability[0]}{capability[1]}; it was built for {', '.join(targets)}. Install a build of torch that "
            f"includes this card (see pytorch.org). {_OR_THE_CPU}"
        )


def _runs_on(target: str, capability: tuple[int, int]) -> bool:
    """Machine code (sm_) runs on later cards of its major version, PTX (compute_) on all later ones, `a` on one."""
    kind, number, suffix = re.split(r"_(\d+)", target)
    built_for = divmod(int(number), 10)
    if suffix == "a":
        return built_for == capability
    return built_for <= capability and (kind == "compute" or built_for[0] == capability[0])


def _hidden_gpu_fault(visible: str | None) -> str | None:
    command = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader"]
    try:
        query = subprocess.run(command, capture_output=True, text=True, timeout=_NVIDIA_SMI_TIMEOUT_S)
    except OSError:
        return None
    except subprocess.TimeoutExpired:
        return "PyTorch sees no GPU, and nvidia-smi hangs. Restart the machine."
    answer = (query.stdout + query.stderr).strip().partition("\n")[0]
    if (card := re.fullmatch(r"((\d+)[\d.]*), (.+)", answer)) is None:
        if not _DRIVER_DEVICE.exists():  # the driver's tools are installed, but there is no card
            return None
        return f"PyTorch sees no GPU, and nvidia-smi says {answer!r}. Restart the machine, or reinstall the driver."
    driver, driver_major, name = card.groups()
    cause = f"PyTorch {torch.__version__} cannot use this machine's {name}"
    if torch.version.cuda is None:
        return f"{cause}, because it was built without CUDA. Install a CUDA build of torch."
    least_driver = _MIN_DRIVER.get(int(torch.version.cuda.partition(".")[0]), max(_MIN_DRIVER.values()))
    if int(driver_major) < least_driver:
        return (
            f"{cause}: CUDA {torch.version.cuda} needs driver {least_driver} or later, and this one is {driver}. "
            "Upgrade the driver, or install a build of torch for an older CUDA (see pytorch.org)."
        )
    if visible is not None:
        return f"{cause}. Check that CUDA_VISIBLE_DEVICES, which is {visible!r}, names a card of `nvidia-smi -L`."
    return f"{cause}, with driver {driver}. Check that you may open /dev/nvidia*, or restart the machine."

"""The doctor's check of the GPUs, which needs no model."""

from kogd.config.settings import Settings
from kogd.doctor.findings import Finding
from kogd_engine.backends.requirements import triton_obstacle
from kogd_engine.devices import TORCH_VERSION, auto_device, gpu_count
from kogd_engine.diagnostics.inspection import describe_gpus, gpu_memory_bytes

_NO_GPU = "PyTorch sees no GPU; if there is one, check its driver and CUDA_VISIBLE_DEVICES"


def first_gpu_bytes(settings: Settings) -> int | None:
    """The memory of the CUDA GPU that a second model would take, if there is one."""
    kind, _, listed = settings.device.partition(":")
    if kind not in ("auto", "cuda") or auto_device() != "cuda":
        return None
    return gpu_memory_bytes(int(listed.partition(",")[0] or 0))


def check_gpu(settings: Settings) -> Finding:
    kind, _, listed = settings.device.partition(":")
    if kind == "cpu":
        return Finding("skip", "the setting device is cpu")
    found = auto_device()
    if kind not in ("auto", found):
        return Finding("FAIL", f"the setting device is {settings.device}, but {_NO_GPU}")
    if found == "cpu":
        return Finding("note", f"a model here would run slowly, on the CPU, because {_NO_GPU}")
    if found == "mps":
        return Finding("ok", f"Apple's GPU, through PyTorch {TORCH_VERSION}")
    count = gpu_count()
    numbers = [int(number) for number in listed.split(",")] if listed else list(range(count))
    if max(numbers) >= count:
        return Finding("FAIL", f"there is no cuda:{max(numbers)}; set device to GPUs from 0 to {count - 1}")
    if settings.replicas > len(numbers):
        return Finding("FAIL", f"{settings.replicas} replicas need a GPU each; set replicas to {len(numbers)} or fewer")
    if (ranks := settings.replicas * settings.tp) > len(numbers):
        return Finding("FAIL", f"{ranks} ranks need a GPU each; set tp to {len(numbers) // settings.replicas} or fewer")
    facts = f"{describe_gpus(numbers, ranks)}; PyTorch {TORCH_VERSION}"
    if (obstacle := triton_obstacle()) is not None:
        return Finding("note", f"{facts}; only the slowest back end can run, because {obstacle}")
    return Finding("ok", facts)

"""What the worker may find out about a checkpoint before loading it, and about the machine's GPUs."""

from dataclasses import dataclass
from pathlib import Path

import torch

from kogd_engine.devices import resolve_device, resolve_dtype, working_on
from kogd_engine.gpu_support import require_kernels
from kogd_engine.loading.checkpoint import read_config
from kogd_engine.loading.memory import roomier_kv_bytes
from kogd_engine.loading.sources import fetch_description, needs_download
from kogd_engine.models.config import ModelConfig
from kogd_engine.models.sharding import shard_config


@dataclass(frozen=True)
class Checkpoint:
    """A model's files, before any of it is loaded."""

    folder: Path
    config: ModelConfig
    model: str

    @classmethod
    def open(cls, model: str, quantize: str | None) -> "Checkpoint":
        folder = fetch_description(model)
        return cls(folder, read_config(folder, quantize), model)

    def needs_download(self) -> bool:
        return needs_download(self.model, self.folder)

    def roomier_kv_bytes(self, tokens: int, device: str, dtype: str, *, ranks: int, sharers: int) -> int | None:
        config, torch_device = shard_config(self.config, 0, ranks), resolve_device(device)
        with working_on(torch_device):
            return roomier_kv_bytes(config, torch_device, resolve_dtype(dtype, torch_device, config), tokens, sharers)


def gpu_memory_bytes(number: int) -> int:
    return int(torch.cuda.get_device_properties(number).total_memory)


def describe_gpus(numbers: list[int], used: int) -> str:
    """Names these GPUs and their free memory. Raises if PyTorch has no kernels for one of the first `used`."""
    for number in numbers[:used]:
        require_kernels(torch.device("cuda", number))
    descriptions = []
    for number in numbers:
        (free_bytes, total_bytes), name = torch.cuda.mem_get_info(number), torch.cuda.get_device_name(number)
        descriptions.append(f"cuda:{number} is {name} with {free_bytes / 1e9:.1f} of {total_bytes / 1e9:.1f} GB free")
    return ", ".join(descriptions)

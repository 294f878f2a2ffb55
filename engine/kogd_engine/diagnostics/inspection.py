"""What kogd's worker may know of a model beyond `Engine`'s public face, to check it and to give advice."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from kogd_engine.api import Engine
from kogd_engine.backends.contract import Backend
from kogd_engine.backends.torch.backend import TorchBackend
from kogd_engine.devices import auto_device, resolve_device, resolve_dtype, working_on
from kogd_engine.diagnostics.kernel_check import ROUTING_TOLERANCE, TOLERANCE, Verdict, check_text
from kogd_engine.gpu_support import require_kernels
from kogd_engine.loading.checkpoint import check_checkpoint, weight_files
from kogd_engine.loading.hub import fetch_description
from kogd_engine.loading.memory import roomier_kv_bytes
from kogd_engine.models.config import ModelConfig
from kogd_engine.models.model import LoadedModel
from kogd_engine.models.registry import read_config
from kogd_engine.models.sharding import shard_config
from kogd_engine.models.weights import allocate_weights

__all__ = [
    "ROUTING_TOLERANCE",
    "TOLERANCE",
    "Checkpoint",
    "Verdict",
    "auto_device",
    "card_memory_bytes",
    "check_backend",
    "config_of",
    "parameter_count",
    "require_kernels",
    "shortfalls",
]


@dataclass(frozen=True)
class Checkpoint:
    """A model's files, before any of it is loaded."""

    folder: Path
    config: ModelConfig
    is_from_hub: bool

    @classmethod
    def open(cls, model: str, quantize: str | None) -> "Checkpoint":
        folder = fetch_description(model)
        return cls(folder, read_config(folder, quantize), is_from_hub=folder != Path(model).expanduser())

    def needs_download(self) -> bool:
        return self.is_from_hub and not all(path.exists() for path in weight_files(self.folder))

    def unexpected_tensors(self) -> list[str]:
        """Raises for tensors that are missing or misshapen."""
        return check_checkpoint(self.folder, self.config)

    def roomier_kv_bytes(self, tokens: int, device: str, dtype: str, *, ranks: int, sharers: int) -> int | None:
        config, torch_device = shard_config(self.config, 0, ranks), resolve_device(device)
        with working_on(torch_device):
            return roomier_kv_bytes(config, torch_device, resolve_dtype(dtype, torch_device, config), tokens, sharers)


def config_of(engine: Engine) -> ModelConfig:
    return engine._model.config.whole


def parameter_count(config: ModelConfig) -> int:
    weights = allocate_weights(dataclasses.replace(config.whole, is_fp8=False), torch.device("meta"), torch.float32)
    return weights.size_bytes // torch.float32.itemsize


def card_memory_bytes(engine: Engine) -> int | None:
    """None where the engine is not on a CUDA GPU."""
    device = engine._model.device
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None


def shortfalls(engine: Engine, prompt: Sequence[int], continuation: Sequence[int]) -> list[float]:
    """For each id of the continuation, how far its logit lies below the best one, in plain PyTorch."""
    logits = engine.logits([*prompt, *continuation[:-1]])[len(prompt) - 1 :].cpu()
    return (logits.max(dim=1).values - logits[range(len(continuation)), list(continuation)]).tolist()


def check_backend(engine: Engine, ids: Sequence[int], passes: int, *, plain: bool = False) -> Verdict:
    """Judges the engine's back end, or with `plain` PyTorch in the same dtype, which shows what rounding alone costs.

    It overwrites the KV cache behind the prefix cache's back, so the engine must not generate again.
    """
    return engine._leader.run(_Check(list(ids), passes, plain))


@dataclass(frozen=True)
class _Check:
    ids: list[int]
    passes: int
    is_plain: bool

    def __call__(self, model: LoadedModel, backend: Backend) -> Verdict:
        return check_text(model, TorchBackend(model) if self.is_plain else backend, self.ids, self.passes)

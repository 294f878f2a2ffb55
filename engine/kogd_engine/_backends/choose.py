"""Picks the fastest back end that can run, and says why."""

import math
import subprocess
from dataclasses import dataclass

import torch

from kogd_engine._backends import Backend
from kogd_engine._backends.requirements import graph_obstacle, mono_obstacle
from kogd_engine._backends.torch_backend import TorchBackend
from kogd_engine._config import ModelConfig
from kogd_engine._devices import working_on
from kogd_engine._errors import EngineError, first_line
from kogd_engine._model import Model
from kogd_engine._progress import Progress

_NAMES = ("auto", "mono", "graph", "torch")  # the fastest first


@dataclass(frozen=True)
class BackendRequest:
    name: str = "auto"
    stall_timeout_s: float = 10.0

    def __post_init__(self) -> None:
        if self.name not in _NAMES:
            raise EngineError(f"The back end {self.name!r} is unknown. Choose one of: {', '.join(_NAMES)}.")
        if not 0 < self.stall_timeout_s < math.inf:
            raise EngineError(f"The stall timeout must be above 0 seconds, not {self.stall_timeout_s}.")

    def resolve(self, config: ModelConfig, device: torch.device, dtype: torch.dtype) -> tuple[str, str]:
        """The back end's name and the reason for it. One that was asked for by name is never swapped."""
        if self.name == "torch":
            return "torch", "it was asked for"
        if obstacle := graph_obstacle(config, device, dtype):
            fastest, reason = "torch", f"mono and graph cannot run: {obstacle}"
        elif self.name == "graph":
            fastest = "graph"
        elif obstacle := mono_obstacle(config, device):
            fastest, reason = "graph", f"mono cannot run: {obstacle}"
        else:
            fastest, reason = "mono", f"it is the fastest, and {torch.cuda.get_device_name(device)} can run it"
        if self.name == "auto":
            return fastest, reason
        if self.name != fastest:
            raise _refusal(self.name, obstacle)
        return fastest, "it was asked for"


def start_backend(model: Model, request: BackendRequest, progress: Progress) -> tuple[Backend, str, str]:
    """The back end, its name and the reason for it. All ranks take the slowest that any of them has to."""
    offers = model.group.collect(request.resolve(model.config, model.device, model.dtype))
    rank, (name, reason) = max(enumerate(offers), key=lambda offer: _NAMES.index(offer[1][0]))
    reason = f"on rank {rank}, {reason}" if rank else reason
    model.group.use_device(model.device)
    if name == "torch":
        return TorchBackend(model), name, reason
    try:
        with working_on(model.device), torch.inference_mode(False):
            return _start_on_gpu(model, name, request.stall_timeout_s, progress), name, reason
    except subprocess.CalledProcessError as error:
        # A compiler and Python.h were found, so what is missing is the C library's or the driver's files.
        obstacle = f"Triton cannot build with {error.cmd[0]} (install the packages build-essential and python3-dev)"
        if model.group.size > 1:  # the others may have gone on, into a collective
            raise EngineError(f"The {name} back end cannot run: {obstacle}. Use --backend torch meanwhile.") from error
        if request.name != "auto":
            raise _refusal(name, obstacle) from error
        return TorchBackend(model), "torch", f"mono and graph cannot run: {obstacle}"


def _start_on_gpu(model: Model, name: str, stall_timeout_s: float, progress: Progress) -> Backend:
    # Imported late: Triton and NVRTC come only with PyTorch's GPU builds.
    from kogd_engine._backends.graph_backend import GraphBackend
    from kogd_engine._backends.graphs import Graphs

    if name == "graph":
        return GraphBackend(Graphs(model, progress, decodes=True))
    from kogd_engine._backends.mono_backend import MonoBackend, specialise
    from kogd_kernels.mono.compiler import KernelError
    from kogd_kernels.mono.module import CudaModule

    graphs = Graphs(model, progress, decodes=False)
    try:
        return MonoBackend(model, graphs.prefill, CudaModule(specialise(model)), stall_timeout_s)
    except KernelError as error:
        raise EngineError(f"The monokernel cannot be built here ({first_line(error)}). Use --backend graph.") from error


def _refusal(name: str, obstacle: str | None) -> EngineError:
    return EngineError(f"The {name} back end cannot run: {obstacle}. Use --backend auto meanwhile.")

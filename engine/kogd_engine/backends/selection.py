"""Picks the fastest back end that can run, and says why."""

import math
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch

from kogd_comm.collectives import Group, NoPeerMemoryError
from kogd_engine.backends.contract import Backend
from kogd_engine.backends.requirements import graph_obstacle, mono_obstacle
from kogd_engine.backends.torch.backend import TorchBackend
from kogd_engine.core import Progress
from kogd_engine.devices import working_on
from kogd_engine.errors import EngineError, first_line
from kogd_engine.models.config import ModelConfig
from kogd_engine.models.model import LoadedModel

Result = TypeVar("Result")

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
        """Returns the back end's name and the reason for it. One that the user named is refused, never replaced."""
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


class _MonoUnusableError(Exception):
    """The monokernel cannot be built, launched or connected to its peers. Every rank raises it, for the same reason."""


def start_backend(model: LoadedModel, request: BackendRequest, progress: Progress) -> tuple[Backend, str, str]:
    """Returns the back end, its name and the reason for it. If one rank needs a slower one, all ranks take that."""
    group = model.group
    offers = group.collect(request.resolve(model.config, model.device, model.dtype))
    rank, (name, reason) = max(enumerate(offers), key=lambda offer: _NAMES.index(offer[1][0]))
    reason = f"on rank {rank}, {reason}" if rank else reason
    try:
        with working_on(model.device), torch.inference_mode(False):
            group.use_device(model.device)
            if name == "mono":
                try:
                    return _start_mono(model, request.stall_timeout_s, progress), name, reason
                except (NoPeerMemoryError, _MonoUnusableError) as obstacle:
                    if request.name != "auto":
                        raise _refusal(name, str(obstacle)) from None
                    name, reason = "graph", f"mono cannot run: {obstacle}"
            return (_start_graph(model, progress) if name == "graph" else TorchBackend(model)), name, reason
    except subprocess.CalledProcessError as error:
        # A compiler and Python.h were found, so what is missing is the C library's or the driver's files.
        cause = f"Triton cannot build with {error.cmd[0]} (install the packages build-essential and python3-dev)"
        if request.name != "auto" or group.size > 1:  # other ranks may already be waiting in a collective
            raise _refusal(name, cause, "auto" if group.size == 1 else "torch") from error
        return TorchBackend(model), "torch", f"mono and graph cannot run: {cause}"


def _start_graph(model: LoadedModel, progress: Progress) -> Backend:
    # Imported late: Triton and NVRTC come only with PyTorch's GPU builds.
    from kogd_engine.backends.graph.backend import GraphBackend

    return GraphBackend(model, progress, decodes=True)


def _start_mono(model: LoadedModel, stall_timeout_s: float, progress: Progress) -> Backend:
    from kogd_engine.backends.graph.backend import GraphBackend
    from kogd_engine.backends.mono import peer_links
    from kogd_engine.backends.mono.backend import MonoBackend, specialise
    from kogd_kernels.mono.module import CudaModule

    group, device = model.group, model.device
    module = _on_all_ranks(group, "built", lambda: CudaModule(specialise(model)))
    peers = None
    if group.size > 1:
        self_test = _on_all_ranks(group, "built", lambda: CudaModule(peer_links.self_test_specialisation(group.size)))
        if failure := peer_links.self_test(self_test, group, device, stall_timeout_s):
            raise _MonoUnusableError(failure)
        peers = peer_links.connect(module, group, device)
    backend = MonoBackend(model, GraphBackend(model, progress, decodes=False).prefill, module, stall_timeout_s, peers)
    group.collect(None)  # a barrier: a rank that is still compiling would look like a stall to the others' kernels
    _on_all_ranks(group, "launched", backend.trial_launch)
    return backend


def _on_all_ranks(group: Group, verb: str, step: Callable[[], Result]) -> Result:
    """Runs a step of the monokernel's start-up. If it fails on one rank, it fails on all."""
    from kogd_kernels.mono.compiler import KernelError

    failure = None
    try:
        result = step()
    except KernelError as error:
        failure = first_line(error)
    if cause := next(filter(None, group.collect(failure)), None):
        raise _MonoUnusableError(f"the monokernel cannot be {verb} here ({cause})")
    return result


def _refusal(name: str, obstacle: str | None, instead: str = "auto") -> EngineError:
    return EngineError(f"The {name} back end cannot run: {obstacle}. Use --backend {instead} meanwhile.")

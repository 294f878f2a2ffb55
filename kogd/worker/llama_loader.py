"""Loads the core on llama.cpp."""

from kogd.config.paths import cache_folder
from kogd.worker.core_choice import torch_only_setting
from kogd.worker.core_loader import hooked, team_tokens
from kogd_comm.wire.worker_messages import Load
from kogd_engine import EngineError
from kogd_engine.core import EngineCore, Progress
from kogd_engine.llama.core import LlamaCore
from kogd_engine.llama.devices import find_device
from kogd_engine.llama.threads import thread_count

# Three times the weights of the 0.5B need about three times the cores for the same wait.
_FAST_CPU_THREADS = 8
_ROOMY_MEMORY_BYTES = 12 * 10**9  # on a machine of 8 GB, an editor and a browser leave little


class LlamaLoader:
    wants_8_bits = True
    refactor_kv_bytes: int | None = None  # the default, since a laptop has no gigabytes to spare

    def __init__(self, command: Load) -> None:
        if setting := torch_only_setting(command):
            raise EngineError(
                f"The llama back end does not take {setting}. Leave that out, and name a GGUF file if you want "
                'another type; or install kogd with ".[engine]" and use `--backend torch`.'
            )
        device = find_device(command.device, command.process_index)
        self.device, self.is_gpu = device.name, device.is_fast_gpu
        is_roomy = device.memory_bytes()[1] >= _ROOMY_MEMORY_BYTES
        self.is_fast = self.is_gpu or (thread_count(command.process_count) >= _FAST_CPU_THREADS and is_roomy)

    def load(self, model: str, command: Load, progress: Progress) -> EngineCore:
        return hooked(LlamaCore.load)(
            model,
            device=command.device,
            cache_folder=cache_folder(),
            kv_memory_bytes=command.kv_memory_bytes,
            wanted_cache_tokens=team_tokens(command),
            replica=command.process_index,
            replicas=command.process_count,
            progress=progress,
        )

"""What the choice of a model needs to know of a core: where it will run, and how to load it."""

import os
import pkgutil
from collections.abc import Callable
from typing import Protocol

from kogd_comm.wire.worker_messages import Load
from kogd_engine.core import EngineCore, Progress

# Private, for the benchmarks: `module:function`, called in place of the core's own `load` on a lone rank.
LOADER_VARIABLE = "_KOGD_ENGINE_LOADER"

_TOKENS_PER_USER = 16_384  # of a team's KV cache: a few files' prompts


class CoreLoader(Protocol):
    device: str
    is_gpu: bool  # one that is much faster than a CPU
    is_fast: bool  # enough to complete with a model of 1.5B parameters
    wants_8_bits: bool  # whether it runs them faster than 16
    refactor_kv_bytes: int | None  # `auto` takes a refactoring model only if this fits beside it

    def load(self, model: str, command: Load, progress: Progress) -> EngineCore: ...


def hooked(load: Callable[..., EngineCore]) -> Callable[..., EngineCore]:
    return pkgutil.resolve_name(hook) if (hook := os.environ.get(LOADER_VARIABLE)) else load


def team_tokens(command: Load) -> int:
    """How many tokens each replica should cache for a team's users. 0 where the core's default will do."""
    is_for_team = command.kv_memory_bytes is None and command.purpose == "complete" and command.users > 1
    return -(-command.users // command.replicas) * _TOKENS_PER_USER if is_for_team else 0

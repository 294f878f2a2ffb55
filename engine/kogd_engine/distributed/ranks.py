"""An engine over several ranks. Rank 0 gets the `Engine`; the others only follow it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from kogd_comm.collectives import Group
from kogd_engine.api import Engine
from kogd_engine.backends.selection import BackendRequest, start_backend
from kogd_engine.distributed.broadcast import run_follower
from kogd_engine.errors import EngineError
from kogd_engine.loading.hub import fetch_description
from kogd_engine.loading.loader import LoadRequest, load_model
from kogd_engine.models.model import LoadedModel
from kogd_engine.models.registry import read_config
from kogd_engine.models.sharding import working_rank_counts
from kogd_engine.progress import Progress, no_progress


def rank_counts(model: str, quantize: str | None) -> list[int]:
    """Those over which the model can be split."""
    return working_rank_counts(read_config(fetch_description(model), quantize))


def load_leading(
    group: Group,
    model: str,
    device: str = "cpu",
    *,
    backend: str,
    stall_timeout_s: float,
    progress: Progress = no_progress,
    **options: Any,
) -> Engine:
    """`Engine.load` on rank 0, while the others `follow`. After a refusal of the model, it may try another."""
    request = LoadRequest(model, backend=BackendRequest(backend, stall_timeout_s), **options)
    group.deadline_s = None
    group.broadcast(request)
    return Engine(*load_model(request, device, group, progress), request.backend, progress)


def follow(group: Group, device: str) -> None:
    """Loads whatever rank 0 loads, and replays its calls until it is dismissed."""
    model = None
    while model is None:
        request = cast(LoadRequest, group.broadcast(None))
        with contextlib.suppress(EngineError):  # rank 0 has the same error, and it is for rank 0 to tell
            _, model = load_model(request, device, group, no_progress)
    _follow_with(model, request.backend)


@contextlib.contextmanager
def over_ranks(folder: Path, model: LoadedModel, request: BackendRequest) -> Iterator[Engine | None]:
    """For shares that the ranks have made themselves. Rank 0 gets the engine; the others get None once it is done.

    The group is of no use afterwards.
    """
    if model.group.rank:
        _follow_with(model, request)
        yield None
    else:
        model.group.deadline_s = None
        engine = Engine(folder, model, request, no_progress)
        yield engine
        engine._leader.dismiss()
    model.group.leave()


def _follow_with(model: LoadedModel, request: BackendRequest) -> None:
    backend, _, _ = start_backend(model, request, no_progress)
    run_follower(model, backend)

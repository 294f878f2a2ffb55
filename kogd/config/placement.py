"""Where a model's tensor-parallel ranks run."""

import os
from dataclasses import dataclass

from kogd.errors import KogdError


@dataclass(frozen=True)
class RankPlacement:
    """A process's place among all ranks, and among those on its host."""

    rank: int
    ranks: int
    local_rank: int
    local_ranks: int


def torchrun_place() -> RankPlacement | None:
    """None unless torchrun started this process beside others."""
    if (shares_store := os.environ.get("TORCHELASTIC_USE_AGENT_STORE")) is None:
        return None
    try:
        place = RankPlacement(
            *(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"))
        )
    except (KeyError, ValueError):
        raise KogdError("some of torchrun's variables are missing; unset TORCHELASTIC_USE_AGENT_STORE") from None
    if place.ranks > 1 and shares_store != "True":  # that store outlives the workers, which meet in it again
        raise KogdError("the ranks need torchrun's own store; unset TORCH_DISABLE_SHARE_RDZV_TCP_STORE")
    return place if place.ranks > 1 else None


def device_error(device: str, replicas: int, local_ranks: int) -> str | None:
    """What to change, if the setting `device` does not suit these counts."""
    if ":" not in device:
        return None
    numbers = [int(number) for number in device.partition(":")[2].split(",")]
    if local_ranks == 1 and len(numbers) != replicas:
        count = len(numbers)
        return f"name one GPU for each of the {replicas} replicas, or set replicas to {count} or tp to {count}"
    if len(numbers) != replicas * local_ranks:
        return f"name {replicas * local_ranks} GPUs, one for each rank on this host"
    if any(
        len(set(numbers[first : first + local_ranks])) < local_ranks for first in range(0, len(numbers), local_ranks)
    ):
        return "give each rank a GPU of its own"
    return None

"""A larger KV cache for a daemon that has users listed."""

from kogd_comm.wire.worker_messages import Load
from kogd_engine.diagnostics.inspection import Checkpoint

_TOKENS_PER_USER = 16_384  # a few files' prompts


def team_kv_bytes(model: str, device: str, order: Load) -> int | None:
    """The KV cache's size on each rank, or None if the engine's default is at least as large."""
    tokens = -(-order.users // order.replicas) * _TOKENS_PER_USER
    sharers = 1 if device.startswith("cuda") else order.seats
    checkpoint = Checkpoint.open(model, order.quantize)
    return checkpoint.roomier_kv_bytes(tokens, device, order.dtype, ranks=order.ranks, sharers=sharers)

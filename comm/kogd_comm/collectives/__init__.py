"""Communication between tensor-parallel ranks. Unlike `kogd_comm.wire`, it needs torch."""

from kogd_comm.collectives.group import Group, PendingSum, RankLateError, RankLostError
from kogd_comm.collectives.peer_memory import NoPeerMemoryError, PeerMemory, share_memory

__all__ = ["Group", "NoPeerMemoryError", "PeerMemory", "PendingSum", "RankLateError", "RankLostError", "share_memory"]

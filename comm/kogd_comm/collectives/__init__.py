"""What ranks exchange with each other. Unlike `kogd_comm.wire`, it needs torch."""

from kogd_comm.collectives.group import Group, PendingSum, RankLostError
from kogd_comm.collectives.peer_memory import NoPeerMemoryError, PeerMemory, share_memory

__all__ = ["Group", "NoPeerMemoryError", "PeerMemory", "PendingSum", "RankLostError", "share_memory"]

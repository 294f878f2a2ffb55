"""What ranks exchange with each other. Unlike `kogd_comm.wire`, it needs torch."""

from kogd_comm.collectives.group import Group, PendingSum, RankLostError

__all__ = ["Group", "PendingSum", "RankLostError"]

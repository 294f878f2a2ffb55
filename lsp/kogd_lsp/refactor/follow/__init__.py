"""Follows a rewrite's new names and signatures to their uses, in all of the project's files."""

from kogd_lsp.refactor.follow.follower import Followed, follow_uses
from kogd_lsp.refactor.follow.working_copy import FollowedFile, Rewritten, Unsettled

__all__ = ["Followed", "FollowedFile", "Rewritten", "Unsettled", "follow_uses"]

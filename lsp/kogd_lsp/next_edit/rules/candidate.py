"""An edit that a rule proposes, before the filters have seen it."""

from typing import NamedTuple

from kogd_lsp.next_edit.history import FileHistory
from kogd_lsp.next_edit.hunks import Hunk


class Candidate(NamedTuple):
    file: FileHistory
    hunk: Hunk
    reason: str
    may_break: bool = True  # whether it takes a parse to know that the file still parses
    is_follow_up: bool = True  # a use or a call, and not a change that may have uses or calls of its own

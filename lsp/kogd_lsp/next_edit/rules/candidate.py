"""What a rule proposes, and the shape that the rules about one name have in common."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from kogd_lsp.next_edit.history import FileHistory
from kogd_lsp.next_edit.hunks import Hunk
from kogd_lsp.next_edit.rules.symbols import ProjectView


class Candidate(NamedTuple):
    file: FileHistory
    hunk: Hunk
    reason: str
    may_break: bool = True  # whether it takes a parse to know that the file still parses


class FollowUp(Protocol):
    """The edits that one step may call for. In place of a candidate, it can give the reason why it is silent."""

    def in_asking_file(self, project: ProjectView) -> Iterator[Candidate | str]: ...

    def in_other_files(self, project: ProjectView) -> Iterator[Candidate | str]: ...

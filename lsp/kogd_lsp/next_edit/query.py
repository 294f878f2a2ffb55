"""What an edit model is asked, and what it answers. All text here is masked, and has LF line ends."""

from dataclasses import dataclass
from typing import Protocol

from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.documents.document import Position


@dataclass(frozen=True)
class PastEdit:
    """Whole lines that the user replaced, with up to three lines on either side as they were then."""

    path: str
    first_line: int  # of `old` and `new`, from zero
    above: tuple[str, ...]
    old: tuple[str, ...]
    new: tuple[str, ...]
    below: tuple[str, ...]
    was_accepted: bool = False  # it was a prediction
    is_under_way: bool = False  # the next keystroke may still change it


@dataclass(frozen=True)
class EditQuery:
    """Line numbers count from the top of the file. `lines` keep their line ends, and the file's last has none."""

    source: SourceFile  # for its path, language and related files; its document is not masked, and may be older
    first_line: int
    lines: tuple[str, ...]  # the whole file, or some hundred lines around the cursor
    cursor: Position
    history: tuple[PastEdit, ...]  # the latest last
    is_speculative: bool = False  # nobody is waiting for the answer yet


@dataclass(frozen=True)
class Rewrite:
    """The file's lines from `first` up to `stop` become `text`. It may equal them, which means that nothing is due."""

    first: int
    stop: int
    text: str


class NoAnswerError(Exception):
    """The model failed, or its answer cannot be read. `kogd why` shows the message."""


class EditModel(Protocol):
    @property
    def is_ready(self) -> bool:
        """Whether a daemon with an edit model is connected. It never waits."""

    async def rewrite(self, query: EditQuery) -> Rewrite:
        """Raises `NoAnswerError`. It is cancelled when its answer is no longer wanted."""

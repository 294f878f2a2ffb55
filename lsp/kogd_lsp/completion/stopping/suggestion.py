"""A suggestion, and the reasons for which one can end."""

from dataclasses import dataclass, field
from enum import StrEnum


class StopReason(StrEnum):
    """The values are the explanations that `kogd why` shows."""

    EMPTY = "the model wrote nothing but blanks"
    MODEL = "the model stopped"
    LIMIT = "the token limit cut the text, so only whole statements count"
    TIME = "time ran out, so only whole statements count"
    UNFINISHED = "the model left a statement unfinished, so only whole statements count"
    LINE = "the line ended"
    STATEMENT = "the statement ended"
    BLOCK = "the block or function ended"
    CLOSER = "the model closed something that the file already closes"
    NO_BODY = "the model left the body empty"
    MISFIT = "the text does not fit before the rest of the line"
    BELOW = "the model repeated the text after the cursor"
    ABOVE = "the model repeated the text before the cursor"
    LOOP = "the model went round in a loop"
    MARKER = "the model wrote a control marker"
    FENCE = "the model closed a Markdown fence"


@dataclass(frozen=True)
class Suggestion:
    text: str  # with LF line ends; empty for nothing
    replaces: int = 0  # characters after the cursor, on its line, that the text takes the place of
    rule: str = field(default="", compare=False)  # what ended or dropped it


def ended(text: str, reason: StopReason, replaces: int = 0) -> Suggestion:
    return Suggestion(text if text.strip() else "", replaces, reason.value)

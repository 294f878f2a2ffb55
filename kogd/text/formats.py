"""Prompt formats, as data. A new family of models needs one more entry in `FORMATS`."""

from collections.abc import Container
from dataclasses import dataclass, replace

from kogd.errors import KogdError


@dataclass(frozen=True)
class Marker:
    """A control token, spliced in by its id."""

    name: str


Heading = tuple[Marker | str, ...]  # its strings are filled in with `repository`, `path` and `text`


@dataclass(frozen=True)
class PromptFormat:
    name: str
    # The edited file. Its strings are "prefix", "suffix" and "typed", which comes last, or "prefix+typed".
    body: tuple[Marker | str, ...]
    stops: tuple[str, ...]
    repository: Heading = ()
    context_file: Heading = ()
    edited_file: Heading = ()
    # A chat turn: what comes before all else, and what comes just before "typed", the start of the answer.
    question: Heading = ()
    answer: Heading = ()

    @property
    def infills(self) -> bool:
        return "suffix" in self.body

    @property
    def markers(self) -> set[str]:
        items = self.body + self.repository + self.context_file + self.edited_file + self.question + self.answer
        return {item.name for item in items if isinstance(item, Marker)}


_QWEN_BODY = (Marker("<|fim_prefix|>"), "prefix", Marker("<|fim_suffix|>"), "suffix", Marker("<|fim_middle|>"), "typed")
_QWEN_STOPS = (
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|fim_prefix|>",
    "<|fim_middle|>",
    "<|fim_suffix|>",
    "<|fim_pad|>",
    "<|repo_name|>",
    "<|file_sep|>",
)

QWEN_REPOSITORY = PromptFormat(
    name="Qwen's infill, with other files",
    body=_QWEN_BODY,
    stops=_QWEN_STOPS,
    repository=(Marker("<|repo_name|>"), "{repository}\n"),
    context_file=(Marker("<|file_sep|>"), "{path}\n{text}"),
    edited_file=(Marker("<|file_sep|>"), "{path}\n"),
)
QWEN_INFILL = PromptFormat(name="Qwen's infill", body=_QWEN_BODY, stops=_QWEN_STOPS)
CONTINUATION = PromptFormat(name="continuation", body=("prefix+typed",), stops=("<|endoftext|>",))

FORMATS = (QWEN_REPOSITORY, QWEN_INFILL, CONTINUATION)

_TURN, _END_OF_TURN = Marker("<|im_start|>"), Marker("<|im_end|>")
_SYSTEM_TURN = (_TURN, "system\nYou are a code completion assistant.", _END_OF_TURN, "\n")
CHAT_FORMATS = tuple(
    replace(
        entry,
        name=f"{entry.name}, in a chat turn",
        question=(*_SYSTEM_TURN, _TURN, "user\n"),
        answer=(_END_OF_TURN, "\n", _TURN, "assistant\n"),
    )
    for entry in (QWEN_REPOSITORY, QWEN_INFILL)
)


def choose_format(control_names: Container[str], *, chat: bool = False) -> PromptFormat:
    """The first format whose markers the tokenizer has."""
    for entry in CHAT_FORMATS if chat else FORMATS:
        if all(name in control_names for name in entry.markers):
            return entry
    raise KogdError('infill = "chat" needs Qwen\'s infill and chat markers, which this model lacks; set infill = "raw"')

"""Keeps users' text from becoming control tokens on a server whose tokenizer we cannot reach.

A zero-width space goes after the first character of whatever looks like a marker. Text that has one there already gets
one more, so that taking one out always gives the text back.
"""

import re
from collections.abc import Collection

from kogd.prompts.chat_messages import SPOKEN_MARKERS
from kogd.prompts.formats import FORMATS

_BREAK = "\u200b"
_LONGEST_NAME = 48
# Those of all families, since the model's own may be unknown, and its chat template always is.
_NAMES = {
    *(stop.strip() for entry in FORMATS.values() for stop in entry.stops if stop.strip()[0] in "<["),
    *("<s>", "</s>", "<unk>", "<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>", "<[begin▁of▁sentence]>"),
    *("<tool_response>", "</tool_response>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[SYSTEM_PROMPT]"),
}
_BARRED_NAME = rf"[|\uff5c][\w\u2581.:/-]{{1,{_LONGEST_NAME}}}[|\uff5c]>"  # as in <|any_name|>


def _openers(names: Collection[str]) -> str:
    angled, square = ([re.escape(name[1:]) for name in sorted(names) if name[0] == opener] for opener in "<[")
    return rf"(<(?={_BREAK}*+(?:{'|'.join([_BARRED_NAME, *angled])}))|\[(?={_BREAK}*+(?:{'|'.join(square)})))"


_OPENER = re.compile(_openers({*_NAMES, *SPOKEN_MARKERS}))
_UNSPOKEN_OPENER = re.compile(_openers(_NAMES))
_DEFUSED_OPENER = re.compile(_OPENER.pattern + _BREAK)
_UNDECIDED = re.compile(rf"[<\[](?:{_BREAK}\S{{0,{2 * _LONGEST_NAME}}})?\Z")


def defuse(text: str) -> str:
    return _OPENER.sub(rf"\1{_BREAK}", text)


def defuse_answer(text: str) -> str:
    """For a model's earlier answer, whose thinking and tool calls go back as it wrote them."""
    return _UNSPOKEN_OPENER.sub(rf"\1{_BREAK}", text)


class Restorer:
    """Undoes `defuse` in an answer as it streams. Holds back only text that may yet be a defused marker."""

    def __init__(self) -> None:
        self._held = ""

    def push(self, text: str, *, is_last: bool = False) -> str:
        text = self._held + text
        undecided = None if is_last else _UNDECIDED.search(text)
        cut = undecided.start() if undecided else len(text)
        self._held = text[cut:]
        return _DEFUSED_OPENER.sub(r"\1", text[:cut])

"""Keeps users' text from becoming control tokens where a prompt is built as text, as for an upstream server.

A zero-width space goes after the first character of whatever looks like a marker. Text that has one there already gets
one more, so that taking one out always gives the text back.
"""

import re
from collections.abc import Collection

from kogd.prompts.chat_messages import OUTPUT_MARKERS
from kogd.prompts.formats import FORMATS

ESCAPE = "\u200b"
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
    return rf"(<(?={ESCAPE}*+(?:{'|'.join([_BARRED_NAME, *angled])}))|\[(?={ESCAPE}*+(?:{'|'.join(square)})))"


_OPENER = re.compile(_openers({*_NAMES, *OUTPUT_MARKERS}))
_NON_OUTPUT_OPENER = re.compile(_openers(_NAMES))
_ESCAPED_OPENER = re.compile(_OPENER.pattern + ESCAPE)
_UNDECIDED = re.compile(rf"[<\[](?:{ESCAPE}\S{{0,{2 * _LONGEST_NAME}}})?\Z")


def escape_markers(text: str) -> str:
    return _OPENER.sub(rf"\1{ESCAPE}", text)


def escape_answer(text: str) -> str:
    """For a model's earlier answer, whose thinking and tool calls go back as it wrote them."""
    return _NON_OUTPUT_OPENER.sub(rf"\1{ESCAPE}", text)


class MarkerUnescaper:
    """Undoes `escape_markers` in a streamed answer. Withholds only text that may yet be an escaped marker."""

    def __init__(self) -> None:
        self._held = ""

    def push(self, text: str, *, is_last: bool = False) -> str:
        text = self._held + text
        undecided = None if is_last else _UNDECIDED.search(text)
        cut = undecided.start() if undecided else len(text)
        self._held = text[cut:]
        return _ESCAPED_OPENER.sub(r"\1", text[:cut])

"""Keeps users' text apart from the markers of the next-edit formats.

Most of those markers are ordinary text to the tokenizer, so users' text is escaped for local models too.
"""

import re

from kogd.prompts.budget import MAX_NAME_CHARACTERS
from kogd.prompts.escaping import ESCAPE, MarkerUnescaper, escape_markers

# Those that a tokenizer may have as control tokens. Escaped text holds none.
MARKER = re.compile(r"<\|\w{1,48}\|>|<\[fim-(?:suffix|prefix|middle)\]>|<filename>")
_MARKER_LINE = rf"(?={ESCAPE}*(?:<<<<<<< CURRENT|=======|>>>>>>> UPDATED|NO_EDITS|original:|updated:)$)"
_LINE_TO_ESCAPE = re.compile(f"^{_MARKER_LINE}", re.MULTILINE)
_ESCAPED_LINE = re.compile(f"^{ESCAPE}{_MARKER_LINE}", re.MULTILINE)


class MalformedAnswerError(Exception):
    """The answer is not in the model's format."""


def escape(text: str) -> str:
    return _LINE_TO_ESCAPE.sub(ESCAPE, escape_markers(text))


def escape_path(path: str) -> str:
    return escape(path[-MAX_NAME_CHARACTERS:].replace("\n", " "))


def escape_window(window: str, cursor: int) -> tuple[str, int]:
    """Also moves the cursor. The window is escaped whole, since the cursor may stand inside a marker's spelling."""
    escaped = escape(window)
    visible = [index + 1 for index, character in enumerate(escaped) if character != ESCAPE]
    return escaped, [0, *visible][cursor - window.count(ESCAPE, 0, cursor)]


def unescape_rewrite(rewrite: str, escaped_window: str) -> str:
    """Refuses a rewrite that holds a marker, or that miscopies an escape: either would change text by accident."""
    text = MarkerUnescaper().push(_ESCAPED_LINE.sub("", rewrite), is_last=True)
    if escape(text) != rewrite or rewrite.count(ESCAPE) != escaped_window.count(ESCAPE):
        raise MalformedAnswerError
    return text


def ending_a_line(text: str) -> str:
    return text.removesuffix("\n") + "\n"


def ending_like(text: str, original: str) -> str:
    """Models are unreliable about a last line end, and losing or adding one would join or split lines."""
    return text and text.removesuffix("\n") + "\n" * original.endswith("\n")


def lines_of(text: str) -> list[str]:
    """With their ends. `str.splitlines` would also split at a form feed."""
    return re.findall(r".*\n|.+", text)

"""Cursor positions at which typing does not trigger a request."""

import re

from kogd_lsp.languages import Language

# Scripts without spaces between words are left out: there, every place is between two letters.
_INSIDE_WORD = re.compile(r"(?:(?=\w)[\x00-\u0dff]){2}")


def skip_reason(language: Language, prefix: tuple[str, ...], typed: str, suffix: str, manual: bool) -> str | None:
    """Why no request is sent here, as `kogd why` shows it, or None. A manual trigger is never skipped."""
    if manual:
        return None
    line, rest = typed.rpartition("\n")[2], suffix.partition("\n")[0]
    if _INSIDE_WORD.match(line[-1:] + rest[:1]):
        return "the cursor is inside a word"
    if language.grammar and not line.strip() and re.match(r"\s*\w", rest):
        return "the cursor is in front of a line's code"
    if not any(text.strip() for text in (typed, suffix, *prefix)):
        return "the file is empty"
    return None

"""Ends the text at a special token that arrives as plain text, as from an upstream that does not stop on it."""

import re

from kogd_lsp.completion.stopping.surroundings import CursorSurroundings
from kogd_lsp.languages.scanner import State

# Matches the general form, so that a new model's tokens need no entry here.
_MARKER = re.compile(r"<[|｜][\w▁]{3,40}[|｜]>|<(?:fim[_-][a-z]{3,6}|file_sep|end_of_turn|EOT|/s)>")
_MAY_BECOME_MARKER = re.compile(r"<[|｜\w▁/-]{0,42}\Z")


class MarkerFilter:
    """Holds back only text that may yet turn out to be a marker."""

    def __init__(self, cursor: CursorSurroundings) -> None:
        self.has_ended = False
        self._cursor, self._scanner = cursor, cursor.scanner
        self._line = cursor.typed  # what has passed of the current line
        self._held = ""

    def push(self, chunk: str, *, is_last: bool = False) -> str:
        text, start = self._held + chunk, 0
        while marker := _MARKER.search(text, start):
            before = (self._line + text[: marker.start()]).rpartition("\n")[2]
            after, newline, _ = text[marker.end() :].partition("\n")
            if not (newline or is_last) and any(quote in before for quote in "\"'`"):
                return self._pass(text, marker.start())
            if not (self._is_quoted(before, after) or (marker[0] == "</s>" and self._strikes_out(before))):
                self.has_ended = True
                return text[: marker.start()]
            start = marker.end()
        unsure = None if is_last else _MAY_BECOME_MARKER.search(text, start)
        return self._pass(text, unsure.start() if unsure else len(text))

    def _pass(self, text: str, end: int) -> str:
        self._line, self._held = (self._line + text[:end]).rpartition("\n")[2], text[end:]
        return text[:end]

    def _strikes_out(self, before: str) -> bool:
        """Whether `</s>`, which some models end with, closes an HTML `<s>` element here."""
        return any(re.search(r"<s[\s>]", line) for line in (before, *self._cursor.lines_above))

    def _is_quoted(self, before: str, after: str) -> bool:
        """Whether the marker is inside a string that the model also closes, as in code that handles such tokens."""
        if before.endswith(("'", "`")) and after.startswith(before[-1]):
            return True
        state = self._scanner.scan(State(), before).state
        return state.in_quote and not self._scanner.scan(state, after).state.in_quote

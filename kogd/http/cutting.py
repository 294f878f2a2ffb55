"""Where a reply's text ends: at a stop string, a shallow line or a time limit. Chunk borders make no difference."""

import time
from collections.abc import Sequence


class StopStrings:
    def __init__(self, stops: Sequence[str]) -> None:
        self.found: str | None = None
        self._stops = [stop for stop in stops if stop]
        self._held = ""

    def push(self, text: str) -> str:
        """The text that is sure to come before any stop string."""
        text = self._held + text
        if match := first_match(text, self._stops):
            start, self.found = match
            self._held = ""
            return text[:start]
        start = unfinished_match(text, self._stops)
        self._held = text[start:]
        return text[:start]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


class LineLimits:
    """llama.cpp's `n_indent` and `t_max_predict_ms`. Both end the text at the end of a line."""

    def __init__(self, min_indent: int = 0, time_limit_s: float = 0.0) -> None:
        self.is_reached = False
        self._min_indent = min_indent
        self._time_limit_s = time_limit_s
        self._first_text_at: float | None = None
        self._held = ""  # line ends and blanks, until the next line shows whether it belongs

    def push(self, text: str) -> str:
        if not (self._min_indent or self._time_limit_s):
            return text
        now = time.monotonic()
        self._first_text_at = self._first_text_at or now
        is_late = 0 < self._time_limit_s < now - self._first_text_at
        kept = []
        for character in text:
            if character == "\n" and is_late:
                self.is_reached = True
            elif character == "\n" or (self._held and character in " \t\r"):
                self._held += character
            elif self._held and len(self._held.rpartition("\n")[2]) < self._min_indent:
                self.is_reached = True
            else:
                kept.append(self.flush() + character)
            if self.is_reached:
                self._held = ""
                break
        return "".join(kept)

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def first_match(text: str, markers: Sequence[str]) -> tuple[int, str] | None:
    """The start of the marker that ends first, as a reader of one character at a time would meet it."""
    found = [(start + len(marker), start, marker) for marker in markers if (start := text.find(marker)) >= 0]
    return min(found)[1:] if found else None


def unfinished_match(text: str, markers: Sequence[str]) -> int:
    """Where the longest ending of `text` starts that may yet become a marker."""
    earliest = len(text)
    for marker in markers:
        start = text.find(marker[0], max(0, len(text) - len(marker)), earliest)
        while start >= 0 and not marker.startswith(text[start:]):
            start = text.find(marker[0], start + 1, earliest)
        if start >= 0:
            earliest = start
    return earliest

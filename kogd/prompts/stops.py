"""Finds stop strings and markers in streamed text. Chunk borders make no difference."""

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

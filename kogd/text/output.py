"""From generated ids to the text at the cursor, with the stops that need no parser."""

import codecs
from typing import Literal

from kogd.text.fences import Unfenced
from kogd.text.vocabulary import Vocabulary


class OutputText:
    def __init__(
        self, vocabulary: Vocabulary, owed_bytes: int, min_indent: int, unfenced: Unfenced | None = None
    ) -> None:
        self.stop_reason: Literal["stop", "indent"] | None = None
        self._spellings = vocabulary.spellings
        self._owed_bytes = owed_bytes
        self._min_indent = min_indent
        self._unfenced = unfenced
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._line: str | None = None  # None on the cursor's own line, whose indent is not ours to judge

    def push(self, token: int) -> str:
        """The whole characters that `token` completes. Sets `stop_reason` when nothing more should follow."""
        spelling = self._spellings.get(token)
        if spelling is None:
            self.stop_reason = "stop"
            return ""
        text = self._decoder.decode(spelling[self._owed_bytes :])
        self._owed_bytes = max(0, self._owed_bytes - len(spelling))
        if self._unfenced is not None:
            text = self._unfenced.push(text)
            self.stop_reason = "stop" if self._unfenced.closed else None
        return self._up_to_shallow_line(text) if self._min_indent else text

    def _up_to_shallow_line(self, text: str) -> str:
        start = 0
        while end := text.find("\n", start) + 1:
            if self._line is not None and self._is_shallow(self._line + text[start:end]):
                self.stop_reason = "indent"
                return text[:end]
            self._line, start = "", end
        if self._line is not None:
            self._line += text[start:]
        return text

    def _is_shallow(self, line: str) -> bool:
        return not line.isspace() and len(line) - len(line.lstrip(" \t")) < self._min_indent

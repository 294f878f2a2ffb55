"""From generated ids to the text at the cursor, with the stops that need no parser."""

import codecs
from collections.abc import Mapping
from typing import Literal

from kogd.prompts.fences import Unfenced
from kogd.prompts.indent import IndentStop
from kogd.prompts.vocabulary import Vocabulary


class OutputText:
    def __init__(
        self,
        vocabulary: Vocabulary,
        owed_bytes: int,
        min_indent: int,
        unfenced: Unfenced | None = None,
        spoken: Mapping[int, bytes] | None = None,
    ) -> None:
        """`spoken` spells the control tokens that are a part of the answer."""
        self.stop_reason: Literal["stop", "indent"] | None = None
        self._spellings = vocabulary.spellings
        self._owed_bytes = owed_bytes
        self._spoken = spoken or {}
        self._indent = IndentStop(min_indent)
        self._unfenced = unfenced
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def push(self, token: int) -> str:
        """The whole characters that `token` completes. Sets `stop_reason` when nothing more should follow."""
        spelling = self._spellings.get(token) or self._spoken.get(token)
        if spelling is None:
            self.stop_reason = "stop"
            return ""
        text = self._decoder.decode(spelling[self._owed_bytes :])
        self._owed_bytes = max(0, self._owed_bytes - len(spelling))
        if self._unfenced is not None:
            text = self._unfenced.push(text)
            self.stop_reason = "stop" if self._unfenced.closed else None
        text = self._indent.push(text)
        if self._indent.reached:
            self.stop_reason = "indent"
        return text

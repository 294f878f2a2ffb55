"""Ends a reply on llama.cpp's routes at a less indented line or a time limit, however the text is split into chunks."""

import time

from kogd.prompts.indent import IndentStop


class LineLimits:
    """llama.cpp's `n_indent` and `t_max_predict_ms`. Both end the text at the end of a line."""

    def __init__(self, min_indent: int = 0, time_limit_s: float = 0.0) -> None:
        self.is_reached = False
        self._indent = IndentStop(min_indent)
        self._time_limit_s, self._has_limit = time_limit_s, bool(min_indent or time_limit_s)
        self._first_text_at: float | None = None
        self._held = ""  # line ends and indentation, withheld until the next line is known to be kept

    def push(self, text: str) -> str:
        if not self._has_limit:
            return text
        now = time.monotonic()
        self._first_text_at = self._first_text_at or now
        is_late = 0 < self._time_limit_s < now - self._first_text_at
        kept = []
        for character in text:
            if character == "\n" or self._held:
                self._indent.push(character)
            if self._indent.is_on_shallow_line or (character == "\n" and is_late):
                self.is_reached, self._held = True, ""
                break
            if character == "\n" or (self._held and character.isspace()):
                self._held += character
            else:
                kept.append(self.flush() + character)
        return "".join(kept)

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held

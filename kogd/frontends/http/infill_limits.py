"""Ends an infill at a shallow line or a time limit. Chunk borders make no difference."""

import time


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

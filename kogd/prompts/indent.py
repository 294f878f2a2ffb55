"""The stop that needs no parser: a line that is indented less than the block at the cursor."""


class IndentStop:
    def __init__(self, min_indent: int) -> None:
        self.reached = False
        self._min_indent = min_indent
        self._line: str | None = None  # None on the cursor's own line, whose indent is not ours to judge

    def push(self, text: str) -> str:
        """The text up to the end of the first shallow line."""
        if not self._min_indent:
            return text
        start = 0
        while end := text.find("\n", start) + 1:
            if self._line is not None and self._is_shallow(self._line + text[start:end]):
                self.reached = True
                return text[:end]
            self._line, start = "", end
        if self._line is not None:
            self._line += text[start:]
        return text

    def _is_shallow(self, line: str) -> bool:
        return not line.isspace() and len(line) - len(line.lstrip(" \t")) < self._min_indent

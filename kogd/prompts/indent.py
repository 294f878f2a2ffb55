"""Stops generation at a shallow line: one that is indented less than the block at the cursor."""


class IndentStop:
    def __init__(self, min_indent: int) -> None:
        self.reached = False
        self._min_indent = min_indent
        self._line: str | None = None  # None on the cursor's own line, whose indentation is not checked

    def push(self, text: str) -> str:
        """The text up to the end of the first shallow line."""
        if not self._min_indent:
            return text
        start = 0
        while end := text.find("\n", start) + 1:
            self._extend_line(text[start:end])
            if self.is_on_shallow_line:
                self.reached = True
                return text[:end]
            self._line, start = "", end
        self._extend_line(text[start:])
        return text

    @property
    def is_on_shallow_line(self) -> bool:
        """Whether the current line has text, and is indented too little."""
        line = self._line or ""
        return bool(line.strip()) and len(line) - len(line.lstrip(" \t")) < self._min_indent

    def _extend_line(self, text: str) -> None:
        if self._line is not None:
            self._line += text

"""Takes the Markdown fence off a chat model's answer, as it streams."""

_FENCE = "```"


class FenceStripper:
    """Holds back only text that may yet turn out to be a fence."""

    def __init__(self, typed_line: str) -> None:
        self.closed = False
        self._indent = typed_line  # a fenced answer repeats the indentation that is already typed
        self._may_open = not typed_line.strip()
        self._repeated = ""
        self._held = ""
        self._at_line_start = False

    def push(self, text: str) -> str:
        self._held += text
        if self._may_open and not self._pass_opening():
            return ""
        while self._repeated and self._held:
            matches = self._held[0] == self._repeated[0]
            self._held, self._repeated = (self._held[1:], self._repeated[1:]) if matches else (self._held, "")
        shown = ""
        while self._held and not self.closed:
            if self._at_line_start and _FENCE.startswith(self._held[: len(_FENCE)]):
                self.closed = self._held.startswith(_FENCE)
                break
            line, end, self._held = self._held.partition("\n")
            shown += line + end
            self._at_line_start = bool(end)
        return shown

    def _pass_opening(self) -> bool:
        """Drops an opening fence's line. False while it is too early to tell."""
        head = self._held.lstrip()
        if head.startswith(_FENCE):
            if "\n" not in head:
                return False
            self._held, self._repeated, self._at_line_start = head.partition("\n")[2], self._indent, True
        elif _FENCE.startswith(head):
            return False
        self._may_open = False
        return True

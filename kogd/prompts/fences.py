"""Takes the Markdown fence off a chat model's answer, as it streams."""

import os
import re

_FENCE = "```"
_CLOSING_FENCE = re.compile(r"(?<=\n)(?:```|`{1,2}\Z)")  # or what may become one


class FenceStripper:
    """Holds back only text that may yet turn out to be a fence."""

    def __init__(self, typed_line: str) -> None:
        self.closed = False
        self._indent = typed_line  # a fenced answer repeats the indentation that is already typed
        self._may_open = not typed_line.strip()
        self._held = " "  # its first character is not to be shown, and only tells whether the next one starts a line

    def push(self, text: str) -> str:
        self._held += text
        if self._may_open and _FENCE.startswith(self._held.lstrip()[: len(_FENCE)]):
            body = self._held.lstrip().partition("\n")[2]
            if self._indent.startswith(body):  # too early to tell where the code begins
                return ""
            self._held = "\n" + body.removeprefix(os.path.commonprefix([body, self._indent]))  # noqa: RUF071, no paths
        self._may_open = False
        fence = _CLOSING_FENCE.search(self._held)
        self.closed = fence is not None and fence[0] == _FENCE
        end = fence.start() if fence else len(self._held)
        shown, self._held = self._held[1:end], self._held[end - 1 :]
        return shown

"""A scripted editor that types into one line, and times the suggestion for each key."""

import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass

from bench.harness import BenchmarkError
from bench.harness.lsp_client import StdioLspClient


@dataclass(frozen=True)
class EditorReply:
    """Times are on `time.perf_counter`."""

    text: str
    edited_at_s: float
    answered_at_s: float
    server_timings: dict[str, float]


class ReplayEditor:
    """It has one line under edit, with the cursor at its end."""

    def __init__(self, environment: Mapping[str, str], timeout_s: float) -> None:
        self.server = StdioLspClient(environment, timeout_s)
        self.line = ""
        self._file_numbers = itertools.count(1)
        self._uri, self._line_number = "", 0

    def initialize(self) -> None:
        """In a replay the server warms no cache, and waits for the whole function however long that takes."""
        self.server.initialize({"timings": True, "replay": True})

    def open(self, above: str, line: str, below: str) -> None:
        if self._uri:
            self.server.send(method="textDocument/didClose", params={"textDocument": {"uri": self._uri}})
        self._uri = f"file:///replay/layout_{next(self._file_numbers)}.py"
        self._line_number, self.line = above.count("\n"), line
        self.server.open(self._uri, above + line + below)

    def press(self, key: str) -> EditorReply:
        """Types the key and asks for a suggestion at once, as an editor with no debounce would."""
        edited_at_s = time.perf_counter()
        self.server.change(self._uri, self._cursor(), self._cursor(), key)
        self.line += key
        text = self.server.suggestion(self._uri, self._cursor())
        answered_at_s = time.perf_counter()
        if not text:
            raise BenchmarkError("the language server had no suggestion")
        return EditorReply(text, edited_at_s, answered_at_s, self.server.timings())

    def _cursor(self) -> tuple[int, int]:
        return self._line_number, len(self.line)

"""An LSP client on stdio that drives `kogd lsp`. It blocks on the pipe, so that it adds next to nothing to a timing."""

import itertools
import os
import select
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from replay import ReplayError

_Json = dict[str, Any]
_TIMINGS = "kogd/timings"
_TRIGGERED_AUTOMATICALLY = 2


@dataclass(frozen=True)
class Reply:
    """Times are on `time.perf_counter`."""

    text: str
    edited_at_s: float
    answered_at_s: float
    server_timings: dict[str, float]


class Editor:
    """It has one ASCII line under edit, with the cursor at its end."""

    def __init__(self, environment: Mapping[str, str], timeout_s: float) -> None:
        command = [sys.executable, "-m", "kogd", "lsp"]
        self.server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self.line = ""
        self.timeout_s = timeout_s
        self._numbers = itertools.count(1)  # for requests, file names and versions alike
        self._received = b""
        self._uri, self._line_number = "", 0

    def initialize(self) -> None:
        options = {"processId": os.getpid(), "capabilities": {}, "initializationOptions": {"timings": True}}
        self._request("initialize", options)
        self._send(method="initialized", params={})

    def open(self, above: str, line: str, below: str) -> None:
        if self._uri:
            self._send(method="textDocument/didClose", params={"textDocument": {"uri": self._uri}})
        self._uri = f"file:///replay/layout_{next(self._numbers)}.py"
        self._line_number, self.line = above.count("\n"), line
        document = {"uri": self._uri, "languageId": "python", "version": 0, "text": above + line + below}
        self._send(method="textDocument/didOpen", params={"textDocument": document})

    def press(self, key: str) -> Reply:
        """Types the key and asks for a suggestion at once, as an editor with no debounce would."""
        edited_at_s = time.perf_counter()
        change = {"range": {"start": self._cursor(), "end": self._cursor()}, "text": key}
        document = {"uri": self._uri, "version": next(self._numbers)}
        self._send(method="textDocument/didChange", params={"textDocument": document, "contentChanges": [change]})
        self.line += key
        request = {
            "textDocument": {"uri": self._uri},
            "position": self._cursor(),
            "context": {"triggerKind": _TRIGGERED_AUTOMATICALLY},
        }
        items = self._request("textDocument/inlineCompletion", request)["items"]
        answered_at_s = time.perf_counter()
        if not items:
            raise ReplayError("the language server had no suggestion")
        while (message := self._receive()).get("method") != _TIMINGS:
            pass
        return Reply(items[0]["insertText"], edited_at_s, answered_at_s, message["params"])

    def _cursor(self) -> _Json:
        return {"line": self._line_number, "character": len(self.line)}

    def _request(self, method: str, params: _Json) -> Any:
        number = next(self._numbers)
        self._send(id=number, method=method, params=params)
        while (message := self._receive()).get("id") != number or "method" in message:
            pass
        if "error" in message:
            raise ReplayError(f"{method} failed: {message['error']['message']}")
        return message["result"]

    def _send(self, **message: object) -> None:
        assert self.server.stdin is not None
        body = msgspec.json.encode({"jsonrpc": "2.0", **message})
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.server.stdin.flush()

    def _receive(self) -> _Json:
        while b"\r\n\r\n" not in self._received:
            self._read_more()
        head, _, self._received = self._received.partition(b"\r\n\r\n")
        length = int(dict(line.split(b":", 1) for line in head.split(b"\r\n"))[b"Content-Length"])
        while len(self._received) < length:
            self._read_more()
        message: _Json = msgspec.json.decode(self._received[:length])
        self._received = self._received[length:]
        if message.get("method") == "window/showMessage":
            raise ReplayError(message["params"]["message"])
        return message

    def _read_more(self) -> None:
        assert self.server.stdout is not None
        if not select.select([self.server.stdout], [], [], self.timeout_s)[0]:
            raise ReplayError(f"the language server said nothing for {self.timeout_s:.0f} s")
        if not (data := os.read(self.server.stdout.fileno(), 1 << 16)):
            raise ReplayError("the language server exited; its reason is above")
        self._received += data

"""A daemon that says what a test tells it to, and an editor that talks to a real server process."""

import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import zmq

from kogd_comm.wire.codec import decode_request, encode
from kogd_comm.wire.messages import (
    Cancel,
    Chunk,
    Complete,
    Failed,
    Finished,
    Hello,
    Promote,
    Report,
    Status,
    Unloaded,
    Welcome,
)

WAIT_S = 60
AUTOMATIC, MANUAL = 2, 1


class ScriptedDaemon:
    """Streams `says` a word at a time, then ends with `reason`: None keeps the request open, "failed" fails it.

    `says` may also be a function of the request. A request that is kept open goes on through `say` and `send`.
    """

    def __init__(self, address, is_loading=False):
        self.address = address
        self.says, self.reason = "", "stop"
        self.welcome, self.is_loading, self.upstream = {"model": "scripted", "context_bytes": 8000}, is_loading, False
        self.hellos, self.unloads, self.state = 0, False, "ready"
        self.requests, self.warm_ups, self.cancels = queue.Queue(), queue.Queue(), queue.Queue()
        self.promotions, self.greetings = queue.Queue(), queue.Queue()
        self._context = zmq.Context()
        self._socket, self._orders, self._ordering = map(self._context.socket, (zmq.ROUTER, zmq.PULL, zmq.PUSH))
        self._socket.linger = self._orders.linger = self._ordering.linger = 0
        self._socket.bind(address)
        self._orders.bind("inproc://orders")
        self._ordering.connect("inproc://orders")
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._ordering.close()
        self._context.term()
        self._thread.join()

    def reset(self):
        self.says, self.reason = "", "stop"
        for name in ("requests", "warm_ups", "cancels", "promotions"):
            setattr(self, name, queue.Queue())

    def latest(self, is_wanted):
        """Passes over requests until one is wanted."""
        while not is_wanted(request := self.requests.get(timeout=WAIT_S)):
            pass
        return request

    def send(self, reply):
        """To the client that spoke last."""
        self._ordering.send(encode(reply))

    def say(self, request, text, reason=None):
        self.send(Chunk(id=request.id, text=text))
        if reason:
            self.send(self._finished(request.id, reason, output_tokens=1))

    def _serve(self):
        try:
            while True:
                readable, _, _ = zmq.select([self._socket, self._orders], [], [])
                if self._socket in readable:
                    peer, frame = self._socket.recv_multipart()
                    for reply in self._replies(decode_request(frame)):
                        self._socket.send_multipart([peer, encode(reply)])
                else:
                    self._socket.send_multipart([peer, self._orders.recv()])
        except zmq.ContextTerminated:
            self._socket.close()
            self._orders.close()

    def _replies(self, request):
        if isinstance(request, Hello):
            self.hellos += 1
            is_loading = self.is_loading
            self.greetings.put(request)
            if not is_loading:
                yield Welcome(id=request.id, **self.welcome)
        elif isinstance(request, Status):
            facts = {"pid": 0, "kogd_version": "0", "automatic": False, "model": "scripted", "state": self.state}
            yield Report(id=request.id, ready=self.state == "ready" or self.upstream, **facts)
        elif isinstance(request, Promote):
            self.promotions.put(request.id)
        elif isinstance(request, Cancel):
            self.cancels.put(request.id)
            yield self._finished(request.id, "cancelled", output_tokens=7)
        elif isinstance(request, Complete) and not request.max_tokens:
            self.warm_ups.put(request)
            yield self._finished(request.id, "length", output_tokens=0)
        elif isinstance(request, Complete):
            text, reason = self.says(request) if callable(self.says) else self.says, self.reason
            words = re.findall(r"\w+|\W", text)
            self.requests.put(request)
            if self.unloads:
                yield Unloaded()
            yield from (Chunk(id=request.id, text=word) for word in words)
            if reason == "failed":
                yield Failed(id=request.id, error="the worker died; try again")
            elif reason:
                yield self._finished(request.id, reason, output_tokens=len(words))

    def _finished(self, request_id, reason, output_tokens):
        counts = {"prompt_tokens": 1, "cached_tokens": 0, "output_tokens": output_tokens}
        return Finished(id=request_id, reason=reason, first_token_ms=0, decode_ms=0, upstream=self.upstream, **counts)


class Editor:
    """`variables` reach `kogd lsp`, which has a home of its own. `replay` is on, so that no pause changes a result."""

    def __init__(
        self,
        address,
        encoding="utf-16",
        options=(),
        folders=("file:///project",),
        stderr=None,
        greets=True,
        **variables,
    ):
        self._home = tempfile.TemporaryDirectory()
        self.home = Path(self._home.name)
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("KOGD_")}
        self.environment |= {"KOGD_HOME": str(self.home), "XDG_CONFIG_DIRS": str(self.home / "system")}
        self.environment |= {"KOGD_CONNECT": address, **variables}
        self.encoding = encoding
        self.notifications = []
        command, pipe = [sys.executable, "-m", "kogd", "lsp"], subprocess.PIPE
        self.process = subprocess.Popen(command, env=self.environment, stdin=pipe, stdout=pipe, stderr=stderr)
        self._last_id, self._holds_back = 0, False
        self._messages = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()
        self._greeting = {
            "capabilities": {"general": {"positionEncodings": [encoding]}},
            "rootUri": next(iter(folders), None),
            "workspaceFolders": [{"uri": uri, "name": ""} for uri in folders],
            "initializationOptions": options if options is None else {"replay": True, **dict(options)},
        }
        if greets:
            self.greet()

    def greet(self, **fields):
        self.capabilities = self.answer(self.request("initialize", self._greeting | fields))["result"]["capabilities"]
        self.notify("initialized", {})

    def close(self):
        self.process.stdin.close()
        try:
            return self.process.wait(WAIT_S)
        finally:
            self.process.kill()
            self._home.cleanup()

    def notify(self, method, params, **fields):
        self.send(method=method, **({} if params is None else {"params": params}), **fields)

    def send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        if not self._holds_back:
            self.process.stdin.flush()

    @contextlib.contextmanager
    def at_once(self):
        """The messages inside reach the server in one read."""
        self._holds_back = True
        yield
        self._holds_back = False
        self.process.stdin.flush()

    def request(self, method, params):
        self._last_id += 1
        self.notify(method, params, id=self._last_id)
        return self._last_id

    def answer(self, request_id):
        return self.await_message(lambda message: message.get("id") == request_id)

    def await_message(self, is_wanted):
        while not is_wanted(message := self._messages.get(timeout=WAIT_S)):
            self.notifications.append(message)
        return message

    def await_status(self, **fields):
        """The next status that has these values."""
        return self.await_message(
            lambda message: message.get("method") == "kogd/status" and fields.items() <= message["params"].items()
        )["params"]

    def why(self, **params):
        return self.answer(self.request("kogd/why", params))["result"]["text"]

    def told(self, method):
        """The parameters of every such notification so far."""
        self.why()
        return [message["params"] for message in self.notifications if message.get("method") == method]

    def position_after(self, before):
        *above, line = re.split(r"\r\n|\r|\n", before)
        return _position(len(above), self._units(line))

    def open(self, uri, text, language=""):
        document = {"uri": uri, "languageId": language, "version": 1, "text": text}
        self.notify("textDocument/didOpen", {"textDocument": document})

    def change(self, uri, *changes):
        self.notify("textDocument/didChange", {"textDocument": {"uri": uri, "version": 2}, "contentChanges": changes})

    def insert(self, uri, before, text, replaced=""):
        span = {"start": self.position_after(before), "end": self.position_after(before + replaced)}
        self.change(uri, {"range": span, "text": text})

    def ask(self, uri, before, trigger=AUTOMATIC):
        params = {"textDocument": {"uri": uri}, "position": self.position_after(before)}
        return self.request("textDocument/inlineCompletion", {**params, "context": {"triggerKind": trigger}})

    def items(self, uri, before, trigger=AUTOMATIC):
        return self.answer(self.ask(uri, before, trigger))["result"]["items"]

    def accept(self, uri, before, after, trigger=AUTOMATIC):
        """The document once the suggestion, if there is one, is accepted."""
        items = self.items(uri, before, trigger)
        if not items:
            return before + after
        start, end, text = items[0]["range"]["start"], items[0]["range"]["end"], items[0]["insertText"]
        assert start == self.position_after(before)
        assert end["line"] == start["line"]
        assert "\r" not in text
        replaced = next(n for n in range(len(after) + 1) if self.position_after(before + after[:n]) == end)
        return before + text.replace("\n", "\r\n" if "\r\n" in before + after else "\n") + after[replaced:]

    def _units(self, text):
        codec, size = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}[self.encoding]
        return len(text.encode(codec, "surrogatepass")) // size

    def _read(self):
        with self.process.stdout as stream:
            while header := stream.readline():
                while stream.readline().strip():
                    pass
                self._messages.put(json.loads(stream.read(int(header.split(b":")[1]))))


def eventually(condition):
    deadline = time.monotonic() + WAIT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def _position(line, character):
    return {"line": line, "character": character}

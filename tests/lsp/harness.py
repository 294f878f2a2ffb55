"""A daemon that says what a test tells it to, and an editor that talks to a real server process."""

import json
import queue
import re
import subprocess
import sys
import threading

import zmq

from kogd_comm.wire.codec import decode_request, encode
from kogd_comm.wire.messages import Cancel, Chunk, Complete, Failed, Finished, Hello, Unloaded, Welcome

WAIT_S = 60

_SERVER = """
import sys
from kogd_comm.wire.client import DaemonClient
from kogd_lsp.server import serve_stdio

async def connect():
    return DaemonClient(sys.argv[1])

serve_stdio(connect)
"""


class ScriptedDaemon:
    """Streams `says` a word at a time, then ends with `reason`: None keeps the request open, "failed" fails it."""

    def __init__(self, address):
        self.address = address
        self.says, self.reason = "", "stop"
        self.hellos, self.unloads = 0, False
        self.requests, self.cancels = queue.Queue(), queue.Queue()
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.linger = 0
        self._socket.bind(address)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._context.term()
        self._thread.join()

    def _serve(self):
        try:
            while True:
                peer, frame = self._socket.recv_multipart()
                for reply in self._replies(decode_request(frame)):
                    self._socket.send_multipart([peer, encode(reply)])
        except zmq.ContextTerminated:
            self._socket.close()

    def _replies(self, request):
        if isinstance(request, Hello):
            self.hellos += 1
            yield Welcome(id=request.id, model="scripted", context_bytes=8000)
        elif isinstance(request, Cancel):
            self.cancels.put(request.id)
            yield _finished(request.id, "cancelled", output_tokens=7)
        elif isinstance(request, Complete):
            words, reason = re.findall(r"\w+|\W", self.says), self.reason
            self.requests.put(request)
            if self.unloads:
                yield Unloaded()
            yield from (Chunk(id=request.id, text=word) for word in words)
            if reason == "failed":
                yield Failed(id=request.id, error="the worker died; try again")
            elif reason:
                yield _finished(request.id, reason, output_tokens=len(words))


class Editor:
    def __init__(self, address, encoding="utf-16", options=None):
        self.encoding = encoding
        self.notifications = []
        self.process = subprocess.Popen(
            [sys.executable, "-c", _SERVER, address], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._last_id = 0
        self._messages = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()
        parameters = {
            "capabilities": {"general": {"positionEncodings": [encoding]}},
            "rootUri": "file:///project",
            "initializationOptions": options,
        }
        self.capabilities = self.answer(self.request("initialize", parameters))["result"]["capabilities"]
        self.notify("initialized", {})

    def close(self):
        self.process.stdin.close()
        try:
            return self.process.wait(WAIT_S)
        finally:
            self.process.kill()

    def notify(self, method, params, **fields):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **fields}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def request(self, method, params):
        self._last_id += 1
        self.notify(method, params, id=self._last_id)
        return self._last_id

    def answer(self, request_id):
        while (message := self._messages.get(timeout=WAIT_S)).get("id") != request_id:
            self.notifications.append(message)
        return message

    def told(self, method):
        """The parameters of every such notification so far."""
        self.answer(self.request("textDocument/inlineCompletion", _at("file:///never-opened", _position(0, 0))))
        return [message["params"] for message in self.notifications if message.get("method") == method]

    def position_after(self, before):
        *above, line = re.split(r"\r\n|\r|\n", before)
        return _position(len(above), self._units(line))

    def open(self, uri, text, language=""):
        document = {"uri": uri, "languageId": language, "version": 1, "text": text}
        self.notify("textDocument/didOpen", {"textDocument": document})

    def change(self, uri, *changes):
        self.notify("textDocument/didChange", {"textDocument": {"uri": uri, "version": 2}, "contentChanges": changes})

    def ask(self, uri, before):
        return self.request("textDocument/inlineCompletion", _at(uri, self.position_after(before)))

    def items(self, uri, before):
        return self.answer(self.ask(uri, before))["result"]["items"]

    def accept(self, uri, before, after):
        """The document once the suggestion, if there is one, is accepted."""
        items = self.items(uri, before)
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


def _finished(request_id, reason, output_tokens):
    counts = {"prompt_tokens": 1, "cached_tokens": 0, "output_tokens": output_tokens}
    return Finished(id=request_id, reason=reason, first_token_ms=0, decode_ms=0, **counts)


def _position(line, character):
    return {"line": line, "character": character}


def _at(uri, position):
    return {"textDocument": {"uri": uri}, "position": position, "context": {"triggerKind": 1}}

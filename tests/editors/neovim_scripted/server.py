"""A `kogd lsp` that the test speaks for, so that it decides what each answer says and when it comes."""

import json
import queue
import re
import socket
import sys
import threading

from tests.daemon.harness import PATIENCE_S, eventually

COMPLETION, INLINE_EDIT = "textDocument/inlineCompletion", "textDocument/copilotInlineEdit"

_RELAY = """#!{python} -S
import os, socket, threading

def copy(source, target):
    while data := os.read(source, 65536):
        os.write(target, data)
    os._exit(3)

link = socket.create_connection(("127.0.0.1", {port}))
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
threading.Thread(target=copy, args=(0, link.fileno())).start()
copy(link.fileno(), 1)
"""


class ScriptedServer:
    """`program` relays to this object, which keeps `documents` up to date and holds requests for the test."""

    def __init__(self, program):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.program = program
        program.write_text(_RELAY.format(python=sys.executable, port=self._listener.getsockname()[1]))
        program.chmod(0o755)
        self.documents, self.versions, self.received = {}, {}, []
        self._requests, self._answered, self._link = queue.Queue(), set(), None
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._listener.close()

    def crash(self):
        self._link.shutdown(socket.SHUT_RDWR)

    def send(self, **message):
        self._answered.add(message.get("id"))
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self._link.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    def request(self, method=COMPLETION, trigger=None):
        """The next such request that the editor has not cancelled so far."""
        while True:
            request = self._requests.get(timeout=PATIENCE_S)
            is_meant = request["method"] == method and (
                not trigger or request["params"]["context"] == {"triggerKind": trigger}
            )
            if is_meant and not self.is_cancelled(request):
                return request

    def open_request(self, editor, method):
        """Waits for the one such request whose answer the editor awaits after all the keys so far."""

        def latest():
            self.settle(editor)
            asked = [each for each in self.received if each["method"] == method and each["id"] not in self._answered]
            return next((each for each in asked if not self.is_cancelled(each)), None)

        return eventually(latest)

    def is_cancelled(self, request):
        return {"id": request["id"]} in self.params_of("$/cancelRequest")

    def params_of(self, method):
        return [message.get("params") for message in self.received if message["method"] == method]

    def suggest(self, request, *texts, replaced=""):
        start = request["params"]["position"]
        span = {"start": start, "end": start | {"character": start["character"] + len(replaced.encode())}}
        command = {"title": "", "command": "kogd.accepted"}
        items = [{"insertText": text, "range": span, "command": command} for text in texts]
        self.send(id=request["id"], result={"items": items})

    def settle(self, editor):
        """Returns once each side has handled all that the other has sent."""
        editor.lua("""
            local is_answered
            require("kogd.server").request("echo", {}, function() is_answered = true end)
            assert(vim.wait(60000, function() return is_answered end, 1))
        """)

    def forget(self):
        self.received, self._requests, self._answered = [], queue.Queue(), set()

    def _serve(self):
        while True:
            try:
                self._link, _ = self._listener.accept()
            except OSError:
                return
            self._link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.documents.clear()
            with self._link, self._link.makefile("rb") as stream:
                while header := stream.readline():
                    stream.readline()
                    message = json.loads(stream.read(int(header.split(b":")[1])))
                    if message["method"] == "exit":
                        break
                    self._handle(message, message["method"], message.get("params") or {})

    def _handle(self, message, method, params):
        self.received.append(message)
        document = params.get("textDocument", {})
        if "version" in document:
            self.versions[document["uri"]] = document["version"]
        if method in ("initialize", "shutdown", "echo"):
            self.send(id=message["id"], result={"capabilities": {}})
        elif method == "initialized":
            self.send(method="kogd/status", params={"state": "ready", "model": "scripted"})
        elif method == "textDocument/didOpen":
            self.documents[document["uri"]] = document["text"]
        elif method == "textDocument/didClose":
            del self.documents[document["uri"]]
        elif method == "textDocument/didChange":
            (change,) = params["contentChanges"]
            self.documents[document["uri"]] = changed(self.documents[document["uri"]], change)
        elif "id" in message:
            self._requests.put(message)


def changed(text, change):
    if "range" not in change:
        return change["text"]
    data = text.encode()
    starts = [0, *(match.end() for match in re.finditer(rb"\r\n|\r|\n", data))]
    start, end = (starts[each["line"]] + each["character"] for each in map(change["range"].get, ("start", "end")))
    return data[:start].decode() + change["text"] + data[end:].decode()

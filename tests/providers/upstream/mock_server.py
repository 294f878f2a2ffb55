"""A scripted OpenAI-style server on a real socket.

with MockUpstream(["return", " 1"]) as mock:    # mock.url, mock.calls
    mock.script = ["return", STALL]             # from the next request on
"""

import json
import select
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# A script's steps. A string is text, a dict a whole event, bytes go out as they are, and a threading.Event is awaited.
STALL = object()  # says nothing more, until the client hangs up
CUT = object()  # drops the connection
END = object()  # ends the body properly, with no finish reason
PING = object()  # sends only comments, until the client hangs up


@dataclass
class Refusal:
    """A plain reply, in place of a script."""

    status: int
    body: object = ""
    headers: tuple = (("Content-Type", "application/json"),)


@dataclass
class Call:
    path: str
    headers: dict
    body: dict
    client_port: int
    hung_up: threading.Event


class MockUpstream:
    def __init__(self, script=("pass",), model="Qwen2.5-Coder-1.5B", key=None, port=0):
        self.script = script  # steps, a Refusal, CUT, or a function from the request's body to one of those
        self.models = [{"id": model}]  # or a Refusal
        self.key = key
        self.finish_reason = "stop"
        self.calls = []  # of the POSTs
        self.closed = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._server.mock = self
        self.port = self._server.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        """Also drops the connections that are open."""
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *words):
        pass

    def handle(self):
        try:
            super().handle()
        except OSError:
            if hasattr(self, "call"):
                self.call.hung_up.set()

    def do_GET(self):
        models = self.server.mock.models
        if self._admits("/v1/models"):
            self._refuse(models if isinstance(models, Refusal) else Refusal(200, {"data": models}))

    def do_POST(self):
        mock = self.server.mock
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.call = Call(self.path, dict(self.headers), body, self.client_address[1], threading.Event())
        mock.calls.append(self.call)
        if not self._admits("/v1/completions", "/v1/chat/completions"):
            return
        script = mock.script(body) if callable(mock.script) else mock.script
        if isinstance(script, Refusal):
            self._refuse(script)
        elif script is CUT:
            raise ConnectionAbortedError
        else:
            self._stream(script)

    def _admits(self, *paths):
        mock = self.server.mock
        if mock.closed.is_set():
            raise ConnectionAbortedError
        if mock.key and (given := self.headers["Authorization"]) != f"Bearer {mock.key}":
            self._refuse(Refusal(401, {"error": {"message": f"Incorrect API key: {given}"}}))
        elif self.path not in paths:
            self._refuse(Refusal(404, {"detail": "Not Found"}))
        else:
            return True
        return False

    def _refuse(self, refusal):
        content = (refusal.body if isinstance(refusal.body, str) else json.dumps(refusal.body)).encode()
        self._begin(refusal.status, *refusal.headers, ("Content-Length", len(content)))
        self.wfile.write(content)

    def _begin(self, status, *headers):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()

    def _stream(self, script):
        self._begin(200, ("Content-Type", "text/event-stream; charset=utf-8"), ("Transfer-Encoding", "chunked"))
        texts = 0
        for step in script:
            if step is STALL or step is PING:
                self._wait_for_hang_up(pings=step is PING)
            if step in (CUT, STALL, PING):
                raise ConnectionAbortedError
            if step is END:
                break
            if isinstance(step, threading.Event):
                step.wait(60)
            else:
                texts += isinstance(step, str)
                self._send(self._event(step) if isinstance(step, str) else step)
        else:
            self._send(self._event("", self.server.mock.finish_reason))
            usage = {"prompt_tokens": 20, "completion_tokens": texts, "prompt_tokens_details": {"cached_tokens": 5}}
            self._send({"choices": [], "usage": usage})
            self._send(b"data: [DONE]\n\n")
        self._send(b"")

    def _wait_for_hang_up(self, pings):
        while not self.server.mock.closed.is_set() and not select.select([self.connection], [], [], 0.05)[0]:
            if pings:
                self._send(b": ping\n\n")

    def _event(self, text, finish_reason=None):
        content = {"delta": {"content": text}} if "chat" in self.path else {"text": text}
        return {"choices": [{"index": 0, "finish_reason": finish_reason, **content}]}

    def _send(self, step):
        data = step if isinstance(step, bytes) else f"data: {json.dumps(step, ensure_ascii=False)}\n\n".encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

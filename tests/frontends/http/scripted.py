"""The real HTTP server on a real socket, in front of a service that says what a test tells it to."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import json
import socket
import threading
from unittest import mock

import httpx

from kogd.config.settings import load_settings
from kogd.daemon.service import ServedModel
from kogd.frontends.http import serving_http
from kogd.keys import KeyStore
from kogd_comm.wire.messages import Chunk, Failed, Finished, Report
from tests.daemon.harness import PATIENCE_S, free_port

CODER = ServedModel("Qwen/Coder-1.5B", "complete", 4096, True)
TALKER = ServedModel("Qwen/Coder-30B-Instruct", "refactor", 8192, True)
HANG = object()  # in a script: stay open until cancelled, or until the test plays more


class Job:
    upstream_model = demoted_at = None

    def __init__(self, user, request, deliver):
        self.user, self.request, self._deliver = user, request, deliver
        self.sent = 0
        self.end = None

    def play(self, script):
        for step in script:
            if self.end or step is HANG:
                return
            if callable(step):
                step()
            elif isinstance(step, Failed):
                self.end = "failed"
                self._deliver(step)
            elif self.sent == self.request.max_tokens:
                self._finish("length")
            else:
                self.sent += 1
                if not self._deliver(Chunk(text=step)):
                    self.cancel()
        self._finish("stop")

    def cancel(self):
        self._finish("cancelled")

    def demote(self):
        self.demoted_at = self.sent

    def _finish(self, reason):
        if not self.end:
            self.end = reason
            counts = {"prompt_tokens": 30, "cached_tokens": 10, "output_tokens": self.sent}
            self._deliver(Finished(reason=reason, first_token_ms=12.0, queue_ms=2.0, decode_ms=4.0, **counts))


class ScriptedService:
    def __init__(self):
        self.reset()

    def reset(self):
        self.script = ["a", "b"]
        self.served = [CODER, TALKER]
        self.state = "ready"
        self.jobs = []

    def submit(self, user, request, deliver, beside):
        job = Job(user, request, deliver)
        job.play(self.script)
        self.jobs.append(job)
        return job

    def models(self):
        return self.served

    def report(self):
        ready = self.state == "ready"
        return Report(ready=ready, state=self.state, pid=1, kogd_version="0", automatic=False, model=CODER.name)

    def metrics(self):
        return b"kogd_requests_total 3\n"


class Server:
    def __init__(self, home, limits=None, hosts=()):
        self.service = ScriptedService()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = httpx.Client(base_url=self.url, timeout=PATIENCE_S, trust_env=False, verify=False)
        started = concurrent.futures.Future()
        with mock.patch.dict("os.environ", KOGD_HOME=str(home), XDG_CONFIG_DIRS=str(home)):
            self.keys = KeyStore()
            self.settings = dataclasses.replace(load_settings(), http=("127.0.0.1", self.port), http_hosts=hosts)
            self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(limits, started)), daemon=True)
            self._thread.start()
            started.result(PATIENCE_S)

    async def _serve(self, limits, started):
        self.loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        async with serving_http(self.settings, self.service, limits):
            started.set_result(None)
            await self._stop.wait()

    def play(self, job, *script):
        self.loop.call_soon_threadsafe(job.play, script)

    def post(self, path, headers=None, **fields):
        return self.client.post(path, json=fields, headers=headers)

    @contextlib.contextmanager
    def raw(self, data=b""):
        with socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE_S) as connection:
            connection.sendall(data)
            yield connection

    def close(self):
        if self._thread.is_alive():
            self.loop.call_soon_threadsafe(self._stop.set)
            self._thread.join(PATIENCE_S)
        self.client.close()


def raw_post(path="/v1/completions", token="none", **fields):
    body = json.dumps(fields)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def status_of(connection):
    with connection.makefile("rb") as reader:
        return int(reader.readline().split()[1])


def events_of(response):
    lines = [line.removeprefix("data: ") for line in response.text.split("\n\n") if line]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def refusal(response, status):
    """Checks OpenAI's error shape, and returns the error."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"} and "\n" not in error["message"]
    return error

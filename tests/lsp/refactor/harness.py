"""A daemon whose chat model says what a test tells it to, and ways to run a refactor against it."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
import threading

import zmq

from kogd_comm.wire.client import DaemonClient
from kogd_comm.wire.codec import decode_request, encode
from kogd_comm.wire.messages import Cancel, Chat, Chunk, Failed, Finished, Hello, Progress, Welcome
from kogd_lsp.documents.document import Document, Position
from kogd_lsp.languages import language_for
from kogd_lsp.refactor.buffers import Buffer, plan_fill, plan_rewrite
from kogd_lsp.refactor.rewrite.model import Model

PATIENCE_S = 120  # only ever reached by a failing test
CURSOR = "‸"


def fenced(code):
    return f"Here it is:\n\n```\n{code.strip(chr(10))}\n```\n\nThis version is better."


def code_in(chat):
    """What the model was asked to rewrite."""
    return re.findall(r"(?ms)^(`{3,})\w*\n(.*?)\n\1$", chat.turns[1]["content"])[-1][1]


class ChatDaemon:
    """`says` is an answer, a `Failed`, or a function from the code to either. With `reason` None it never ends."""

    def __init__(self, address):
        self.address = address
        self.reset()
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.linger = self._socket.sndhwm = 0
        self._socket.bind(address)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def reset(self):
        self.says, self.reason, self.context_bytes = "", "stop", 24_000
        self.chats, self.progress = [], []  # the latter goes before a welcome
        self.was_asked, self.was_cancelled = threading.Event(), threading.Event()

    def replaces(self, old, new):
        self.says = lambda code: fenced(code.replace(old, new))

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
            yield from (Progress(id=request.id, **fields) for fields in self.progress)
            yield Welcome(id=request.id, model="scripted", context_bytes=self.context_bytes, purpose=request.purpose)
        elif isinstance(request, Cancel):
            self.was_cancelled.set()
        elif isinstance(request, Chat):
            self.chats.append(request)
            self.was_asked.set()
            answer = self.says(code_in(request)) if callable(self.says) else self.says
            if isinstance(answer, Failed):
                yield Failed(id=request.id, error=answer.error, code=answer.code)
                return
            yield from (Chunk(id=request.id, text=piece) for piece in re.findall(r"`|[^`]{1,40}", answer))
            if self.reason:
                counts = {"prompt_tokens": 1, "cached_tokens": 0, "output_tokens": 1}
                yield Finished(id=request.id, reason=self.reason, first_token_ms=0, decode_ms=0, **counts)


def rewrite(daemon, name, marked, instruction="improve it"):
    """The text and the outcome after a rewrite at the cursor, or between two. With no instruction, a fill."""
    parts = marked.split(CURSOR)
    text = "".join(parts)
    start, end = _end_of(parts[0]), _end_of("".join(parts[:-1]))
    buffer = Buffer(name, language_for(name), text)
    work = plan_fill(buffer, start) if instruction is None else plan_rewrite(buffer, start, end, instruction)

    async def main():
        with contextlib.closing(DaemonClient(daemon.address)) as client:
            async with Model(client) as model:
                return await asyncio.wait_for(work(model), PATIENCE_S)

    outcome = asyncio.run(main())
    return buffer.draft.text(buffer.draft.changes), outcome


def _end_of(text):
    lines = Document(text).lines
    return Position(len(lines) - 1, len(lines[-1]))


def start_command(folder, *arguments, **options):
    """`kogd refactor` in a process of its own."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-m", "kogd", "refactor", *arguments], cwd=folder, **streams | options)


def git(folder, *arguments, data=None):
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    result = subprocess.run(["git", *arguments], cwd=folder, input=data, env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr

"""A scripted daemon on a real socket. It has no model: it streams a preset answer, in token-sized chunks."""

import re
import threading
from typing import Literal

import zmq

from kogd_comm.wire.codec import decode_request, encode
from kogd_comm.wire.messages import Chunk, Complete, Finished, Hello, Reply, Welcome

CONTEXT_BYTES = 16 * 1024  # what a daemon on a GPU asks for, which is the most work for the language server
_MAX_TOKENS = 96
_TOKEN = re.compile(r"\n[ \t]*| ?\w{1,8}| ?[^\w\s]{1,2}|\s")


class InstantDaemon:
    def __init__(self, address: str) -> None:
        self.requests = 0
        self.context_files = 0  # the most that a request has carried
        self._tokens: list[str] = []
        self._reason: Literal["stop", "length"] = "length"
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.linger = 0
        self._socket.bind(address)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def set_answer(self, text: str) -> None:
        self._tokens = _TOKEN.findall(text)[:_MAX_TOKENS]

    def set_whole_answer(self, text: str, reason: Literal["stop", "length"]) -> None:
        """Streams all of the text, a line in each chunk."""
        self._tokens, self._reason = text.splitlines(keepends=True), reason

    def close(self) -> None:
        self._context.term()
        self._thread.join()

    def _serve(self) -> None:
        try:
            while True:
                peer, frame = self._socket.recv_multipart()
                for reply in self.replies_to(decode_request(frame)):
                    self._socket.send(peer, zmq.SNDMORE)
                    self._socket.send(encode(reply))
        except zmq.ContextTerminated:
            self._socket.close()

    def replies_to(self, request: object) -> list[Reply]:
        if isinstance(request, Hello):
            return [Welcome(id=request.id, model="instant", context_bytes=CONTEXT_BYTES)]
        if not isinstance(request, Complete):
            return []
        self.requests += request.max_tokens > 0
        self.context_files = max(self.context_files, len(request.files))
        tokens = self._tokens[: request.max_tokens]
        counts = {"prompt_tokens": 0, "cached_tokens": 0, "output_tokens": len(tokens)}
        finished = Finished(
            id=request.id, reason=self._reason, first_token_ms=0, decode_ms=0, upstream=False, queue_ms=0, **counts
        )
        return [*(Chunk(id=request.id, text=token) for token in tokens), finished]

"""One request's replies on their way to a socket."""

import asyncio

from kogd.daemon.service import Deliver
from kogd_comm.wire.messages import Chunk, Failed, Finished


class Outbox:
    """Joins the chunks of one event-loop iteration, since a send is the largest cost of a token in the daemon.

    A decode pass thus gives one message. If passes pile up they give one together, so the daemon catches up.
    """

    def __init__(self, request_id: int, send: Deliver) -> None:
        self._request_id, self._send = request_id, send
        self._text = ""
        self._is_open = True

    def deliver(self, reply: Chunk | Finished | Failed) -> bool:
        if isinstance(reply, Chunk):
            if not self._text:
                asyncio.get_running_loop().call_soon(self._flush)
            self._text += reply.text
            return self._is_open
        self._flush()
        return self._send(reply)

    def _flush(self) -> None:
        text, self._text = self._text, ""
        if text:
            self._is_open = self._send(Chunk(id=self._request_id, text=text))

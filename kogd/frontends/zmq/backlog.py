"""How much memory ZeroMQ holds for one connection: what it has received, and the daemon has not yet read.

ZeroMQ cannot tell, and its own bound, the high-water mark, is not safe to use (see `router_socket._router`).
"""

from collections.abc import Sequence, Sized

from kogd.frontends.zmq.descriptors import ReceivedBytes

_CURVE_BYTES = 33  # that encryption adds to a frame
_QUEUED_FRAME_BYTES = 128  # that a waiting frame costs ZeroMQ beside its content
_SAMPLE_FRAMES = 1000  # enough to show how large a flood's frames are


class Backlog:
    def __init__(self, descriptor: int, local_address: int | str, *, is_encrypted: bool) -> None:
        self._received = ReceivedBytes(descriptor, local_address)
        self._added_bytes = _CURVE_BYTES if is_encrypted else 0
        self._caught_up_at = 0  # the bytes received when nothing was last waiting
        self._read_bytes = self._read_frames = 0  # since then
        self._was_heard = False  # since the last estimate

    def note_read(self, frames: Sequence[Sized]) -> None:
        for frame in frames:
            size = len(frame) + self._added_bytes
            self._read_bytes += size + (2 if size < 256 else 9)  # with ZMTP's short or long header
        self._read_frames += len(frames)
        self._was_heard = True

    def estimate_bytes(self, *, are_messages_waiting: bool) -> int:
        """0 where the system does not count a connection's bytes."""
        if (received := self._received.total()) is None:
            return 0
        if self._was_heard and not are_messages_waiting:  # any difference was heartbeats, which would add up
            self._caught_up_at, self._read_bytes, self._read_frames = received, 0, 0
        self._was_heard = False
        unread = max(0, received - self._caught_up_at - self._read_bytes)
        if self._read_frames < _SAMPLE_FRAMES:
            return unread
        return unread + _QUEUED_FRAME_BYTES * unread * self._read_frames // self._read_bytes

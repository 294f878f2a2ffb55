"""Messages to bytes and back: one MessagePack map in one ZeroMQ frame."""

from typing import TypeVar, get_args

import msgspec

from kogd_comm.terminal import printable_line
from kogd_comm.wire.messages import PROTOCOL_VERSION, VERSION_FREE, Chat, FailureCode, Message, Packed, Reply, Request

MAX_MESSAGE_BYTES = 2 * 2**20
MAX_NESTING = 32  # of a `Chat`'s turns and tools
MAX_VALUES = 2**16  # in them, because each takes one byte to send and far more to check and to hold

_Decoded = TypeVar("_Decoded", bound=Message)
_UNDECODABLE = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)


class WireError(Exception):
    """A message that cannot be sent or understood. `request_id` is 0 where not even the id could be read."""

    def __init__(self, reason: str, request_id: int = 0, code: FailureCode = "invalid") -> None:
        super().__init__(reason)
        self.request_id = request_id
        self.code = code


class UnknownTypeError(WireError):
    """The message is well formed, but of a type that only a newer kogd knows."""


class _Envelope(msgspec.Struct):
    """What can still be read from a message of any type and version."""

    type: str = ""
    id: int = 0
    version: int = PROTOCOL_VERSION


_encoder = msgspec.msgpack.Encoder()
_envelopes = msgspec.msgpack.Decoder(_Envelope)
_requests: msgspec.msgpack.Decoder[Request | Packed] = msgspec.msgpack.Decoder(Request | Packed)
_replies: msgspec.msgpack.Decoder[Reply] = msgspec.msgpack.Decoder(Reply)
_TYPES = {each.__name__ for each in (*get_args(Request), *get_args(Reply), Packed)}


def encode(message: Message) -> bytes:
    try:
        frame = _encoder.encode(message)
    except UnicodeEncodeError:
        raise WireError("the text holds half of a surrogate pair; remove that character", message.id) from None
    except OverflowError:
        raise WireError("a number in the message does not fit in 64 bits; use a smaller one", message.id) from None
    if len(frame) > MAX_MESSAGE_BYTES:
        raise _oversize(frame, message.id)
    return frame


def decode_request(frame: bytes) -> Request | Packed:
    request = _decode(_requests, frame, ours="the daemon", theirs="the client")
    if isinstance(request, Chat) and not _is_small_json([request.turns, request.tools]):
        limits = f"nested at most {MAX_NESTING} deep, of at most {MAX_VALUES:,} values"
        raise WireError(f"turns and tools must be JSON, {limits}; simplify them", request.id)
    return request


def decode_reply(frame: bytes) -> Reply:
    return _decode(_replies, frame, ours="the client", theirs="the daemon")


def request_id_of(frame: bytes) -> int:
    return _envelope(frame).id


def _decode(decoder: msgspec.msgpack.Decoder[_Decoded], frame: bytes, *, ours: str, theirs: str) -> _Decoded:
    if len(frame) > MAX_MESSAGE_BYTES:
        raise _oversize(frame, _envelope(frame).id)
    try:
        message = decoder.decode(frame)
    except _UNDECODABLE as error:
        envelope = _envelope(frame)
        if envelope.version != PROTOCOL_VERSION:
            raise wrong_version(envelope.version, envelope.id, ours=ours, theirs=theirs) from None
        if envelope.type.isidentifier() and envelope.type not in _TYPES:
            raise UnknownTypeError(
                f"{ours} does not know the message {envelope.type[:40]}; upgrade its kogd", envelope.id, "version"
            ) from None
        # The decoder may quote what it was sent, which can be long and hold control characters.
        cause = printable_line(str(error)[:120])
        raise WireError(f"malformed message ({cause}); see kogd's docs/reference/protocol.md", envelope.id) from None
    if message.version != PROTOCOL_VERSION and not isinstance(message, VERSION_FREE):
        raise wrong_version(message.version, message.id, ours=ours, theirs=theirs)
    return message


def _envelope(frame: bytes) -> _Envelope:
    try:
        return _envelopes.decode(frame)
    except _UNDECODABLE:
        return _Envelope()


def _is_small_json(level: list[object]) -> bool:
    """MessagePack also has bytes, timestamps, and keys that are not strings."""
    room = MAX_VALUES
    for _ in range(MAX_NESTING + 1):
        below: list[object] = []
        for value in level:
            if isinstance(value, dict | list | tuple):
                if (room := room - len(value)) < 0:
                    return False
                if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
                    return False
                below += value.values() if isinstance(value, dict) else value
            elif not (value is None or isinstance(value, str | int | float)):
                return False
        level = below
    return not level


def _oversize(frame: bytes, request_id: int) -> WireError:
    reason = f"a message of {len(frame):,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}; send less text"
    return WireError(reason, request_id, "too_long")


def wrong_version(version: int, request_id: int = 0, *, ours: str, theirs: str) -> WireError:
    return WireError(
        f"{theirs} speaks protocol version {version}, and {ours} version {PROTOCOL_VERSION}; "
        f"upgrade {ours if version > PROTOCOL_VERSION else theirs}'s kogd",
        request_id,
        "version",
    )

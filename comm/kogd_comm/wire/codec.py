"""Messages to bytes and back: one MessagePack map in one ZeroMQ frame."""

from typing import TypeVar

import msgspec

from kogd_comm.wire.messages import PROTOCOL_VERSION, VERSION_FREE, Message, Reply, Request

MAX_MESSAGE_BYTES = 8 * 2**20

_Decoded = TypeVar("_Decoded", bound=Message)
_UNDECODABLE = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)


class WireError(Exception):
    """A message that cannot be sent or understood. `request_id` is 0 where not even the id could be read."""

    def __init__(self, reason: str, request_id: int = 0) -> None:
        super().__init__(reason)
        self.request_id = request_id


class _Envelope(msgspec.Struct):
    """What can still be read from a message of any type and version."""

    id: int = 0
    version: int = PROTOCOL_VERSION


_encoder = msgspec.msgpack.Encoder()
_envelopes = msgspec.msgpack.Decoder(_Envelope)
_requests: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
_replies: msgspec.msgpack.Decoder[Reply] = msgspec.msgpack.Decoder(Reply)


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


def decode_request(frame: bytes) -> Request:
    return _decode(_requests, frame)


def decode_reply(frame: bytes) -> Reply:
    return _decode(_replies, frame)


def _decode(decoder: msgspec.msgpack.Decoder[_Decoded], frame: bytes) -> _Decoded:
    if len(frame) > MAX_MESSAGE_BYTES:
        raise _oversize(frame, _envelope(frame).id)
    try:
        message = decoder.decode(frame)
    except _UNDECODABLE as error:
        envelope = _envelope(frame)
        if envelope.version != PROTOCOL_VERSION:
            raise _wrong_version(envelope.version, envelope.id) from None
        # The decoder may quote what it was sent, which can be long and hold line breaks.
        cause = " ".join(str(error)[:120].split())
        raise WireError(f"malformed message ({cause}); see kogd's docs/protocol.md", envelope.id) from None
    if message.version != PROTOCOL_VERSION and not isinstance(message, VERSION_FREE):
        raise _wrong_version(message.version, message.id)
    return message


def _envelope(frame: bytes) -> _Envelope:
    try:
        return _envelopes.decode(frame)
    except _UNDECODABLE:
        return _Envelope()


def _oversize(frame: bytes, request_id: int) -> WireError:
    return WireError(
        f"a message of {len(frame):,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}; send less text", request_id
    )


def _wrong_version(version: int, request_id: int) -> WireError:
    return WireError(
        f"a message in protocol version {version} reached a kogd that speaks version {PROTOCOL_VERSION}; "
        "run the same kogd on both sides",
        request_id,
    )

"""Keys for CURVE, which encrypts and authenticates every TCP connection. They are written in hexadecimal."""

from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import zmq
from zmq.utils import z85

KEYS_UNREADABLE_STATUS = 500  # how a daemon refuses a handshake when it cannot tell who is listed

Key = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


@dataclass(frozen=True)
class ClientKeys:
    daemon_key: str  # public
    secret_key: str = field(repr=False)

    def secure(self, socket: zmq.Socket[bytes]) -> None:
        socket.curve_serverkey = bytes.fromhex(self.daemon_key)
        socket.curve_publickey = bytes.fromhex(public_key_of(self.secret_key))
        socket.curve_secretkey = bytes.fromhex(self.secret_key)


def new_secret_key() -> str:
    return _from_z85(zmq.curve_keypair()[1])


def public_key_of(secret_key: str) -> str:
    return _from_z85(zmq.curve_public(z85.encode(bytes.fromhex(secret_key))))


def _from_z85(key: bytes) -> str:
    return bytes(z85.decode(key)).hex()

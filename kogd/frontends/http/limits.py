"""How much a client may ask of the HTTP server. docs/reference/http.md states each figure."""

from dataclasses import dataclass

MAX_HEADER_BYTES = 64 * 2**10
MAX_BODY_BYTES = 8 * 2**20
MAX_PIPELINED_BYTES = 2**20
MAX_JSON_DEPTH = 64
MAX_JSON_VALUES = 300_000  # room for the longest context as token ids
MAX_CHOICES = 16
MAX_STOPS = 64
MAX_STOP_CHARACTERS = 256
MAX_TOOLS = 512
MAX_INTERACTIVE_TOKENS = 1024  # an answer that is longer gives way to interactive work
MAX_SCHEMA_CHECK_S = 0.25  # of processor time, to check one tool call against its strict schema


@dataclass(frozen=True)
class Limits:
    """The limits that are slow to reach, and so can be lowered by tests."""

    header_timeout_s: float = 10.0
    body_timeout_s: float = 30.0
    write_timeout_s: float = 30.0
    idle_timeout_s: float = 120.0  # long, so that a typist's pause does not cost a new connection
    connections: int = 512
    connections_per_address: int = 128  # not for loopback, where a reverse proxy connects for everyone
    requests_per_s: float = 200.0  # this and the rest are for each user
    request_burst: int = 2000
    open_requests: int = 128
    open_body_bytes: int = 4 * MAX_BODY_BYTES
    unread_bytes: int = 4 * 2**20  # of one reply

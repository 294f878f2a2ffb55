"""From a file's bytes to its text, for source files and for settings."""

import math

import charset_normalizer

LEGACY_ENCODING = "cp1252"
_UNICODE = ["utf_8", "utf_16", "utf_32"]


def decode_text(data: bytes) -> str | None:
    """Reads UTF-8, or UTF-16 or UTF-32 with a byte-order mark. None for a legacy encoding or a binary file."""
    decoded = _decode(data, _UNICODE)
    return decoded[0] if decoded else None


def decode_source(data: bytes) -> tuple[str, str] | None:
    """The text and its encoding. Also reads Windows-1252, which has Latin-1's letters, where Unicode does not fit.

    Most other code pages pass for that one: the bytes then survive a round trip, but the letters are wrong.
    """
    return _decode(data, [*_UNICODE, LEGACY_ENCODING])


def _decode(data: bytes, encodings: list[str]) -> tuple[str, str] | None:
    # Left to judge by how untidy a sample looks, or to believe any `encoding=` in the text, it misreads valid UTF-8.
    # With an empty sample it takes the first encoding that fits, and it tries UTF-8 before any code page.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=encodings, steps=1, chunk_size=0, threshold=math.inf, preemptive_behaviour=False
    ).best()
    return None if match is None or "\0" in (text := str(match)) else (text, match.encoding)

"""From a file's bytes to its text, for source files and for settings."""

import math

import charset_normalizer


def decode_text(data: bytes) -> str | None:
    """Reads UTF-8, or UTF-16 or UTF-32 with a byte-order mark. None for a legacy encoding or a binary file."""
    # Left to guess among legacy code pages, or to judge by how untidy the text looks, it misreads valid UTF-8.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "utf_32"], threshold=math.inf, preemptive_behaviour=False
    ).best()
    return None if match is None or "\0" in (text := str(match)) else text

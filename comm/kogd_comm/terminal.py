"""Makes text from files, models and servers safe to show in a terminal."""

import re

# Control characters other than tab, characters that hide or reorder text, and surrogates, which UTF-8 cannot hold.
_UNSAFE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff]"
)


def escape_controls(text: str, *, keep: str = "") -> str:
    """Writes each unsafe character that is not in `keep` as its Python escape."""
    return _UNSAFE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def printable_line(text: str) -> str:
    """For quoting in an error message, where the exact characters do not matter: unprintable ones become spaces."""
    return "".join(each if each.isprintable() else " " for each in text)

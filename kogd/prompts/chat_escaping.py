"""Escapes users' text before a chat template is applied, so that none of it is later read as a control token."""

import re
import secrets
from collections.abc import Collection

# Digits pass unchanged through `tojson`, `string`, `trim` and changes of case, and nobody can guess these.
_ESCAPE_PREFIX = f"{secrets.randbelow(10**30):030}"
_ESCAPE = re.compile(_ESCAPE_PREFIX + r"(\d{7})")


class MarkerEscaper:
    def __init__(self, markers: Collection[str]) -> None:
        self._whole = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self._longest = max(map(len, markers), default=0)
        # A template can finish a marker: it joins the parts of a turn, or writes "<" + key + ">".
        self._beginnings = {name[:length] for name in markers for length in range(1, len(name))}
        self._unopened = tuple(name[1:] for name in markers if name[1:])
        self._cores = {name[1:-1] for name in markers if name[1:-1]}

    def escape(self, text: str) -> str:
        """Replaces the first character of each marker, and of each piece of one at either end."""
        text = self._whole.sub(lambda match: _escaped_at(match[0], 0), text)
        if (bare := text.strip()) in self._cores or bare.startswith(self._unopened):
            text = _escaped_at(text, len(text) - len(text.lstrip()))
        end = len(text.rstrip())
        for start in range(max(0, end - self._longest), end):
            if text[start:end] in self._beginnings:
                return _escaped_at(text, start)
        return text


def unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1])), text)


def _escaped_at(text: str, index: int) -> str:
    return f"{text[:index]}{_ESCAPE_PREFIX}{ord(text[index]):07}{text[index + 1 :]}"

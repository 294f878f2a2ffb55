"""Finds sensitive names, such as `db_password`, and decides which of their values are credentials."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from kogd_lsp.privacy.masking.shapes import TEMPLATE, Span, looks_like_password, looks_random

_HINTS = (b"pass", b"pw", b"psk", b"secret", b"token", b"key", b"credential", b"auth", b"salt")
LINE_REACH = 300  # how much of a long line counts, on each side of a name
_NAME_REACH = 60
_NAME_PART = re.compile(rb"[\w.-]*")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[.-]")
_SURE_NAME = re.compile(
    r"(?:pass_?(?:words?|wd|phrase|code)|secret(?:_?key(?:_base)?)?"
    r"|(?:api|access|private|signing|encryption|license|master|account|auth|app|client|consumer|subscription)_?key"
    r"|pre_?shared_?key|(?:^|_)psk|(?:auth|nonce|logged_in|hash|security)_?salt"
    r"|(?:api|access|auth|refresh|bearer|session|bot|private|github|gh|gitlab|slack|hf|npm|pypi|vault)_?token"
    r"|(?:^|(?:db|sql|smtp|mail|ftp|ssh|redis|user|admin|root|proxy|require)_?)pass|[a-z]_pwd?"
    r")(?:_?(?:\d+|prod|production|dev|staging|test|live|value|equals|for_\w+))?_*$"
)
_LIKELY_NAME = re.compile(
    r"(?:tokens?|(?:^|_)pwd?|pass|credentials?|auth|authorization)_*$|password|passwd|secret|api_?key"
)
_VARIABLE_NAME = re.compile(r"[A-Z]+(?:_[A-Z]+)*_(?:PASSWORD|SECRET|TOKEN|KEY)")
_OPAQUE = re.compile(r"[a-z-]{12,}|[A-Za-z]{20,}")  # unlike a name in a program, it has no dot or underscore
LETTERS_AND_DIGITS = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S+")


class Certainty(IntEnum):
    VAGUE = 1  # tables have keys, so the value must be long and random
    LIKELY = 2  # lexers have tokens, so the value must look like a credential
    SURE = 3  # any value is a credential


class SensitiveName(NamedTuple):
    start: int
    end: int
    line_start: int
    text: str
    words: str  # in lower case, joined by underscores
    certainty: Certainty

    def holds_credential(self, value: str) -> bool:
        """Whether a value that is given to this name is a credential."""
        value = value[:200]
        if value.strip() in ("", "\\0", "\\n") or TEMPLATE.fullmatch(value) or _VARIABLE_NAME.fullmatch(value):
            return False
        if self.certainty is Certainty.SURE:
            return not self._is_label(value)
        if self.certainty is Certainty.VAGUE:
            return len(value) >= 20 and looks_random(value)
        if self.words.endswith("token") and _OPAQUE.fullmatch(value) and (self.text.isupper() or len(value) >= 20):
            return True
        if LETTERS_AND_DIGITS.fullmatch(value) and not value.startswith(("/", "http", "<")):
            return looks_random(value) or (len(value) >= 7 and not self._is_label(value) and "\\" not in value)
        return False

    def stands_beside_credential(self, value: str) -> bool:
        """Whether a value elsewhere in this name's statement looks enough like a credential to be masked."""
        return self.certainty > Certainty.VAGUE and looks_like_password(value) and not self._is_label(value)

    def _is_label(self, value: str) -> bool:
        """Whether the value only repeats its name, or is a sentence about it, as in `"password": "Your password:"`."""
        name, letters = self.words.replace("_", ""), re.sub(r"[\W_]", "", value.lower())
        if letters and letters.removeprefix("x") in (name, name[-len(letters) :]) and len(letters) > 4:
            return True
        return " " in value and value[0].isupper() and self.words.rpartition("_")[2] in value.lower()


def sensitive_names(text: str) -> list[SensitiveName]:
    """In text order. Substring searches for a few hints are many times faster than one pattern for all names."""
    lowered = text.encode("ascii", "replace").lower()  # one byte for each character
    spans: set[Span] = set()
    for hint in _HINTS:
        found = lowered.find(hint)
        while found >= 0:
            before = _NAME_PART.match(lowered[max(found - _NAME_REACH, 0) : found][::-1])
            after = _NAME_PART.match(lowered, found, found + _NAME_REACH)
            assert before and after
            spans.add((found - before.end(), after.end()))
            found = lowered.find(hint, after.end())
    names = []
    for start, end in sorted(spans):
        if meaning := _meaning(text[start:end]):
            earliest = max(start - LINE_REACH, 0)
            line_start = max(text.rfind("\n", earliest, start) + 1, earliest)
            names.append(SensitiveName(start, end, line_start, text[start:end], *meaning))
    return names


@lru_cache(maxsize=4096)
def _meaning(name: str) -> tuple[str, Certainty] | None:
    words = _WORD_BREAK.sub("_", name).lower().strip("_")
    if _SURE_NAME.search(words) or name.endswith("_PASS") or name == "Pwd":  # unlike `first_pass` and `PWD`
        return words, Certainty.SURE
    if _LIKELY_NAME.search(words):
        return words, Certainty.LIKELY
    return (words, Certainty.VAGUE) if words.endswith("key") else None

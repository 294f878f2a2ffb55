"""Stricter rules for the text of other files, where a line can be left out at little cost."""

import re
from collections.abc import Iterable
from functools import lru_cache

from kogd_lsp.privacy.masking.placeholders import WHOLE_PLACEHOLDER
from kogd_lsp.privacy.masking.shapes import looks_like_password

_FRAGMENT_CHARACTERS = 8
_MOST_FRAGMENTS = 32  # of one value, evenly spaced
_ORDINARY = re.compile(r"[A-Z]?[a-z_. /-]*|[A-Z_ ]*|[a-z]+[A-Z][a-z]*")  # a part of a name or of a sentence
_WORD = re.compile(r"""[^\s"'`<>=:,;|*/\\(){}\[\]]{8,}+""")


def fragments_of(values: Iterable[str]) -> frozenset[str]:
    """Short runs of these credentials. They show up a copy even if it has been shortened or edited."""
    runs = (
        value[start : start + _FRAGMENT_CHARACTERS]
        for value in values
        if not WHOLE_PLACEHOLDER.fullmatch(value)
        for start in range(0, len(value) - _FRAGMENT_CHARACTERS + 1, 1 + len(value) // _MOST_FRAGMENTS)
    )
    return frozenset(run for run in runs if not _ORDINARY.fullmatch(run))


def has_fragment(text: str, fragments: frozenset[str]) -> bool:
    runs = (text[start : start + _FRAGMENT_CHARACTERS] for start in range(len(text) - _FRAGMENT_CHARACTERS + 1))
    return bool(fragments) and not fragments.isdisjoint(runs)


@lru_cache(maxsize=64)
def without_fragments(text: str, fragments: frozenset[str]) -> str:
    """Leaves out each line that holds one."""
    return "".join(line for line in text.splitlines(keepends=True) if not has_fragment(line, fragments))


def has_unnamed_password(text: str) -> bool:
    """Whether any word looks like a password. In notes and in deleted code, no name may stand near one."""
    return any(looks_like_password(word.strip(".")) for word in _WORD.findall(text))

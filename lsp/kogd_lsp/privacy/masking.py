"""Puts placeholders in the place of credentials. A placeholder tells neither a credential's text nor its length."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

from kogd_lsp.privacy.assignments import assigned_credentials
from kogd_lsp.privacy.shapes import Span, begun_credentials, shaped_credentials

_HIDDEN = "MASKED_SECRET"
_WHOLE_PLACEHOLDER = re.compile(r"MASKED_(?:[0-9]+_)?SECRET")
PLACEHOLDER = re.compile(
    r"MASKED_(?:[0-9]+_?)?SECRET|MASKED_[0-9]+|MASKED_SEC(?:RE?)?\b"
)  # also as a model misquotes it
_LOOK_BACK_CHARACTERS = 300
_CONFIGURATION = re.compile(
    r"(?:\.(?:ya?ml|ini|cfg|cnf|conf|config|properties|service|sh|bash|zsh|fish|bat|cmd|txt|md|rst|http|mk)"
    r"|(?:^|/)(?:[^./]*|\.[^./]*|dockerfile\.\w+))(?:\.(?:example|sample|template|j2|in))?$"
)


class Window(NamedTuple):
    prefix: tuple[str, ...]
    typed: str
    suffix: str
    in_credential: bool  # the cursor is inside a credential or at its end, where nothing should be offered


class Masker:
    """Masks text that must be restored later. Placeholders are numbered in the order in which they are first needed."""

    def __init__(self) -> None:
        self._placeholders: dict[str, str] = {}
        self._credentials: dict[str, str] = {}

    def mask(self, text: str, path: str = "") -> str:
        # Text that reads as a placeholder is masked too, so that `unmask` cannot take it for one.
        lookalikes = (match.span() for match in _WHOLE_PLACEHOLDER.finditer(text))
        return _replace(text, chain(credentials(text, _is_configuration(path)), lookalikes), self._placeholder)

    def unmask(self, text: str) -> str:
        return _WHOLE_PLACEHOLDER.sub(lambda match: self._credentials.get(match[0], match[0]), text)

    def _placeholder(self, credential: str) -> str:
        placeholder = self._placeholders.setdefault(credential, f"MASKED_{len(self._placeholders) + 1}_SECRET")
        self._credentials[placeholder] = credential
        return placeholder


def hide(text: str, path: str = "") -> str:
    """Masks for good, with one placeholder for all, so that the same text always gives the same prompt."""
    return _replace(text, credentials(text, _is_configuration(path)))


def hide_window(prefix: tuple[str, ...], typed: str, suffix: str, path: str = "") -> Window:
    """Masks a request's parts as the one text that they are. Only the lines at the cursor are searched anew."""
    is_configuration = _is_configuration(path)
    ended, line_end, head = typed.rpartition("\n")
    # The line below is searched with the cursor's, since a value may stand on the line after its name.
    near = "".join(line + "\n" for line in suffix.split("\n", 2)[:2])[: len(suffix)]
    parts, above = [], ""
    for part, following in pairwise([*filter(None, (*prefix, ended + line_end)), head + near]):
        parts.append(_hide_part(above, part, _key_end(following), is_configuration))
        above = _last_line(part)

    cursor = len(above) + len(head)
    text = above + head + near + _key_end(suffix[len(near) :])
    spans = [*credentials(text, is_configuration), *begun_credentials(text[:cursor])]
    far = _hide_part(_last_line(near), suffix[len(near) :], "", is_configuration)
    return Window(
        tuple(parts[:-1] if line_end else parts),
        (parts[-1] if line_end else "") + _replace(head, _within(spans, len(above), cursor)),
        _replace(near, _within(spans, cursor, cursor + len(near))) + far,
        any(start < cursor <= end for start, end in spans),
    )


def holds_placeholder(text: str) -> bool:
    """Whether a model has copied a placeholder, which would overwrite or pass for a real value."""
    return PLACEHOLDER.search(text) is not None


def credentials(text: str, is_configuration: bool = False) -> list[Span]:
    """Where the credentials are. Spans may overlap, and none holds a line end."""
    return [*shaped_credentials(text), *assigned_credentials(text, is_configuration=is_configuration)]


@lru_cache(maxsize=256)
def _is_configuration(path: str) -> bool:
    return bool(path and _CONFIGURATION.search(path.lower()))


@lru_cache(maxsize=512)
def _hide_part(above: str, part: str, below: str, is_configuration: bool) -> str:
    spans = credentials(above + part + below, is_configuration)
    return _replace(part, _within(spans, len(above), len(above) + len(part)))


def _key_end(text: str) -> str:
    """The first line, if it ends a private key. No other bears on the lines above, whose cache it would spoil."""
    line = text[:100].partition("\n")[0]
    return line if "PRIVATE KEY" in line else ""


def _last_line(text: str) -> str:
    return text[text.rfind("\n", 0, -1) + 1 :][-_LOOK_BACK_CHARACTERS:]


def _within(spans: Iterable[Span], first: int, last: int) -> list[Span]:
    return [
        (max(start, first) - first, min(end, last) - first)
        for start, end in spans
        if max(start, first) < min(end, last)
    ]


def _replace(text: str, spans: Iterable[Span], placeholder: Callable[[str], str] = lambda _: _HIDDEN) -> str:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    pieces, position = [], 0
    for start, end in merged:
        pieces += [text[position:start], placeholder(text[start:end])]
        position = end
    return "".join([*pieces, text[position:]])

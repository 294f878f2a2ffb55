"""Replaces credentials with placeholders, which reveal neither their text nor their length."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from kogd_lsp.privacy.masking.named_values import first_open_name, named_credentials
from kogd_lsp.privacy.masking.names import Certainty, sensitive_names
from kogd_lsp.privacy.masking.placeholders import HIDDEN, WHOLE_PLACEHOLDER, Pieces, Placeholders
from kogd_lsp.privacy.masking.preceding import OPEN_ANNOTATION
from kogd_lsp.privacy.masking.records import LINES_ABOVE
from kogd_lsp.privacy.masking.shapes import Span, begun_credentials, looks_like_password, shaped_credentials
from kogd_lsp.privacy.masking.tokens import REACH_CHARACTERS, REACH_LINES
from kogd_lsp.privacy.masking.withheld import fragments_of, without_fragments

_LOOK_BACK_CHARACTERS = 300
_CHARACTERS_BETWEEN_PAUSES = 16_000
_NEAR_LINES = 2  # lines of the suffix that are searched together with the cursor's
_MAX_COPIED_VALUES = 32
_BEGUN_CHARACTERS = 4  # a shorter prefix of a credential could be the start of anything
_DISTINCTIVE = re.compile(r"(?![A-Z]?[a-z_.-]*\Z).{8,100}")  # unlike a word or a name
_CONFIGURATION = re.compile(
    r"(?:\.(?:ya?ml|ini|cfg|cnf|conf|config|properties|service|sh|bash|zsh|fish|bat|cmd|txt|csv|tsv|md|rst|http|mk)"
    r"|(?:^|/)(?:[^./]*|\.[^./]*|dockerfile\.\w+))(?:\.(?:example|sample|template|j2|in))?$"
)


@dataclass(frozen=True)
class MaskedWindow:
    prefix: tuple[str, ...]
    typed: str
    suffix: str
    in_credential: bool  # the cursor is inside a credential or at its end, where nothing should be offered
    placeholders: Placeholders = field(compare=False, repr=False)  # to restore what the model copies


class Masker:
    """Masks text that must be restored later. Placeholders are numbered in the order in which they are first needed."""

    def __init__(self) -> None:
        self._placeholders = Placeholders(numbers_first=True)

    def mask(self, text: str, path: str = "") -> str:
        pieces = _cut(text, _restorable(text, _is_configuration(path)))
        return self._placeholders.join(_with_copies(pieces, _copied([*pieces[1::2], *self._placeholders.values])))

    def without_copies(self, text: str) -> str:
        """Another file's text, without the lines that repeat a value which has been masked here."""
        return without_fragments(text, fragments_of(self._placeholders.values))

    def unmask(self, text: str) -> str:
        return self._placeholders.restore(text)

    def conceal(self, text: str) -> str:
        """Masks the values again in a text that may quote restored code."""
        return self._placeholders.conceal(text)


def redact(text: str, path: str = "") -> str:
    """Masks irreversibly, with one placeholder for all values, so that equal texts give equal prompts."""
    return _redacted(text, credentials(text, _is_configuration(path)))


def redact_source_file(text: str, pause: Callable[[], None], path: str = "") -> str:
    """Like `redact`, for the background thread."""
    return _redacted(text, file_credentials(text, pause, path))


def file_credentials(text: str, pause: Callable[[], None], path: str) -> list[Span]:
    """Searches a whole file in overlapping chunks, and pauses between them."""
    spans: list[Span] = []
    for start in range(0, len(text), _CHARACTERS_BETWEEN_PAUSES):
        pause()
        end, first = start + _CHARACTERS_BETWEEN_PAUSES, max(start - REACH_CHARACTERS, 0)
        found = credentials(text[first : end + REACH_CHARACTERS], _is_configuration(path))
        spans += _moved(_within(found, start - first, end - first), start)
    return spans


def _redacted(text: str, spans: list[Span]) -> str:
    pieces = _cut(text, spans)
    return HIDDEN.join(_with_copies(pieces, _copied(pieces[1::2]))[::2])


def mask_window(
    prefix: tuple[str, ...], typed: str, suffix: str, path: str = "", beside: Iterable[str] = ()
) -> MaskedWindow:
    """Masks a request's parts as one text. Only the lines at the cursor are searched again on each keystroke.

    `beside` holds the request's other texts, which are already redacted. Their placeholder is not reused here.
    """
    is_configuration = _is_configuration(path)
    ended, line_end, head = typed.rpartition("\n")
    near, rest = _split_after_lines(suffix, _NEAR_LINES)
    above = tuple(filter(None, (*prefix, ended + line_end)))
    parts_above, lead = _cut_parts(
        "", above, _context_below(head + near + rest[:_LOOK_BACK_CHARACTERS]), is_configuration
    )

    cursor, text = len(lead) + len(head), lead + head + near
    around = text + _context_below(rest)
    spans = [*credentials(around, is_configuration), *begun_credentials(around[:cursor])]
    in_credential = any(start < cursor <= end for start, end in spans)
    spans += _lookalikes(around)
    # Text too far below to be affected by the cursor's line is a separate part, so that its result stays cached.
    below = _split_after_lines(rest, REACH_LINES)
    parts_below, _ = _cut_parts(_context_above(text, is_configuration), below, "", is_configuration)

    if not spans and sum(map(len, (*parts_above, *parts_below))) == len(above) + len(below):  # no part was cut
        return MaskedWindow(tuple(filter(None, prefix)), typed, suffix, False, Placeholders())

    at_cursor = _cut(head, _within(spans, len(lead), cursor)), _cut(near, _within(spans, cursor, len(text)))
    parts = (*parts_above, *at_cursor, *parts_below)
    placeholders = Placeholders(numbers_first=any(HIDDEN in text for text in beside))
    copied = _copied(value for pieces in parts for value in pieces[1::2])
    in_credential = in_credential or any(_is_in_copy(head, near, value) for value in copied)
    masked = [placeholders.join(_with_copies(pieces, copied) if copied else pieces) for pieces in parts]
    first_typed, first_below = len(above) - bool(line_end), len(above) + 1
    typed, suffix = "".join(masked[first_typed:first_below]), "".join(masked[first_below:])
    return MaskedWindow(tuple(masked[:first_typed]), typed, suffix, in_credential, placeholders)


def credentials(text: str, is_configuration: bool = False) -> list[Span]:
    """Where the credentials are. Spans may overlap, and none holds a line end."""
    return [*shaped_credentials(text), *named_credentials(text, is_configuration=is_configuration)]


def _restorable(text: str, is_configuration: bool) -> list[Span]:
    return credentials(text, is_configuration) + _lookalikes(text)


_remembered_spans = lru_cache(maxsize=512)(_restorable)


def _lookalikes(text: str) -> list[Span]:
    """Text that reads as a placeholder is masked too, so that it is not taken for one when values are restored."""
    return [match.span() for match in WHOLE_PLACEHOLDER.finditer(text)]


@lru_cache(maxsize=256)
def _is_configuration(path: str) -> bool:
    return bool(path and _CONFIGURATION.search(path.lower()))


@lru_cache(maxsize=512)
def _cut_part(above: str, part: str, below: str, is_configuration: bool) -> Pieces:
    """Splits a part at its credentials. `below` changes often, so it is searched only with the last few lines."""
    text = above + part
    spans = [*_remembered_spans(text, is_configuration)]
    if below:
        start = len(text) - len(_last_lines(text, LINES_ABOVE))
        spans += _moved(_restorable(text[start:] + below, is_configuration), start)
    return _cut(part, _within(spans, len(above), len(text)))


@lru_cache(maxsize=16)
def _cut_parts(lead: str, parts: tuple[str, ...], below: str, is_configuration: bool) -> tuple[tuple[Pieces, ...], str]:
    """Splits each part at its credentials. Also returns their end, as the `lead` for the text that follows."""
    cut = []
    for index, part in enumerate(parts, 1):
        following = "".join(parts[index : index + LINES_ABOVE]) + below
        cut.append(_cut_part(lead, part, _context_below(following), is_configuration))
        lead = _context_above(lead + part, is_configuration)
    return tuple(cut), lead


@lru_cache(maxsize=16)
def _split_after_lines(text: str, count: int) -> tuple[str, str]:
    lines = text.split("\n", count)
    return (text[: len(text) - len(lines[count])], lines[count]) if len(lines) > count else (text, "")


@lru_cache(maxsize=512)
def _context_above(text: str, is_configuration: bool) -> str:
    """The end of a text that can affect masking below it. The shorter it is, the more parts stay cached."""
    text = _last_lines(text, REACH_LINES)
    if "PRIVATE KEY" in text:
        return text
    if name := first_open_name(text, is_configuration=is_configuration):
        return text[text.rfind("\n", 0, max(name.line_start - 1, 0)) + 1 :]
    lines = _last_lines(text, LINES_ABOVE)[-_LOOK_BACK_CHARACTERS:]
    return lines if OPEN_ANNOTATION.search(lines) else _last_lines(lines, 1)


@lru_cache(maxsize=64)
def _context_below(text: str) -> str:
    """The start of a text, if it can affect masking above it by naming a value or ending a private key."""
    lines = "\n".join(text[:REACH_CHARACTERS].split("\n", LINES_ABOVE)[:LINES_ABOVE]) + "\n"
    is_needed = "PRIVATE KEY" in lines or any(name.certainty > Certainty.VAGUE for name in sensitive_names(lines))
    return lines if is_needed else ""


def _last_lines(text: str, count: int) -> str:
    return "\n".join(text[-REACH_CHARACTERS:].split("\n")[-count - 1 :])


def _moved(spans: Iterable[Span], offset: int) -> list[Span]:
    return [(start + offset, end + offset) for start, end in spans]


def _within(spans: Iterable[Span], first: int, last: int) -> list[Span]:
    return [
        (max(start, first) - first, min(end, last) - first)
        for start, end in spans
        if max(start, first) < min(end, last)
    ]


def _cut(text: str, spans: Iterable[Span]) -> Pieces:
    edges: list[int] = []
    for start, end in sorted(spans):
        if edges and start <= edges[-1]:
            edges[-1] = max(end, edges[-1])
        elif start < end:
            edges += start, end
    return tuple(text[start:end] for start, end in zip([0, *edges], [*edges, len(text)], strict=True))


def _copied(values: Iterable[str]) -> tuple[str, ...]:
    """The values that are masked wherever else they appear, since a copy may have no sensitive name near it."""
    return tuple(islice(filter(_DISTINCTIVE.fullmatch, dict.fromkeys(values)), _MAX_COPIED_VALUES))


def _is_in_copy(head: str, rest: str, value: str) -> bool:
    """Whether the cursor, between `head` and `rest`, is inside a copy of the value or after a partly typed one."""
    start = head.find(value[0], max(len(head) - len(value), 0))
    while start >= 0:
        begun = head[start:]
        is_typed = len(begun) >= _BEGUN_CHARACTERS and head[start - 1 : start] in ("'", '"')
        if value.startswith(begun) and (is_typed or rest.startswith(value[len(begun) :])):
            return True
        start = head.find(value[0], start + 1)
    return False


def _with_copies(pieces: Pieces, values: tuple[str, ...]) -> Pieces:
    found = [value for value in values if any(value in text for text in pieces[::2])]
    if not found:
        return pieces
    # A phrase counts only as a whole literal, since it may be part of ordinary text too.
    copies = (
        re.escape(value) if looks_like_password(value) else rf"""(?<=["']){re.escape(value)}(?=["'])"""
        for value in sorted(found, key=len, reverse=True)
    )
    copy = re.compile(f"({'|'.join(copies)})")
    return tuple(each for index, piece in enumerate(pieces) for each in ([piece] if index % 2 else copy.split(piece)))

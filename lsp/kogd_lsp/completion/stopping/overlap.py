"""Reconciles a suggestion with what already follows the cursor, so that nothing appears twice."""

import re

from kogd_lsp.completion.stopping.scope import SuggestionScope
from kogd_lsp.completion.stopping.suggestion import StopReason, Suggestion, ended
from kogd_lsp.completion.stopping.surroundings import CursorSurroundings, leading_blanks
from kogd_lsp.documents.document import indent_width

_TOKEN = re.compile(r"\w+|\S")
_ONLY_CLOSERS = re.compile(r"""[\s)\]}>"'`;,*_~]*""")
_EMPHASIS = re.compile(r"[*_~]*")
_PAIRS = {
    ")": re.compile(r"(?P<opener>\()|\)"),
    "]": re.compile(r"(?P<opener>\[)|\]"),
    "}": re.compile(r"(?P<opener>\{)|\}"),
    ">": re.compile(r"(?P<opener>(?<=[\w:])<)|(?<![\s=-])>"),  # unlike comparisons and arrows, a type's follow a word
}


def reconciled(
    cursor: CursorSurroundings,
    scope: SuggestionScope,
    written: str,
    closer: int | None,
    reason: StopReason,
    *,
    in_block: bool,
) -> Suggestion:
    """`closer` is the offset at which the text first closes a bracket that the rest of the cursor's line also closes.
    `in_block` says that the text consists of that bracket's statements or items."""
    rest, text = cursor.rest, written.rstrip()
    if (unfollowed := _unfollowed_closer(cursor, text[:closer])) is not None:
        closer = unfollowed
    if closer is not None:
        tail, closers = text[closer:], "".join(rest.split())
        may_replace = scope.rest_is_closers or _ONLY_CLOSERS.fullmatch(rest)
        if tail != rest.lstrip() and may_replace and contains_in_order(tail, closers):
            return ended(text, reason, replaces=len(rest))
        text = written[:closer]
    if is_blank_string(cursor, text):
        return Suggestion(text, rule=reason)
    offered = _without_overlap(text, scope.rest_inside.strip())
    if offered == text and rest.lstrip().startswith((",", ";")) and not cursor.in_text:
        offered = text.removesuffix(rest.lstrip()[0])
    starts_line = "\n" in leading_blanks(text) or not cursor.typed.strip()
    if closer is None and offered == text and "\n" in text and in_block and starts_line:
        offered += "\n" + _closer_indentation(cursor, text)
    if rest[:1].isspace():
        offered = offered.rstrip(" \t")
    elif rest and offered == written.rstrip():
        offered = written  # the blank of `await ‸load()`
    if text.strip() and not offered.strip():
        return ended("", StopReason.BELOW)
    return ended(offered, reason)


def is_blank_string(cursor: CursorSurroundings, text: str) -> bool:
    """Whether the text is blanks between two quotes, where they are a whole answer."""
    return bool(text) and not text.strip(" \t") and cursor.in_empty_string


def _closer_indentation(cursor: CursorSurroundings, body: str) -> str:
    """That of the nearest line that stands left of the body. The cursor's line does not if it ends a wrapped header."""
    if not cursor.typed.strip():
        return cursor.typed
    body_indent = indent_width(leading_blanks(body).rpartition("\n")[2])
    lines = (line for line in (cursor.typed, *reversed(cursor.lines_above)) if line.strip() and line[0] != "#")
    return leading_blanks(next((line for line in lines if indent_width(line) < body_indent), cursor.typed))


def _unfollowed_closer(cursor: CursorSurroundings, text: str) -> int | None:
    """The offset at which the text repeats the closer after the cursor, for closers that the scanner ignores: a type's
    `>`, a bracket inside a string or comment, Markdown's emphasis, or a single quote without a grammar."""
    mark, typed = cursor.rest[:1], cursor.typed
    if cursor.language.prose and (emphasis := _EMPHASIS.match(cursor.rest)) and emphasis[0] and emphasis[0] in typed:
        return text.index(emphasis[0]) if emphasis[0] in text else None
    if mark in ("'", "`") and cursor.language.nests_by_indent and typed.count(mark) % 2:
        quote = re.search(rf"(?<![\\\s]){mark}(?!\w)", text)
        return quote.start() if quote else None
    if mark not in _PAIRS or not (mark == ">" or cursor.in_text):
        return None
    depth = 0
    for match in _PAIRS[mark].finditer(typed + text.partition("\n")[0], len(typed)):
        depth += 1 if match["opener"] else -1
        if depth < 0:
            return match.start() - len(typed)
    return None


def _without_overlap(text: str, following: str) -> str:
    """Removes from the end of the text what already follows the cursor: all of it, or its first words or tags."""
    written = text.rstrip()
    ends = [match.end() for match in _TOKEN.finditer(following[: len(written)])]
    for overlap in (following[:end] for end in reversed(ends)):
        if not written.endswith(overlap) or not (overlap == following or re.search(r"\w", overlap)):
            continue
        kept = written[: -len(overlap)]
        edges = (kept[-1:] + overlap[0], following[len(overlap) - 1 : len(overlap) + 1])
        splits_word = any(re.fullmatch(r"\w\w", edge) for edge in edges)  # `max` does not end with the `x` of `f(‸x)`
        retypes_rest = overlap == following and len(ends) > 2  # too much to agree by chance
        if (retypes_rest or not splits_word) and not _needs(kept, overlap):
            return kept
    return text


def _needs(text: str, overlap: str) -> bool:
    """Whether the overlap closes an element, type argument or bracket that the text itself opened."""
    if tag := re.match(r"</([\w.:-]+)", overlap):
        return len(re.findall(rf"<{re.escape(tag[1])}[\s>]", text)) > text.count(f"</{tag[1]}>")
    pair = _PAIRS.get(overlap[0])
    return pair is not None and sum(1 if match["opener"] else -1 for match in pair.finditer(text)) > 0


def contains_in_order(text: str, characters: str) -> bool:
    remaining = iter(text)
    return all(character in remaining for character in characters)

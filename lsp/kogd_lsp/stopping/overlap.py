"""Reconciles a suggestion with what already follows the cursor, so that nothing appears twice."""

import re

from kogd_lsp.stopping.place import Place, leading_blanks
from kogd_lsp.stopping.repeats import is_pointless_twice, is_row
from kogd_lsp.stopping.scope import Scope
from kogd_lsp.stopping.suggestion import Ending, Suggestion, ended

_TOKEN = re.compile(r"\w+|\S")


def reconciled(
    place: Place, scope: Scope, written: str, closer: int | None, ending: Ending, *, in_block: bool
) -> Suggestion:
    """`closer` is where the text first closes what the rest of the line closes. `in_block` says that the text is
    made of the statements or items of such a bracket.
    """
    rest, text = place.rest, written.rstrip()
    if closer is not None:
        tail = text[closer:]
        if tail != rest.lstrip() and _contains_in_order(tail, "".join(rest.split())):
            return ended(text, ending, replaces=len(rest))
        text = written[:closer]
    elif rest == ">" and _open_angles(text) < 0 and not text.endswith(">"):
        return ended(text, ending, replaces=1)
    offered = _without_overlap(text, scope.rest_inside.strip())
    if offered == text and rest.lstrip().startswith((",", ";")) and not place.in_text:
        offered = text.removesuffix(rest.lstrip()[0])
    if closer is None and offered == text and "\n" in text and in_block:
        offered += "\n" + leading_blanks(place.typed)  # the closer gets its own line
    if rest[:1].isspace():
        offered = offered.rstrip(" \t")
    if text.strip() and (not offered.strip() or (not rest and _is_below(place, offered))):
        return ended("", Ending.BELOW)
    return ended(offered, ending)


def _without_overlap(text: str, following: str) -> str:
    """Takes off the end of the text what stands after the cursor: all of it, or its first words or tags."""
    written = text.rstrip()
    ends = [match.end() for match in _TOKEN.finditer(following[: len(written)])]
    for overlap in (following[:end] for end in reversed(ends)):
        if not written.endswith(overlap) or not (overlap == following or re.search(r"\w", overlap)):
            continue
        kept = written[: -len(overlap)]
        edges = (kept[-1:] + overlap[0], following[len(overlap) - 1 : len(overlap) + 1])
        splits_word = any(re.fullmatch(r"\w\w", edge) for edge in edges)  # `max` does not end with the `x` of `f(‸x)`
        if not splits_word and not _needs(kept, overlap):
            return kept
    return text


def _needs(text: str, overlap: str) -> bool:
    """Whether the overlap closes the text's own element or type. The scanner follows neither `<` nor tags."""
    if tag := re.match(r"</([\w.:-]+)", overlap):
        return len(re.findall(rf"<{re.escape(tag[1])}[\s>]", text)) > text.count(f"</{tag[1]}>")
    return overlap.startswith(">") and _open_angles(text) > 0


def _open_angles(text: str) -> int:
    """Counts the angle brackets of types, which unlike comparisons and arrows follow a word directly."""
    return len(re.findall(r"[\w:]<", text)) - len(re.findall(r"(?<![\s=-])>", text))


def _is_below(place: Place, text: str) -> bool:
    """Whether the lines that the text would make are the very lines that come next."""
    starts_line = not place.typed.strip() or "\n" in leading_blanks(text)
    own = text if "\n" in leading_blanks(text) else place.typed + text
    lines = [line.rstrip() for line in own.split("\n") if line.strip()]
    below = [line.rstrip() for line in place.lines_below if line.strip()]
    if lines != below[: len(lines)] or all(map(is_row, lines)):
        return False
    return starts_line or is_pointless_twice(lines[0])  # someone who began the line may want it twice


def _contains_in_order(text: str, characters: str) -> bool:
    remaining = iter(text)
    return all(character in remaining for character in characters)

"""Outlines the part of a file above the window: its imports, the scopes still open, and signatures without bodies."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, takewhile

from kogd_lsp.context.excerpt import Excerpt, OutlineEntry
from kogd_lsp.documents.document import indent_width, indentation_of, plain, size_bytes
from kogd_lsp.languages import Language

# Only the head of the file and a stretch above the window are parsed, so a jump costs much the same in any file.
HEAD_BYTES, HEAD_LINES = 12_000, 300
LEAST_NEAR_BYTES, MOST_NEAR_BYTES, NEAR_LINES = 10_000, 16_000, 800
SCOPE_LINES = 30_000  # how far up the headers of the enclosing blocks are looked for
HEAD_DEADLINE_S, NEAR_DEADLINE_S = 0.006, 0.014  # of CPU time
_NEAR_PER_ROOM = 8  # bytes parsed for each byte of the outline
_HEADER_LINES = 20
_IMPORT_CHARACTERS = 200
_MOST_SCOPES = 12
_MOST_SKIPPED = 8
_STARTS_AS_CODE = re.compile(r"[@#/]|--|class |.*(?:[{(;]|\):?|-> .*:)$")
_DIRECTIVE = ("#if", "#el", "#endif")  # these stand at the margin, however deep their block is
_OPENS_SCOPE = re.compile(r"[:{(\[,]\s*(?:$|#|//|/\*|--)|\b(?:then|do|else|repeat|function)\b")


def lines_that_fit(lines: Iterable[str], room_bytes: int) -> int:
    """How many of the lines fit. A line end counts as one byte, so that CRLF files are cut in the same places."""
    count = 0
    for line in lines:
        room_bytes -= (len(line) if line.isascii() else size_bytes(line)) - ("\r\n" in line)
        if room_bytes < 0:
            break
        count += 1
    return count


def summarize(language: Language, lines: list[str], earliest: int, cursor: int, room_bytes: int) -> tuple[int, str]:
    """Picks the window's first line, at `earliest` or soon after, and outlines what is above it."""
    candidates = range(earliest, earliest + min((cursor - earliest) // 3, HEAD_LINES) + 1)
    if not language.grammar:
        return _best_cut(lines, candidates, lambda number: number), ""
    imports = _imports(language, _head(language, lines))
    near_bytes = min(max(_NEAR_PER_ROOM * room_bytes, LEAST_NEAR_BYTES), MOST_NEAR_BYTES)
    first = earliest - lines_that_fit(reversed(lines[max(earliest - NEAR_LINES, 0) : earliest]), near_bytes)
    if first:
        # There is no tree yet, so start at a paragraph that looks like code, which is unlikely to be inside a string.
        paragraphs = [n for n in range(first, (first + earliest) // 2) if lines[n - 1].isspace()]
        code = [n for n in paragraphs if _STARTS_AS_CODE.match(lines[n].strip()[:200])]
        first = _best_cut(lines, code or paragraphs or [first], lambda number: number)
    far = range(first - 1, max(first - SCOPE_LINES, 0) - 1, -1)
    scopes = sorted(number for entry in _open_scopes(lines, first, far, lambda number: number) for number in entry)
    numbers = [*scopes, *range(first, min(candidates.stop, cursor))]
    near = Excerpt(language, lines, numbers, NEAR_DEADLINE_S)

    start = _best_cut(lines, candidates, near.text_start)
    chosen: OutlineEntry = {}
    half_bytes = room_bytes // 2
    # A window that starts inside a long docstring needs its opening quotes, or all strings below read as code.
    opening = near.text_start(start)
    quotes = [{opening: plain(lines[opening])}] if opening < start else []
    above = chain(range(opening - 1, first - 1, -1), (number for number in reversed(scopes) if number < opening))
    room_bytes -= _choose(chosen, chain(quotes, _open_scopes(lines, opening, above, near.text_start)), half_bytes)
    room_bytes -= _choose(chosen, (entry for entry in imports if max(entry) < start), min(half_bytes, room_bytes))
    _choose(chosen, near.signatures(start), room_bytes)
    return start, "".join(chosen[number] for number in sorted(chosen))


def _head(language: Language, lines: list[str]) -> tuple[str, ...]:
    """The file's first lines, to the end of the last statement that may be an import."""
    head = lines[: lines_that_fit(lines[:HEAD_LINES], HEAD_BYTES)]
    starts = (line[:_IMPORT_CHARACTERS].removeprefix("\ufeff") for line in reversed(head))
    may_import = (not start[:1].isspace() and language.import_rules.first_line.match(start) for start in starts)
    end = next((len(head) - count for count, match in enumerate(may_import) if match), 0)
    return (*head[:end], *takewhile(lambda line: line.startswith(tuple(" \t\r\n)}")), head[end:])) if end else ()


@lru_cache(maxsize=16)
def _imports(language: Language, head: tuple[str, ...]) -> tuple[OutlineEntry, ...]:
    return tuple(Excerpt(language, list(head), list(range(len(head))), HEAD_DEADLINE_S).imports())


def _best_cut(lines: list[str], candidates: Sequence[int], text_start: Callable[[int], int]) -> int:
    """The least indented line that starts a statement. Ties go to one after a blank line, then to the first."""
    ranked = sorted(
        (indent_width(lines[number]), not lines[number - 1].isspace(), number)
        for number in candidates
        if (head := lines[number].strip())
        and head[0] not in ")]}{"
        and head != "end"
        and not head.startswith(_DIRECTIVE)
    )
    return next((number for *_, number in ranked if text_start(number) == number), candidates[0])


def _open_scopes(
    lines: list[str], start: int, above: Iterable[int], text_start: Callable[[int], int]
) -> Iterator[OutlineEntry]:
    """The headers of the blocks around a line, innermost first.

    They are found by indentation, because the block that the user is writing in is the one that is not yet closed.
    """
    margin = indentation_of(lines[start]) if lines[start].strip() else ""
    header_end, count = None, 0
    for number in above if margin else ():
        line = lines[number]
        if line.startswith(margin) or not (head := line.lstrip()):
            continue
        if head.startswith(("#", "//", "/*", "*", "--")) or not (header_end or _OPENS_SCOPE.search(head[-200:])):
            continue
        if indent_width(line) >= indent_width(margin) or text_start(number) < number:
            continue
        header_end = header_end or _header_end(lines, number, start)
        if head[0] in ")]}{>":  # the tail of a header that began further up
            continue
        numbers = range(number, header_end + 1) if header_end - number < _HEADER_LINES else (number, header_end)
        if sum(len(lines[each]) for each in numbers) <= HEAD_BYTES // _MOST_SCOPES:
            yield {each: plain(lines[each]) for each in numbers}
        margin, header_end, count = indentation_of(line), None, count + 1
        if not margin or count == _MOST_SCOPES:
            return


def _header_end(lines: list[str], first: int, limit: int) -> int:
    """A header's last line. One that is wrapped may go on in lines as deep as its body, or deeper."""
    depth = 0
    for number in range(first, min(first + _HEADER_LINES, limit)):
        line = lines[number].rstrip()
        depth += line.count("(") - line.count(")")
        if depth <= 0:
            return number if line.endswith(("{", ":")) else first
    return first


def _choose(chosen: OutlineEntry, entries: Iterable[OutlineEntry], room_bytes: int) -> int:
    """Adds the entries that fit, and returns the bytes used."""
    used_bytes = skipped = 0
    for entry in entries:
        new = {number: text for number, text in entry.items() if number not in chosen}
        entry_bytes = sum(map(size_bytes, new.values()))
        if used_bytes + entry_bytes <= room_bytes:
            chosen.update(new)
            used_bytes += entry_bytes
        elif (skipped := skipped + 1) == _MOST_SKIPPED:
            break
    return used_bytes

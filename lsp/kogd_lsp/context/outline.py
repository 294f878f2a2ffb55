"""Sums up the part of a file above the window: imports, the scopes still open, and signatures without bodies."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import tree_sitter

from kogd_lsp import syntax
from kogd_lsp.document import indent_width, plain, size_bytes
from kogd_lsp.languages import Language

# Only the head of the file and the stretch above the window are parsed, so a jump costs the same in any file.
HEAD_BYTES = 16_000
NEAR_BYTES = 64_000
_ENTRY_BYTES = 1000
_HEADER_LINES = 20
_TEXT_NODE = re.compile(r"string|template_string|(?:raw_)?string_literal|(?:block_)?comment")
_OPENS_SCOPE = re.compile(r"[:{(\[,]\s*(?:$|#|//|/\*|--)|\b(?:then|do|else|repeat|function)\b")

Entry = dict[int, str]  # text by the number of the line where it starts; shown whole or not at all


def lines_that_fit(lines: Iterable[str], room_bytes: int) -> int:
    """How many of the lines fit. A line end counts as one byte, so that CRLF files are cut in the same places."""
    count = 0
    for line in lines:
        room_bytes -= size_bytes(line) - line.endswith("\r\n")
        if room_bytes < 0:
            break
        count += 1
    return count


def summarize(language: Language, lines: list[str], earliest: int, cursor: int, room_bytes: int) -> tuple[int, str]:
    """Picks the window's first line, at `earliest` or soon after, and outlines what is above it."""
    if not language.grammar:
        return earliest, ""
    first = earliest - lines_that_fit(reversed(lines[:earliest]), NEAR_BYTES)
    if first:
        # With no tree yet, a blank line above is the best sign that a line is not inside a string.
        paragraphs = [n for n in range(first, (first + earliest) // 2) if not lines[n - 1].strip()]
        first = _best_cut(lines, paragraphs or [first], None)
    last = cursor + lines_that_fit(lines[cursor : cursor + HEAD_BYTES], HEAD_BYTES)
    scopes = sorted(number for entry in _open_scopes(lines, first, None) for number in entry)
    near = _Excerpt(language, lines, [*scopes, *range(first, last)])
    head = _Excerpt(language, lines, list(range(lines_that_fit(lines, HEAD_BYTES)))) if first else near

    start = _best_cut(lines, range(earliest, earliest + (cursor - earliest) // 3 + 1), near)
    chosen: Entry = {}
    half_bytes = room_bytes // 2
    # A window that starts inside a long docstring needs its opening quotes, or all strings below read as code.
    opening = near.text_start(start)
    quotes = [{opening: plain(lines[opening])}] if opening < start else []
    room_bytes -= _choose(chosen, chain(quotes, _open_scopes(lines, opening, near)), half_bytes)
    room_bytes -= _choose(chosen, head.imports(start), min(half_bytes, room_bytes))
    _choose(chosen, reversed(list(near.signatures(start))), room_bytes)
    return start, "".join(chosen[number] for number in sorted(chosen))


class _Excerpt:
    """Some lines of the file, parsed as if they stood together."""

    def __init__(self, language: Language, lines: list[str], numbers: list[int]) -> None:
        self._language, self._lines, self._numbers = language, lines, numbers
        self._source = plain("".join(lines[number] for number in numbers)).encode()
        self._tree = syntax.parse(language, self._source)
        self._found = syntax.definitions(language, self._tree) if self._tree else {}

    def starts_in_text(self, number: int) -> bool:
        return self.text_start(number) < number

    def text_start(self, number: int) -> int:
        """The first line of the string or comment that this line starts inside; otherwise the line itself."""
        row = bisect_left(self._numbers, number)
        if self._tree is None or self._numbers[row : row + 1] != [number]:
            return number
        node = self._tree.root_node.named_descendant_for_point_range((row, 0), (row, 1))
        while node is not None and node.type.endswith(("content", "fragment", "string_end", "escape_sequence")):
            node = node.parent
        if node is None or not _TEXT_NODE.fullmatch(node.type):
            return number
        return self._span(node)[0]

    def imports(self, end: int) -> Iterator[Entry]:
        for node in self._found.get("import", ()):
            first, last = self._span(node)
            if last < end and not self._lines[first][:1].isspace():
                yield {number: plain(self._lines[number]) for number in range(first, last + 1)}

    def signatures(self, end: int) -> Iterator[Entry]:
        """The outermost functions that end above line `end`, each inside the classes that hold it."""
        covered_bytes = 0
        for node in self._found.get("function", ()):
            first, last = self._span(node)
            if node.start_byte < covered_bytes or last >= end:
                continue
            covered_bytes = node.end_byte
            if (signature := self._signature(node)) is not None:
                yield self._containers(node, end) | {first: signature}

    def _signature(self, node: tree_sitter.Node) -> str | None:
        if (header_end := syntax.header_end(node)) is None:
            return None
        line_start, line_end = node.start_byte - node.start_point[1], self._source.find(b"\n", node.end_byte)
        if header_end.end_byte - line_start + line_end - node.end_byte > _ENTRY_BYTES:
            return None
        header, tail = self._source[line_start : header_end.end_byte], self._source[node.end_byte : line_end]
        return f"{header.decode()} {self._language.elided_body}{tail.decode()}\n"

    def _containers(self, member: tree_sitter.Node, end: int) -> Entry:
        numbers = []
        for node in self._found["container"]:
            if node.start_byte > member.start_byte:
                break
            body = node.child_by_field_name("body") if node.end_byte >= member.end_byte else None
            if body is not None and (header_end := syntax.header_end(node)) is not None:
                first, last = self._span(node)
                braced = self._source[body.start_byte : body.start_byte + 1] == b"{"
                opener = self._span(body)[0] if braced else self._span(header_end)[1]
                numbers += [*range(first, opener + 1), *([last] if braced and last < end else [])]
        return {number: plain(self._lines[number]) for number in numbers}

    def _span(self, node: tree_sitter.Node) -> tuple[int, int]:
        """The node's first and last line in the file. Some nodes take in the line end that follows them."""
        (first_row, _), (last_row, last_column) = node.start_point, node.end_point
        rows = (first_row, max(last_row - (last_column == 0), first_row))
        first, last = (self._numbers[min(row, len(self._numbers) - 1)] for row in rows)
        return first, last


def _best_cut(lines: list[str], candidates: Sequence[int], excerpt: _Excerpt | None) -> int:
    """The shallowest line that starts a statement, best after a blank line, and else the first."""
    ranked = sorted(
        (indent_width(lines[number]), bool(lines[number - 1].strip()), number)
        for number in candidates
        if lines[number].lstrip()[:1] not in ("", *")]}{") and lines[number].strip() != "end"
    )
    cuts = (number for *_, number in ranked if not (excerpt and excerpt.starts_in_text(number)))
    return next(cuts, candidates[0])


def _open_scopes(lines: list[str], start: int, excerpt: _Excerpt | None) -> Iterator[Entry]:
    """The headers of the blocks round a line, innermost first.

    They are found by indentation, because the block that the user is writing in is the one that does not parse.
    """
    indent = indent_width(lines[start]) if lines[start].strip() else 0
    header_end = None
    for number in range(start - 1, -1, -1):
        if not indent:
            return
        line = lines[number]
        head = line.lstrip()
        if not head or indent_width(line) >= indent or head.startswith(("#", "//", "/*", "*", "--")):
            continue
        if not (header_end or _OPENS_SCOPE.search(head[-200:])) or (excerpt and excerpt.starts_in_text(number)):
            continue
        header_end = header_end or number
        if head[0] in ")]}{>":  # the tail of a header that began further up
            continue
        numbers = range(number, header_end + 1) if header_end - number < _HEADER_LINES else (number, header_end)
        yield {each: plain(lines[each]) for each in numbers}
        indent, header_end = indent_width(line), None


def _choose(chosen: Entry, entries: Iterable[Entry], room_bytes: int) -> int:
    """Adds the entries that fit, and returns the bytes used."""
    used_bytes = 0
    for entry in entries:
        new = {number: text for number, text in entry.items() if number not in chosen}
        entry_bytes = sum(map(size_bytes, new.values()))
        if used_bytes + entry_bytes <= room_bytes:
            chosen.update(new)
            used_bytes += entry_bytes
    return used_bytes

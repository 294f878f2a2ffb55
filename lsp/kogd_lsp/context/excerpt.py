"""Parses some lines of a file with tree-sitter, and finds their imports, signatures, strings and comments."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

from tree_sitter import Node

from kogd_lsp.documents.document import plain
from kogd_lsp.languages import Language, parsing
from kogd_lsp.languages.comments import enclosing_text
from kogd_lsp.languages.definitions import CONTAINERS, function_of, header_end, kind_of
from kogd_lsp.languages.queries import is_a

_ENTRY_BYTES = 1000
_LEAST_DEADLINE_S, _MOST_S_PER_BYTE = 0.002, 1.5e-6  # code takes about a tenth of that
_MOST_NODES = 1500  # the limit of the search for functions
_MOST_LONE_HEADERS, _LONE_HEADER_CHARACTERS = 20, 160

OutlineEntry = dict[int, str]  # text by the number of the line where it starts; shown whole or not at all


class Excerpt:
    """Some lines of a file, parsed as one text. If parsing misses the deadline, the excerpt yields nothing."""

    def __init__(self, language: Language, lines: list[str], numbers: list[int], deadline_s: float) -> None:
        self._language, self._lines, self._numbers = language, lines, numbers
        self._source = (plain("".join([lines[number] for number in numbers])) + _closers(language)).encode()
        # Give up early on text that parses slowly for its length: at the end of the input, the parser ignores the
        # deadline.
        deadline_s = min(deadline_s, _LEAST_DEADLINE_S + len(self._source) * _MOST_S_PER_BYTE)
        tree = parsing.parse(language, self._source, deadline_s) if numbers else None
        self._root = tree.root_node if tree else None

    def text_start(self, number: int) -> int:
        """The first line of the string or comment that this line starts inside; otherwise the line itself."""
        row = bisect_left(self._numbers, number)
        if self._root is None or self._numbers[row : row + 1] != [number]:
            return number
        text = enclosing_text(self._language, self._root.named_descendant_for_point_range((row, 0), (row, 1)))
        return self._span(text)[0] if text else number

    def imports(self) -> Iterator[OutlineEntry]:
        waiting = [self._root] if self._root else []
        while waiting:
            node = waiting.pop()
            if node is self._root or kind_of(self._language, node) == "transparent":
                waiting += reversed(node.named_children)
            elif node.start_point[1] == 0 and is_a(self._language, node, "import"):
                first, last = self._span(node)
                yield {number: plain(self._lines[number]) for number in range(first, last + 1)}

    def signatures(self, end: int) -> Iterator[OutlineEntry]:
        """The outermost functions that end above line `end`, nearest first, each inside the classes that hold it."""
        return heapq.merge(self._parsed_signatures(end), self._lone_signatures(end), key=max, reverse=True)

    def _parsed_signatures(self, end: int) -> Iterator[OutlineEntry]:
        waiting: list[tuple[Node, OutlineEntry]] = [(self._root, {})] if self._root else []
        for _ in range(_MOST_NODES):
            if not waiting:
                return
            node, frame = waiting.pop()
            first, last = self._span(node)
            if first >= end:
                continue
            function = function_of(self._language, node)
            if function is not None and last < end and self._span(function)[0] == first:
                if signature := self._signature(function):
                    yield frame | {first: signature}
            elif first < last:
                if kind_of(self._language, node) in CONTAINERS:
                    frame = frame | self._frame(node, end)
                waiting += [(child, frame) for child in node.named_children]

    def _lone_signatures(self, end: int) -> Iterator[OutlineEntry]:
        """Parses top-level headers on their own, since a half-typed line can hide nearby functions from the tree."""
        numbers = self._numbers[: bisect_left(self._numbers, end)] if self._root and self._root.has_error else []
        lines = ((number, self._lines[number].rstrip()) for number in reversed(numbers))
        headers = ((number, line) for number, line in lines if line[:1].isalpha() and line.endswith(("{", ":")))
        for number, header in islice(headers, _MOST_LONE_HEADERS):
            if len(header) > _LONE_HEADER_CHARACTERS or self.text_start(number) < number:
                continue
            if parsing.block_kind(self._language, plain(header), "}" * header.endswith("{")) == "function":
                yield {number: f"{plain(header).removesuffix('{').rstrip()} {self._language.elided_body}\n"}

    def _signature(self, function: Node) -> str | None:
        if (last := header_end(function)) is None:
            return None
        start, end = function.start_byte - function.start_point[1], self._source.find(b"\n", function.end_byte)
        header, tail = self._source[start : last.end_byte], self._source[function.end_byte : end]
        if len(header) + len(tail) > _ENTRY_BYTES:
            return None
        return f"{header.decode()} {self._language.elided_body}{tail.decode()}\n"

    def _frame(self, container: Node, end: int) -> OutlineEntry:
        """A container's header, and its closing line if that is above `end`."""
        body, last_of_header = container.child_by_field_name("body"), header_end(container)
        if body is None or last_of_header is None:
            return {}
        first, last = self._span(container)
        is_braced = self._source.startswith(b"{", body.start_byte)
        opener = self._span(body)[0] if is_braced else self._span(last_of_header)[1]
        header = self._numbers[bisect_left(self._numbers, first) : bisect_left(self._numbers, opener) + 1]
        return {number: plain(self._lines[number]) for number in header + [last] * (is_braced and last < end)}

    def _span(self, node: Node) -> tuple[int, int]:
        """The node's first and last line in the file. Some nodes take in the line end that follows them."""
        (first_row, _), (last_row, last_column) = node.start_point, node.end_point
        last_row, most = max(last_row - (last_column == 0), first_row), len(self._numbers) - 1
        return self._numbers[min(first_row, most)], self._numbers[min(last_row, most)]


def _closers(language: Language) -> str:
    """Lines that end a string or comment that the excerpt has cut short. After code, they are only comments."""
    comment = language.line_comment.rpartition(")")[2]  # without the pattern's look-behind
    return "".join(f"\n{comment} {quote.closer.format(tag='')}" for quote in language.quotes if quote.multiline) + "\n"

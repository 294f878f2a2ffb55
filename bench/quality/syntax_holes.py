"""Cuts holes along the syntax tree of a file in any language that has a grammar."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from tree_sitter import Node

from kogd_lsp.languages import Language
from kogd_lsp.languages.parsing import parse

HoleKind = Literal["body", "block", "statement", "function", "item", "line"]

MAX_HOLE_BYTES = 1200  # a longer text would meet the token limit
_PARSE_DEADLINE_S = 5.0
# The grammars name their nodes alike, so these patterns serve them all.
_STATEMENT_LIST = re.compile(
    r"(?:\w+_)?(?:block|body|statements|statement_list|declaration_list|compound_statement|body_statement)"
    r"|program|module|source_file|(?:translation|compilation)_unit|chunk|stylesheet|document|do_group|then"
    r"|(?:jsx_|template_)?element"
)
_FUNCTION = re.compile(r"function|method|constructor|lambda|func_literal")
_HAS_MEMBERS = re.compile(r"class|struct|object|interface|trait|impl|namespace|protocol|module")
_NOT_STATEMENT = re.compile(r"comment|text$|_tag$|(?:opening|closing)_element|heredoc")
_CLOSING_LINE = re.compile(rb"\n[ \t]*(?:\}|end)[);,]*(?=\n)")
_MARKUP = ("html", "vue", "svelte")
_ELEMENT = re.compile(
    rb"(?m)^(?=(?P<indent>[ \t]*+)(?P<element>(?P<opening><(?P<tag>[\w-]++).*+)"
    rb"(?:(?P<children>(?:\n+(?P=indent)[ \t].*+)++)\n(?P=indent)</(?P=tag)>|(?<=/>))$"
    rb"|<(?P<leaf>[\w-]++).*</(?P=leaf)>$))"
)
_CLOSERS = {b"(": b")", b"[": b"]", b"{": b"}", b'"': b'"', b"'": b"'"}


@dataclass(frozen=True)
class SyntaxHole:
    """Offsets count bytes. The editor has put `closers` after the cursor, in place of nothing or of the same text."""

    kind: HoleKind
    source: bytes
    start: int
    end: int
    closers: str = ""

    @property
    def before(self) -> str:
        return self.source[: self.start].decode()

    @property
    def after(self) -> str:
        return self.closers + self.source[self.end :].decode()

    @property
    def missing(self) -> str:
        return self.source[self.start : self.end].decode().removesuffix(self.closers)

    @property
    def rest_of_file(self) -> str:
        return self.source[self.start :].decode()


def syntax_holes(language: Language, source: bytes) -> Iterator[SyntaxHole]:
    """Every hole of a file with LF line ends. What the grammar cannot parse gives none."""
    if language.name in _MARKUP:
        yield from (hole for hole in _elements(source) if hole.end - hole.start <= MAX_HOLE_BYTES)
    tree = parse(language, source, _PARSE_DEADLINE_S)
    nodes = [tree.root_node] if tree else []
    while nodes:
        node = nodes.pop()
        if node.is_error:
            continue
        nodes += node.children
        if not node.has_error:
            holes = (*_whole_lines(source, node), *_contents(source, node), *_rests_of_line(source, node))
            yield from (hole for hole in holes if 0 < hole.end - hole.start <= MAX_HOLE_BYTES)


def _elements(source: bytes) -> Iterator[SyntaxHole]:
    """Markup is not parsed, so an element is found by its indentation. It is a statement, and its children a block."""
    for match in _ELEMENT.finditer(source):
        yield SyntaxHole("statement", source, *match.span("element"))
        if match["children"] and match["children"].strip() and match["opening"].endswith(b">"):
            start, end = match.span("children")
            yield SyntaxHole("block", source, end - len(match["children"].lstrip()), end)
            yield SyntaxHole("block", source, start, source.index(b"<", end))


def _whole_lines(source: bytes, node: Node) -> Iterator[SyntaxHole]:
    """A statement, function or list item that has its lines to itself."""
    if not node.is_named or node.parent is None or _NOT_STATEMENT.search(node.type):
        return
    start, end = _span(source, node, node)
    if not _starts_line(source, start) or (_STATEMENT_LIST.fullmatch(node.type) and "element" not in node.type):
        return
    if source.startswith(b",\n", end) and node.next_sibling and node.next_sibling.type == ",":
        yield SyntaxHole("item", source, start, end + 1)
    elif _STATEMENT_LIST.fullmatch(node.parent.type) and source.startswith((b"\n", b";\n"), end):
        is_function = _FUNCTION.search(node.type) and "call" not in node.type
        yield SyntaxHole("function" if is_function else "statement", source, start, source.index(b"\n", end))


def _contents(source: bytes, node: Node) -> Iterator[SyntaxHole]:
    """All statements of a body or block: with its closer below, with the closer at the cursor, and without it."""
    owner, statements = node.parent, node.named_children
    if owner is None or not statements or not _STATEMENT_LIST.fullmatch(node.type) or "element" in node.type:
        return
    if _STATEMENT_LIST.fullmatch(owner.type):  # some grammars wrap a block's statements in a second node
        owner = owner.parent or owner
    elif any(_STATEMENT_LIST.fullmatch(each.type) for each in statements):
        return
    is_members = _HAS_MEMBERS.search(owner.type)
    start, end = _span(source, statements[0], statements[-1])
    end += source.startswith(b";", end)
    header_end = len(source[:start].rstrip())
    is_all = not _ends_comment(header_end, node)
    if is_members or not is_all or not _starts_line(source, start) or not source.startswith(b"\n", end):
        return  # kogd offers a class one member at a time
    kind: HoleKind = "body" if _FUNCTION.search(owner.type) else "block"
    yield SyntaxHole(kind, source, start, end)
    if closing := _CLOSING_LINE.match(source, end):
        yield SyntaxHole(kind, source, start, closing.end())
        if source.endswith(b"{", 0, header_end):
            yield SyntaxHole(kind, source, header_end, source.index(b"}", end))


def _ends_comment(end: int, node: Node) -> bool:
    """Whether the text that ends at `end` is a comment, which some grammars leave outside the block."""
    last = (node.parent or node).descendant_for_byte_range(max(end - 1, 0), end)
    return last is not None and "comment" in last.type


def _rests_of_line(source: bytes, node: Node) -> Iterator[SyntaxHole]:
    """From the end of a token to the end of its line. After an opener, also with the closer that an editor adds."""
    start, end = node.end_byte, source.find(b"\n", node.end_byte)
    if node.child_count or node.start_byte == start or end < 0 or not source[start:end].strip():
        return
    if source[start - 1 : start + 1].isalnum() or source[end - 1 : end].isspace():
        return
    yield SyntaxHole("line", source, start, end)
    closer, last = _CLOSERS.get(source[node.start_byte : start]), node.parent.children[-1] if node.parent else node
    if closer and last != node and last.text == closer and last.end_byte <= end and source[start:end] != closer:
        yield SyntaxHole("line", source, start, end, closer.decode())


def _span(source: bytes, first: Node, last: Node) -> tuple[int, int]:
    """Without the blanks that some nodes include."""
    text = source[first.start_byte : last.end_byte]
    return last.end_byte - len(text.lstrip()), first.start_byte + len(text.rstrip())


def _starts_line(source: bytes, offset: int) -> bool:
    return not source[source.rfind(b"\n", 0, offset) + 1 : offset].strip()

"""Parses with tree-sitter, within limits that keep pathological text from stalling or crashing the process."""

import re
import time
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal

import tree_sitter

from kogd_lsp.languages import Language
from kogd_lsp.languages.definitions import CONTAINERS, kind_of
from kogd_lsp.languages.queries import errors_in, grammar

DEADLINE_S = 0.25  # of CPU time for one parse, so that a busy machine gives the same trees
REFACTOR_DEADLINE_S = 20.0
MAX_INDENT_COLUMNS = 400  # the Python grammar crashes the process at 511 levels
_READ_BYTES = 4096
_DEEP_INDENT = re.compile(rb"\n([ \t]{50,})")
_BLANKS = bytes(byte if byte in b"\n\t" else ord(" ") for byte in range(256))  # offsets and rows stay as they are

BlockKind = Literal["function", "container", "other"]


def parse(
    language: Language, source: bytes, deadline_s: float | None = None, pause: Callable[[], None] = lambda: None
) -> tree_sitter.Tree | None:
    """Returns None where there is no grammar, or the text is past the limits. `pause` is called often meanwhile."""
    if not language.grammar:
        return None
    if any(len(indent.expandtabs(8)) > MAX_INDENT_COLUMNS for indent in _DEEP_INDENT.findall(source)):
        return None
    if language.unparsed:
        source = language.unparsed.sub(lambda match: match[0].translate(_BLANKS), source)
    parser = tree_sitter.Parser(grammar(language))
    limit_s = deadline_s or DEADLINE_S
    wall_end_s, cpu_end_s = time.perf_counter() + limit_s, time.thread_time() + limit_s

    def is_late(_offset: int, _has_error: bool) -> bool:
        pause()
        # The wall clock is asked too, since Windows counts CPU time in steps of 16 ms.
        return time.perf_counter() > wall_end_s and time.thread_time() > cpu_end_s

    try:
        # The deadline is honoured only when the source comes through a callback.
        return parser.parse(lambda offset, _point: source[offset : offset + _READ_BYTES], progress_callback=is_late)
    except ValueError:
        return None


def parse_for_refactor(
    language: Language, source: bytes, hidden: list[tuple[int, int]], pause: Callable[[], None] = lambda: None
) -> tree_sitter.Node | None:
    """The best tree that the grammar can give. What derails it is overwritten, so every offset stays the same."""
    rules, shown = language.refactor_rules, bytearray(source)
    macros = (each.span() for each in rules.hiding_macros.finditer(source)) if rules.hiding_macros else ()
    for start, end in (*macros, *hidden):
        shown[start:end] = shown[start:end].translate(_BLANKS)
    source = bytes(shown)
    if (tree := parse(language, source, REFACTOR_DEADLINE_S, pause)) is None:
        return None
    for gap in rules.gaps:
        if tree.root_node.has_error and (bridged := gap.bridged(source)) != source:
            other = parse(language, bridged, REFACTOR_DEADLINE_S, pause)
            if other and len(errors_in(language, other.root_node)) < len(errors_in(language, tree.root_node)):
                source, tree = bridged, other
    return tree.root_node


@lru_cache(maxsize=1024)
def block_kind(language: Language, header: str, closer: str) -> BlockKind:
    """What a header such as `class Stack {` opens.

    It is parsed alone and closed at once, since the unfinished file around it often has no usable tree.
    """
    source = f"{header} {closer or language.elided_body}".encode()
    tree = parse(language, source + b";" * (closer == "}"))
    node = tree.root_node.descendant_for_byte_range(len(source) - 1, len(source)) if tree else None
    while node is not None and node.end_byte == len(source):
        if (kind := kind_of(language, node)) == "function":
            return "function"
        if kind in CONTAINERS:
            return "container"
        node = node.parent
    return "other"


def children(parent: tree_sitter.Node) -> Iterator[tree_sitter.Node]:
    """Yields the named children one at a time, since building a long file's list would block other threads."""
    cursor = parent.walk()
    more = cursor.goto_first_child()
    while more:
        if cursor.node is not None and cursor.node.is_named:
            yield cursor.node
        more = cursor.goto_next_sibling()

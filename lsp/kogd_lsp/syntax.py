"""The tree-sitter grammars, behind limits that keep odd text from stalling or crashing the process."""

import importlib
import re
import time
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Literal

import tree_sitter

from kogd_lsp.languages import Language

DEADLINE_S = 0.25  # for one parse
MAX_INDENT_COLUMNS = 400  # the Python grammar crashes the process at 511 levels
_READ_BYTES = 4096
_DEEP_INDENT = re.compile(rb"\n([ \t]{50,})")

BlockKind = Literal["function", "container", "other"]


def parse(
    language: Language, source: bytes, deadline_s: float | None = None, pause: Callable[[], None] = lambda: None
) -> tree_sitter.Tree | None:
    """Returns None where there is no grammar, or the text is past the limits. `pause` is called often meanwhile."""
    if not language.grammar:
        return None
    if any(len(indent.expandtabs(8)) > MAX_INDENT_COLUMNS for indent in _DEEP_INDENT.findall(source)):
        return None
    deadline = time.monotonic() + (deadline_s or DEADLINE_S)

    def is_late(_offset: int, _has_error: bool) -> bool:
        pause()
        return time.monotonic() > deadline

    try:
        # The deadline is honoured only when the source comes through a callback.
        return tree_sitter.Parser(_grammar(language)).parse(
            lambda offset, _point: source[offset : offset + _READ_BYTES],
            progress_callback=is_late,
        )
    except ValueError:
        return None


@lru_cache(maxsize=1024)
def block_kind(language: Language, header: str, closer: str) -> BlockKind:
    """What a header such as `class Stack {` opens.

    It is parsed alone and closed at once, since the unfinished file round it often has no usable tree.
    """
    source = f"{header} {closer or language.elided_body}".encode()
    tree = parse(language, source + b";" * (closer == "}"))
    node = tree.root_node.descendant_for_byte_range(len(source) - 1, len(source)) if tree else None
    while node is not None and node.end_byte == len(source):
        if node.type in language.functions:
            return "function"
        if node.type in language.containers:
            return "container"
        node = node.parent
    return "other"


def header_end(definition: tree_sitter.Node) -> tree_sitter.Node | None:
    """The last node before the body, leaving out comments, which would swallow what is put after them."""
    body = definition.child_by_field_name("body")
    header = [node for node in definition.children if body and node.end_byte <= body.start_byte and not node.is_extra]
    return header[-1] if header else None


@cache
def _grammar(language: Language) -> tree_sitter.Language:
    module, function = language.grammar.split(":")
    return tree_sitter.Language(getattr(importlib.import_module(module), function)())

"""Reads comments and strings from a syntax tree, in any language, by the captures in its `comments.scm`.

@comment    a comment
@string     a string that can span lines
@content    a child of one of those that is text, and not interpolated code
@docstring  a statement that documents a body if it comes first in it
"""

from tree_sitter import Node

from kogd_lsp.languages.language import Language
from kogd_lsp.languages.queries import captures_at


def enclosing_text(language: Language, node: Node | None) -> Node | None:
    """The string or comment that a node is, or is part of the text of."""
    while node is not None and "content" in (captures := captures_at(language, node)):
        node = node.parent
    return node if node is not None and ("string" in captures or "comment" in captures) else None


def docstring_of(language: Language, body: Node) -> Node | None:
    first = body.named_child(0) if body.named_child_count else None
    while first is not None and first.is_extra:
        first = first.next_named_sibling
    return first if first is not None and "docstring" in captures_at(language, first) else None

"""Decides where in the file the helper functions and constants of a rewrite are inserted."""

import re
from collections.abc import Iterator

from kogd_lsp.refactor.edits import Edit
from kogd_lsp.refactor.indentation import Block
from kogd_lsp.refactor.rewrite.additions import Addition
from kogd_lsp.refactor.rewrite.answer_parser import Piece
from kogd_lsp.refactor.source import Definition, Source


def place_helpers(new: Definition, additions: list[Addition], step: str) -> Iterator[Edit]:
    answer, needs_end = new.source, 0
    for piece, anchor, role, *_ in additions:
        is_evaluated = answer.rules.evaluates_constants and not piece.definition and role == "free"
        needs_end = max(needs_end, _end_of_needs(anchor.source, answer, piece)) if is_evaluated else needs_end
        if is_evaluated and needs_end > anchor.start:
            yield Edit.insertion(needs_end, f"\n{answer.between(piece.start, piece.end)}")
        elif role == "overload":
            yield _overload_insertion(anchor, new, piece, step)
        else:
            yield _insertion(anchor, role == "member", answer, piece, step)


def _overload_insertion(old: Definition, new: Definition, piece: Piece, step: str) -> Edit:
    """Next to the rewritten definition, on the side and with the gap that the answer has."""
    source, answer = old.source, new.source
    indent = source.indent_at(old.start)
    text = Block.cut(answer, piece.start, piece.end).fitted(indent, step)
    is_above = piece.start < new.start
    between = answer.between(piece.end, new.start) if is_above else answer.between(new.end, piece.start)
    holder = old.statement.parent
    gap = "," * source.is_a(holder, "table") + (re.findall(r"\n+", between) or ["\n"])[0]
    if is_above:
        return Edit.insertion(old.start, f"{text}{gap}{indent}")
    return Edit.insertion(old.end, f"{gap}{indent}{text}")


def _insertion(anchor: Definition, is_member: bool, answer: Source, piece: Piece, step: str) -> Edit:
    source = anchor.source
    indent = source.indent_at(anchor.start)
    text = Block.cut(answer, piece.start, piece.end).fitted(indent, step)
    gap = "\n\n" if indent else "\n" * (1 + source.rules.top_level_blank_lines)
    holder = anchor.statement.parent
    if is_member and source.is_a(holder, "table"):
        text += ","
    elif is_member and piece.definition and source.text[anchor.end : source.line_end(anchor.end)].strip() == b"":
        return Edit.insertion(anchor.end, f"{gap}{indent}{text}")
    start = _start_of_overloads(anchor)
    if source.starts_line(start):
        return Edit.insertion(source.line_start(start), f"{indent}{text}{gap}")
    return Edit.insertion(start, f"{text}{gap}{indent}")


def _end_of_needs(source: Source, answer: Source, constant: Piece) -> int:
    """The end of the last definition that a constant depends on, for a language that evaluates it at once."""
    names = {each.name for each in answer.scopes.free_references(constant.start, constant.end) if each.owner is None}
    bindings = (each for name in names for each in source.scopes.root.names.get(name, ()))
    statements = filter(None, (source.root.child_with_descendant(each.node) for each in bindings))
    return max((source.span(each)[1] for each in statements), default=0)


def _start_of_overloads(definition: Definition) -> int:
    """The start of the overload signatures above a function, since nothing may be inserted between them."""
    overload = re.compile(rf"(?:@.*\n)*[\w ]*\b(?:function|def) {re.escape(definition.name)}\b")
    start, above = definition.start, definition.statement.prev_named_sibling
    while above is not None and (above.is_extra or overload.match(definition.source.of(above))):
        start = start if above.is_extra else definition.source.span(above)[0]
        above = above.prev_named_sibling
    return start

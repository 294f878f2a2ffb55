"""Finds the helpers in a rewrite of some lines, so that each is defined once and where all targets can see it."""

import re
from dataclasses import dataclass, field

from kogd_lsp.refactor import statements
from kogd_lsp.refactor.edits import Edit
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.indentation import Block
from kogd_lsp.refactor.rewrite import answer_parser, overloads
from kogd_lsp.refactor.rewrite.additions import Added, code_shape
from kogd_lsp.refactor.rewrite.answer_parser import Piece
from kogd_lsp.refactor.source import Source, Span, contains

_ASKS_FOR_LOCAL = re.compile(r"(?i)\b(?:local|nested|inner|closure|lambda)")


@dataclass
class LineHelpers:
    cut: list[Span] = field(default_factory=list)  # from the answer: those that go elsewhere, or that the file has
    edits: list[Edit] = field(default_factory=list)
    added: Added = field(default_factory=dict)


def find_helpers(source: Source, lines: Span, answer: Source, earlier: Added, instruction: str) -> LineHelpers:
    """`lines` begins at its first word. `earlier` holds the helpers of other rewrites. Raises `RefusalError`."""
    found, scopes = LineHelpers(), source.scopes
    holders = source.definitions_at(lines[0])
    outer = statements.outer_statement(source, lines[0])
    if outer is not None and not source.rules.has_free_functions and holders:
        return found
    is_nested = outer is not None and outer.start_byte < lines[0]
    namespace = next((each.path for each in holders if each.kind == "namespace"), ())
    own = {each.name for each in scopes.bindings(*lines)} | {each.name for each in source.definitions_in(lines)}
    here = scopes.scope_of(source.root.descendant_for_byte_range(lines[0], lines[0]) or source.root)
    offered = [each for each in answer_parser.pieces(answer, answer.root) if _is_helper(answer, each, own)]
    if offered and outer is not None and is_nested:
        around = (each for each in scopes.bindings(*outer.byte_range) if each.scope is not scopes.root)
        local_names = {each.name for each in around if contains(each.scope.node, lines[0])}
        offered = [] if _ASKS_FOR_LOCAL.search(instruction) else _independent(answer, offered, local_names)
    for piece in offered:
        signature = overloads.signature(piece.definition) if piece.definition else ()
        key, code = (*namespace, *piece.name, *signature), code_shape(answer.of(piece.node))
        namesakes = source.definitions_named((*namespace, *piece.name))
        existing = [code_shape(source.of(each.statement)) for each in namesakes]
        if code in (*existing, earlier.get(key)):
            found.cut.append((piece.start, piece.end))
            continue
        name = piece.name[-1]
        is_taken = is_nested and (name in source.unbound_names or scopes.lookup(name, here, len(source.text)))
        if key in earlier or is_taken:
            raise RefusalError(f"the answer also defines {name}, by which the file already means something else")
        found.added[key] = code
        if outer is not None and is_nested:
            found.cut.append((piece.start, piece.end))
            found.edits.append(_insertion(source, source.span(outer)[0], answer, piece))
    return found


def _is_helper(answer: Source, piece: Piece, own: set[str]) -> bool:
    """A new name, which the rest of the answer uses."""
    if len(piece.name) != 1 or piece.name[0] in own:
        return False
    references = answer.scopes.references(0, len(answer.text))
    return any(
        (each.name, each.owner) == (piece.name[0], None) and not contains(piece.node, each.node.start_byte)
        for each in references
    )


def _independent(answer: Source, offered: list[Piece], local_names: set[str]) -> list[Piece]:
    """The functions and classes that need nothing of the code around the lines, and so can stand outside it."""
    free = [each for each in offered if each.definition and not {"self", "this"} & _names_in(answer, each)]
    declared = {each.name for each in answer.scopes.declared(0, len(answer.text))}
    imports = answer.all_of("import")
    declared -= {each.name for statement in imports for each in answer.scopes.bindings(*statement.byte_range)}
    while True:
        needed = (local_names | declared) - {each.name[0] for each in free}
        if len(fewer := [each for each in free if not needed & _names_in(answer, each)]) == len(free):
            return free
        free = fewer


def _names_in(answer: Source, piece: Piece) -> set[str]:
    references = answer.scopes.free_references(piece.start, piece.end)
    return {each.name for each in references if each.owner is None} | set(
        re.findall(r"\bthis\b", answer.of(piece.node))
    )


def _insertion(source: Source, start: int, answer: Source, piece: Piece) -> Edit:
    indent = source.indent_at(start)
    text = Block.cut(answer, piece.start, piece.end).fitted(indent)
    gap = "\n\n" if indent else "\n" * (1 + source.rules.top_level_blank_lines)
    return Edit.insertion(source.line_start(start), f"{indent}{text}{gap}")

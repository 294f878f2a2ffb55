"""The functions and constants that a rewrite brings along, and where they go."""

import re
from dataclasses import dataclass, field

from tree_sitter import Node

from kogd_lsp.languages import CPP, JAVA, PYTHON
from kogd_lsp.refactor import nodes, reading
from kogd_lsp.refactor.checks import is_empty
from kogd_lsp.refactor.edits import Edit
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.indentation import Block
from kogd_lsp.refactor.reading import Piece
from kogd_lsp.refactor.source import Definition, Source

Added = dict[tuple[str, ...], tuple[str, ...]]  # the tokens of each helper, by its full name


@dataclass
class Helpers:
    edits: list[Edit] = field(default_factory=list)
    added: Added = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


def place_helpers(
    source: Source, old: Definition, answer: Source, new: Definition, instruction: str, step: str, earlier: Added
) -> Helpers:
    """Takes only what the rewritten code uses, or the instruction names."""
    helpers = Helpers()
    offered = _offered(answer, new)
    needed = _needed(answer, new, offered, instruction)
    for piece in offered:
        is_member = _is_member(source, old, answer, piece)
        anchor = old if is_member else _outermost(old)
        name = (*(anchor.parent.path if anchor.parent else ()), *piece.name)
        code = nodes.tokens(answer.of(piece.node))
        rivals = _rivals(source, old, anchor, answer, piece) + ([earlier[name]] if name in earlier else [])
        if code in rivals or (rivals and piece.definition and is_empty(answer, piece.definition)):
            continue  # the model repeated what it was shown
        if piece not in needed:
            helpers.left_out.append(piece.name[-1])
        elif rivals:
            raise RefusalError(f"the answer also defines {piece.name[-1]}, which the file already has in another form")
        else:
            helpers.added[name] = code
            helpers.edits.append(_insertion(source, anchor, is_member, answer, piece, step))
    return helpers


def _offered(answer: Source, new: Definition) -> list[Piece]:
    holders = [each.statement.parent for each in reversed(new.lineage) if each.statement.parent is not None]
    offered = []
    for holder in dict.fromkeys([answer.root, *holders]):
        for piece in reading.pieces(answer, holder):
            if isinstance(piece, Node):
                if not reading.is_example(answer, piece) and not piece.start_byte <= new.start < piece.end_byte:
                    line = answer.of(piece).partition("\n")[0][:60]
                    raise RefusalError(f"the answer has code outside the definition ({line})")
            elif not piece.start <= new.start < piece.end:
                offered.append(piece)
    return offered


def _needed(answer: Source, new: Definition, offered: list[Piece], instruction: str) -> list[Piece]:
    words = set(re.findall(r"\w+", instruction))
    # An old version of the definition, or an example of its use, has its name in it and is not needed.
    others = [each for each in offered if each.name[-1] != new.name or answer.language in (JAVA, CPP)]
    needed = [each for each in others if each.definition and each.name[-1] in words]
    users: list[Definition | Piece] = [new, *needed]
    for user in users:
        found = [each for each in others if each not in needed and reading.uses(answer, user, each.name[-1])]
        needed += found
        users += found
    return needed


def _is_member(source: Source, old: Definition, answer: Source, piece: Piece) -> bool:
    holder = old.statement.parent
    is_in_table = holder is not None and holder.type in nodes.TABLES
    if not is_in_table and (old.parent is None or old.parent.kind != "class"):
        return False
    owners = ("self", "cls", "this", "Self", *(old.parent.declared if old.parent else ()))
    through_owner = rf"\b(?:{'|'.join(map(re.escape, owners))})(?:\.|::|:|->){re.escape(piece.name[-1])}\b"
    if source.language is JAVA or re.search(through_owner, answer.text.decode()):
        return True
    return piece.node.parent != answer.root and source.language is not PYTHON


def _outermost(old: Definition) -> Definition:
    """The definition above which a free helper goes. C wants it there, and so does Python's code that runs at once."""
    holders = [each for each in old.lineage if each.node.type not in nodes.NAMESPACES]
    return holders[-1]


def _rivals(source: Source, old: Definition, anchor: Definition, answer: Source, piece: Piece) -> list[tuple[str, ...]]:
    """The code of what has this name already."""
    holders = {source.root, *(each.statement.parent for each in (old, anchor))}
    found = (each for holder in holders if holder is not None for each in reading.pieces(source, holder))
    same = [each for each in found if isinstance(each, Piece) and each.name == piece.name]
    if source.language in (JAVA, CPP) and piece.definition:  # overloads may share a name
        same = [
            each
            for each in same
            if not each.definition or parameters(source, each.definition) == parameters(answer, piece.definition)
        ]
    return [nodes.tokens(source.of(each.node)) for each in same]


def parameters(source: Source, definition: Definition) -> tuple[str, ...]:
    """What a caller must match. Python's annotations are not part of that."""
    node: Node | None = definition.node
    while (
        node is not None
        and (listed := node.child_by_field_name("parameters") or node.child_by_field_name("parameter")) is None
    ):
        node = node.child_by_field_name("declarator") or (
            node.named_children[-1] if node.type == "reference_declarator" else None
        )
    if node is None or listed is None:
        return ()
    if source.language is not PYTHON:
        return tuple(token for token in nodes.tokens(source.of(listed)) if token not in "(,)")
    return tuple(
        re.split(r"[:=]", source.of(each))[0].strip() + "=" * ("default" in each.type)
        for each in listed.named_children
        if not each.is_extra
    )


def _insertion(source: Source, anchor: Definition, is_member: bool, answer: Source, piece: Piece, step: str) -> Edit:
    indent = source.indent_at(anchor.start)
    text = Block.cut(answer, piece.start, piece.end).fitted(indent, step)
    gap = "\n\n\n" if source.language is PYTHON and not indent else "\n\n"
    holder = anchor.statement.parent
    if is_member and holder is not None and holder.type in nodes.TABLES:
        text += ","
    elif is_member and piece.definition and source.text[anchor.end : source.line_end(anchor.end)].strip() == b"":
        return Edit.insertion(anchor.end, f"{gap}{indent}{text}")
    if source.starts_line(anchor.start):
        return Edit.insertion(source.line_start(anchor.start), f"{indent}{text}{gap}")
    return Edit.insertion(anchor.start, f"{text}{gap}{indent}")

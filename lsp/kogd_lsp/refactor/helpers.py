"""The functions and constants that a rewrite brings along, and where they go."""

import re
from dataclasses import dataclass, field

from tree_sitter import Node

from kogd_lsp.languages import CPP, JAVA, PYTHON
from kogd_lsp.privacy import hide
from kogd_lsp.refactor import nodes, reading
from kogd_lsp.refactor.checks import is_empty
from kogd_lsp.refactor.edits import Edit
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.indentation import Block
from kogd_lsp.refactor.reading import Piece
from kogd_lsp.refactor.source import Definition, Source

_USE = re.compile(r"(?:await\s+)?[\w.:!]+\s*\(|(?:for|while|with|try|if)\b")
_NEEDLESS = re.compile(
    r"""if\s+__name__|assert\b|print\w*\b|console\.|module\.exports\b|export\b|return M\b|;|\.\.\.$|pass$|["']{3}"""
)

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
    besides = _besides(answer, new)
    offered = [each for each in besides if isinstance(each, Piece)]
    needed = _needed(answer, new, offered, instruction)
    unneeded = {*old.path, new.name, *(name for each in offered if each not in needed for name in each.binds)}
    if strays := [answer.of(each) for each in besides if isinstance(each, Node)]:
        repeated = {_shape(source.of(each)) for each in _neighbours(source, old) if isinstance(each, Node)}
        _refuse_strays([each for each in strays if _shape(each) not in repeated], unneeded)
    needs_end = 0
    for piece in offered:
        is_member = _is_member(source, old, answer, piece)
        anchor = old if is_member else _outermost(old)
        name = (*(anchor.parent.path if anchor.parent else ()), *piece.name)
        code = _shape(answer.of(piece.node))
        rivals = _rivals(source, old, answer, piece) + ([earlier[name]] if name in earlier else [])
        is_prototype = code[-2:] == (")", ";") and any(each[: len(code)] == (*code[:-1], "{") for each in rivals)
        if code in rivals or is_prototype or (rivals and piece.definition and is_empty(answer, piece.definition)):
            continue  # the model repeated what it was shown
        if piece not in needed:
            helpers.left_out.extend(piece.binds)
        elif rivals:
            raise RefusalError(f"the answer also defines {piece.name[-1]}, which the file already has in another form")
        else:
            helpers.added[name] = code
            is_evaluated = source.language is PYTHON and not piece.definition and not is_member
            needs_end = max(needs_end, _end_of_needs(source, answer, piece)) if is_evaluated else needs_end
            if is_evaluated and needs_end > anchor.start:
                helpers.edits.append(Edit.insertion(needs_end, f"\n{answer.between(piece.start, piece.end)}"))
            else:
                helpers.edits.append(_insertion(source, anchor, is_member, answer, piece, step))
    return helpers


def _besides(answer: Source, new: Definition) -> list[Piece | Node]:
    holders = [each.statement.parent for each in reversed(new.lineage) if each.statement.parent is not None]
    found = (each for holder in dict.fromkeys([answer.root, *holders]) for each in reading.pieces(answer, holder))
    return [each for each in found if not _holds(each.node if isinstance(each, Piece) else each, new.node)]


def _holds(outer: Node, inner: Node) -> bool:
    return outer.start_byte <= inner.start_byte < outer.end_byte


def _neighbours(source: Source, old: Definition) -> list[Piece | Node]:
    """The statements of the file that stand beside the definition, or beside what holds it."""
    holders = dict.fromkeys([source.root, *(each.statement.parent for each in old.lineage)])
    return [each for holder in holders if holder is not None for each in reading.pieces(source, holder)]


def _shape(code: str) -> tuple[str, ...]:
    """For comparing what the model repeats with the file, of which it saw no credentials."""
    return nodes.tokens(hide(code))


def _refuse_strays(statements: list[str], unneeded: set[str]) -> None:
    """Models like to show their code in use. Any other loose statement may be one that the code depends on."""
    for text in statements:
        is_use = _USE.match(text) and unneeded.intersection(nodes.tokens(text))
        if not is_use and not _NEEDLESS.match(text):
            raise RefusalError(f"the answer has code outside the definition ({text.splitlines()[0][:60]})")


def _needed(answer: Source, new: Definition, offered: list[Piece], instruction: str) -> list[Piece]:
    words = set(re.findall(r"\w+", instruction))
    # An old version of the definition, or an example of its use, has its name in it and is not needed.
    others = [each for each in offered if each.name[-1] != new.name or answer.language in (JAVA, CPP)]
    needed = [each for each in others if each.definition and each.name[-1] in words]
    users: list[Definition | Piece] = [new, *needed]
    for user in users:
        found = [
            each
            for each in others
            if each not in needed and any(reading.uses(answer, user, name) for name in each.binds)
        ]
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


def _rivals(source: Source, old: Definition, answer: Source, piece: Piece) -> list[tuple[str, ...]]:
    """The code of what has this name already."""
    same = [each for each in _neighbours(source, old) if isinstance(each, Piece) and each.name == piece.name]
    if source.language in (JAVA, CPP) and piece.definition:  # overloads may share a name
        same = [
            each
            for each in same
            if not each.definition or parameters(source, each.definition) == parameters(answer, piece.definition)
        ]
    return [_shape(source.of(each.node)) for each in same]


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
    start = _start_of_overloads(source, anchor)
    if source.starts_line(start):
        return Edit.insertion(source.line_start(start), f"{indent}{text}{gap}")
    return Edit.insertion(start, f"{text}{gap}{indent}")


def _end_of_needs(source: Source, answer: Source, constant: Piece) -> int:
    """Python works a constant out at once, so it must follow the definitions of the names in it."""
    names = set(map(answer.of, answer.find("identifier", constant.node)))
    defined = (each for each in reading.pieces(source, source.root) if isinstance(each, Piece))
    return max((each.end for each in defined if names.intersection(each.binds)), default=0)


def _start_of_overloads(source: Source, definition: Definition) -> int:
    """In TypeScript and Python nothing may stand between a function and its overloads."""
    overload = re.compile(rf"(?:@.*\n)*[\w ]*\b(?:function|def) {re.escape(definition.name)}\b")
    start, above = definition.start, definition.statement.prev_named_sibling
    while above is not None and (above.is_extra or overload.match(source.of(above))):
        start = start if above.is_extra else source.span(above)[0]
        above = above.prev_named_sibling
    return start

"""Finds the methods, fields, variants and declarators that an answer has dropped."""

import re
from collections import Counter
from difflib import SequenceMatcher
from typing import NamedTuple

from tree_sitter import Node

from kogd_lsp.languages.scopes import Scope
from kogd_lsp.refactor import identifiers
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.rewrite import instructions, overloads
from kogd_lsp.refactor.rewrite.instructions import plain_name
from kogd_lsp.refactor.source import Definition, Source, Span, contains

_SIMILAR = 0.6


class _Field(NamedTuple):
    name: str
    node: Node
    is_declared: bool  # and not only assigned


def lost_members(old: Definition, new: Definition, instruction: str) -> list[str]:
    """The members of a class, or fields set by a constructor, that the answer has neither kept nor renamed."""
    source, answer = old.source, new.source
    if old.is_constructor:  # a helper may now set the fields
        return lost_fields(source, (old.start, old.end), answer, (0, len(answer.text)), instruction)
    if old.kind != "class":
        return []
    pairs = overloads.paired(old, new)
    gained = [each for each in overloads.inside(new) if each not in pairs.values()]
    lost = []
    for member in (each for each, counterpart in pairs.items() if counterpart is None and each.parent is old):
        if counterpart := next((each for each in gained if _is_renamed(member, each, instruction)), None):
            gained.remove(counterpart)
        else:
            lost.append(member.name)
    return lost + lost_fields(source, (old.start, old.end), answer, (new.start, new.end), instruction)


def _is_renamed(old: Definition, new: Definition, instruction: str) -> bool:
    if old.name != new.name and plain_name(old.name) == plain_name(new.name):
        return True
    before, after = (identifiers.tokens(each.source.of(each.body or each.node)) for each in (old, new))
    return not instructions.only_adds(instruction) and SequenceMatcher(None, before, after).ratio() >= _SIMILAR


def lost_fields(source: Source, old: Span, answer: Source, new: Span, instruction: str) -> list[str]:
    before, after = _fields(source, old), _fields(answer, new)
    # A declared field may become a property, or one that is only assigned, and an assigned one may be declared.
    left = Counter(plain_name(each.name) for each in after if each.is_declared)
    left.update(_other_members(answer, new) - _other_members(source, old))
    present = {*left, *(plain_name(each.name) for each in after)}
    names = {each.name for each in before}
    may_rename = len(before) == len(after) and not instructions.only_adds(instruction)
    lost = []
    for rank, each in enumerate(before):
        name = plain_name(each.name)
        left[name] -= each.is_declared
        is_gone = left[name] < 0 if each.is_declared else name not in present
        counterpart = after[rank] if may_rename and after[rank].name not in names else None
        if is_gone and not (counterpart and _declaration(source, each) == _declaration(answer, counterpart)):
            lost.append(each.name)
    # A tuple's fields go with their variant, and may be given names.
    holders = [each.node.parent for each in before if each.name in lost]
    for kind, named in (("field.unnamed", 0), ("field.positional", max(len(after) - len(before), 0))):
        kept = (each for each in source.captured(kind, *old) if not each.parent or each.parent.parent not in holders)
        had, has = Counter(map(source.of, kept)), Counter(map(answer.of, answer.captured(kind, *new)))
        if has.total() + named < had.total():
            lost += (each.partition("\n")[0] for each in had - has)
    macros = Counter(identifiers.tokens(source.between(*each))[0] for each in source.macros_in(*old))
    return [*lost, *(macros - Counter(identifiers.tokens(answer.between(*new))))] if macros else lost


def _fields(source: Source, span: Span) -> list[_Field]:
    """The members in a span that are no definitions: fields, variants, prototypes, and macros such as `Q_OBJECT`."""
    definitions = source.definitions_in(span)
    defined = {each.name_node for each in definitions}
    declared = [
        each.node
        for each in source.scopes.bindings(*span)
        if each.node not in defined and _is_of_a_type(source, each.scope, span)
    ]
    macros = [each for each in source.captured("macro", *span) if source.is_macro_line(each)]
    # An enumerator may be a binding, a marked field and a macro at once, and a field may be assigned in many places.
    declared = list(dict.fromkeys([*declared, *source.captured("field", *span), *macros]))
    fields = [_Field(source.of(each), each, is_declared=True) for each in declared]
    assigned = {source.of(each): each for each in reversed(source.captured("field.assigned", *span))}
    known = {each.name for each in fields}
    fields += (_Field(name, node, is_declared=False) for name, node in assigned.items() if name not in known)
    return sorted(fields, key=lambda each: each.node.start_byte)


def _other_members(source: Source, span: Span) -> set[str]:
    names = [
        *(each.name for each in source.definitions_in(span)),
        *map(source.of, source.captured("field.assigned", *span)),
    ]
    return set(map(plain_name, names))


def _is_of_a_type(source: Source, scope: Scope, span: Span) -> bool:
    """Whether the scope holds a type's members, rather than those of an object literal or a local class."""
    if not scope.holds_members or source.is_a(scope.node, "table"):
        return False
    while scope.parent is not None and scope.node.start_byte >= span[0]:
        if scope.kind == "scope.function":
            return False
        scope = scope.parent
    return True


def _declaration(source: Source, field: _Field) -> list[str]:
    """The tokens of a field's line, without its name."""
    line = source.between(source.line_start(field.node.start_byte), source.line_end(field.node.start_byte))
    return [each for each in identifiers.tokens(line) if each != field.name]


def refuse_unasked(lost: list[str], source: Source, old: Span, instruction: str, holder: str = "") -> None:
    """An instruction that names some of the members of `holder` allows only those to be removed."""
    if not lost:
        return
    methods = {each.name for each in source.definitions_in(old)}
    known = {*lost, *methods, *(each.name for each in _fields(source, old))} - {holder}
    named = {each for each in known if any(instructions.names(instruction, word) for word in re.findall(r"\w+", each))}
    if instructions.converts_to_record(instruction):  # which writes the constructor and the accessors itself
        lost = [each for each in lost if each not in methods]
    elif named and instructions.displaces(instruction):
        accessors = {verb + plain_name(each) for each in named.intersection(lost) for verb in ("get", "set", "is")}
        lost = [each for each in lost if each not in named and plain_name(each) not in accessors]
    elif instructions.deletes_members(instruction):
        lost = []
    _refuse(lost)


def _refuse(lost: list[str]) -> None:
    if lost:
        raise RefusalError(
            f"the answer leaves out {', '.join(dict.fromkeys(lost))}; if that is meant, say 'remove' and the name"
        )


def refuse_other_declarators(old: Definition, new: Definition, instruction: str) -> None:
    """A statement may declare more than the definition, as `const f = () => 1, limit = 5` does."""
    before, after = _declared_beside(old), _declared_beside(new)
    changed = sorted(each for each in before ^ after if not instructions.names(instruction, each))
    _refuse([each for each in changed if each in before])
    if changed and not new.source.has_capture(new.statement, "typedef"):
        raise RefusalError(f"the answer also declares {changed[0]}, which may be only an example")


def _declared_beside(definition: Definition) -> set[str]:
    source, statement, node = definition.source, definition.statement, definition.node
    rest = source.between(statement.start_byte, node.start_byte) + source.between(node.end_byte, statement.end_byte)
    if re.fullmatch(r"(?:export )?(?:default )?;?", rest):  # the usual case, which needs no scopes
        return set()
    beside = source.scopes.declared(*statement.byte_range)
    return {each.name for each in beside if not contains(node, each.node.start_byte)} - {definition.name}

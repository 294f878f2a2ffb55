"""Tells apart definitions of one name: overloads, a getter and its setter, and the branches of a condition."""

from collections.abc import Hashable

from kogd_lsp.languages.definitions import parameters_of
from kogd_lsp.refactor import identifiers
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.source import Definition


def signature(definition: Definition) -> tuple[str, ...]:
    """The parts of a header that distinguish definitions of one name. Empty if the language has none."""
    source, end = definition.source, definition.body.start_byte if definition.body else definition.end
    return tuple("".join(source.of(each).split()) for each in source.captured("signature", definition.start, end))


def _arity(definition: Definition) -> int:
    listed = parameters_of(definition.source.language, definition.node)
    return sum(not each.is_extra for each in listed.named_children) if listed else 0


def _shape(definition: Definition) -> tuple[tuple[str, ...], int]:
    return signature(definition), _arity(definition)


def _place(definition: Definition) -> tuple[tuple[str, ...], ...]:
    """The first lines of the branches that enclose the definition."""
    source, node = definition.source, definition.node
    branches = (each for each in source.captured("branch", 0, node.start_byte + 1) if node.end_byte <= each.end_byte)
    return tuple(identifiers.tokens(source.of(each).partition("\n")[0].partition("{")[0]) for each in branches)


def _code(definition: Definition) -> tuple[str, ...]:
    return identifiers.tokens(definition.source.of(definition.statement))


def _family(old: Definition) -> list[Definition]:
    return [each for each in old.source.definitions_named(old.path) if each.kind == old.kind]


def successor(old: Definition, offered: list[Definition]) -> Definition | None:
    """Which of the `offered` definitions replaces `old`. None if they all correspond to its other overloads."""
    family = _family(old)
    others = [each for each in family if each is not old]
    if len(offered) == 1 and not others:
        return offered[0]
    here, elsewhere = _place(old), {_place(each) for each in others} - {()}
    placed = [each for each in offered if _place(each) == here]
    offered = placed or [each for each in offered if _place(each) not in elsewhere]
    others = [each for each in others if not (placed and here) or _place(each) == here]

    shape = _shape(old)
    copies = {_code(each) for each in others} - {_code(old)}
    shapes = {_shape(each) for each in others} - {shape}
    offered = [each for each in offered if _code(each) not in copies and _shape(each) not in shapes]
    offered = (
        [each for each in offered if signature(each) == shape[0]]
        or [each for each in offered if _arity(each) == shape[1]]
        or offered
    )
    # If the answer has a changed version too, an unchanged copy is only a quotation.
    changed = {code: each for each in offered if (code := _code(each)) != _code(old)}
    # But if the file defines it in two branches, each copy could belong to either branch.
    has_twin = any(_shape(each) == shape for each in others)
    if len(changed) > 1 or (has_twin and changed and len(offered) > 1):
        raise RefusalError(f"the answer defines {old.name} {len(offered)} times, and none clearly replaces it")
    return next(iter(changed.values() or offered), None)


def new_overloads(old: Definition, new: Definition) -> list[Definition]:
    """The overloads and accessors that the answer puts beside the rewritten function, and that the file lacks."""
    beside = [each for each in _family(new) if each is not new and each.statement.parent == new.statement.parent]
    if not beside or new.kind != "function":
        return []
    known = {signature(new), *(signature(each) for each in _family(old))}
    return [each for each in beside if signature(each) not in known]


def refuse_wrong_overload(old: Definition, new: Definition, instruction: str) -> None:
    """Refuses an answer that holds only a new setter or overload, which must not replace the original."""
    before, after = signature(old), signature(new)
    if new.name != old.name or before == after:
        return
    # A signature that is made of the parameters' types changes with them. One that names a role does not.
    has_role = any(each.source.captured("signature.role", each.start, each.name_start) for each in (old, new))
    if (has_role and _arity(new) != _arity(old)) or "overload" in instruction.lower():
        raise RefusalError(f"the answer holds another {old.name}, and leaves out this one")


def paired(old: Definition, new: Definition) -> dict[Definition, Definition | None]:
    """Maps a definition, and each one nested in it, to its counterpart in the answer or to None."""
    pairs: dict[Definition, Definition | None] = {old: new, **dict.fromkeys(inside(old))}
    free = inside(new)
    for likeness in (lambda each: (_shape(each), _code(each)), _shape, _arity, lambda each: None):
        waiting: dict[Hashable, list[Definition]] = {}
        for each in free:
            waiting.setdefault((each.path[len(new.path) :], likeness(each)), []).append(each)
        for each in [each for each, counterpart in pairs.items() if counterpart is None]:
            if counterparts := waiting.get((each.path[len(old.path) :], likeness(each))):
                pairs[each] = counterparts.pop(0)
        free = [each for counterparts in waiting.values() for each in counterparts]
    return pairs


def inside(holder: Definition) -> list[Definition]:
    near = holder.source.definitions_in((holder.start, holder.end))
    nested = (each for each in near if holder.holds(each) and holder in each.lineage[1:])
    return [each for each in nested if each.kind != "namespace"]

"""Decides which of the extra functions and constants in an answer should be added to the file.

Helpers that the new code refers to are added, and so are its new overloads and accessors. Examples, and stand-ins for
things that already exist, are not.
"""

import re
from typing import Literal, NamedTuple

from tree_sitter import Node

from kogd_lsp.languages.scopes import NameReference
from kogd_lsp.privacy.masking.masker import redact
from kogd_lsp.refactor import identifiers
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.rewrite import answer_parser, instructions, overloads
from kogd_lsp.refactor.rewrite.answer_parser import Piece
from kogd_lsp.refactor.rewrite.validation import is_empty
from kogd_lsp.refactor.source import Definition, Source, contains

Added = dict[tuple[str, ...], tuple[str, ...]]  # the tokens of each helper, by its full name


class Addition(NamedTuple):
    piece: Piece
    anchor: Definition  # the file's definition next to which it is inserted
    role: Literal["free", "member", "overload"]
    key: tuple[str, ...]  # its full name, and what tells it from its overloads
    code: tuple[str, ...]


class AdditionFinder:
    """Raises `RefusalError` if the answer needs something that cannot safely be added."""

    def __init__(self, old: Definition, new: Definition, instruction: str, earlier: Added) -> None:
        """`earlier` holds the helpers that other rewrites have added to the file."""
        self._source, self._old, self._answer, self._new = old.source, old, new.source, new
        self._instruction, self._earlier = instruction, earlier
        self._owners = (*identifiers.SELF, *(old.parent.declared if old.parent else ()))
        self._stand_ins: list[str] = []
        self.notes: list[str] = []

    def find(self) -> list[Addition]:
        besides = [each for each in _neighbours(self._new) if not contains(each.node, self._new.node.start_byte)]
        if all(self._answer.of(each.node) == ";" for each in besides):  # as after the class that frames a method
            return []
        offered = [each for each in besides if each.name]
        new_overloads = self._new_overloads(offered)
        used, taken = self._needed([each for each in offered if each not in new_overloads], new_overloads)
        unused = [each for each in offered if each not in used and each not in new_overloads]
        self._refuse_loose_code([each.node for each in besides if not each.name], unused, taken)
        self._refuse_unset_fields(unused)
        if left_out := [name for each in unused if not self._is_repeated(each) for name in self._names(each)]:
            self.notes.append(f"left out {', '.join(left_out)}, which the rewritten code does not use")
        if self._stand_ins:
            self.notes.append(f"left out the answer's own {', '.join(self._stand_ins)}, which the file already has")
        for piece in new_overloads:
            if self._key(piece) not in self._earlier or self._is_new(piece):
                self._refuse_twice(piece, taken)
                taken.append(piece)
        return [self._addition(each, each in new_overloads) for each in offered if each in taken]

    def _addition(self, piece: Piece, is_overload: bool) -> Addition:
        code = code_shape(self._answer.of(piece.node))
        if is_overload or self._is_member(piece):
            return Addition(piece, self._old, "overload" if is_overload else "member", self._key(piece), code)
        return Addition(piece, _outermost(self._old), "free", self._key(piece), code)

    def _new_overloads(self, offered: list[Piece]) -> list[Piece]:
        source, answer, new = self._source, self._answer, self._new
        definitions = overloads.new_overloads(self._old, new)
        # Unless it repeats all the bodiless signatures that the file has, one that differs may be a changed copy.
        before = _signatures(source, self._same_named(new.declared))
        after = _signatures(answer, [each for each in offered if each.name == new.declared])
        signatures = [each for code, each in after.items() if code not in before and before.keys() <= after.keys()]
        return [each for each in offered if each.definition in definitions or each in signatures]

    def _needed(self, offered: list[Piece], new_overloads: list[Piece]) -> tuple[list[Piece], list[Piece]]:
        """The pieces that the new code uses, directly or through helpers, and those of them that the file lacks."""
        answer, new = self._answer, self._new
        # An old version of the definition has its name, and is not needed. A changed overload may be.
        signature = overloads.signature(new)

        def is_old_version(piece: Piece) -> bool:
            function = piece.definition if piece.definition and piece.definition.kind == "function" else None
            return piece.name == new.declared and (function is None or overloads.signature(function) == signature)

        candidates = {each: self._names(each) for each in offered if not is_old_version(each)}
        used: list[Piece] = []
        taken: list[Piece] = []
        users = [(new.node.start_byte if answer.has_capture(new.statement, "decorated") else new.start, new.end)]
        users += [(new.start, new.node.start_byte), *((each.start, each.end) for each in new_overloads)]
        for rank, user in enumerate(users):
            references = answer.scopes.free_references(*user)
            if rank:  # `@size.setter` names the getter, and does not depend on how it is written
                references = [each for each in references if each.name != new.name]
            for piece, names in candidates.items():
                if piece in used:
                    continue
                # A new type brings its methods, which an interface may call.
                has_new_owner = bool(piece.definition) and any(piece.name[:-1] == each.name for each in taken)
                if has_new_owner or any(each.name in names and self._means(each, piece) for each in references):
                    used.append(piece)
                    if has_new_owner or self._is_new(piece):
                        if self._calls_target(piece):
                            raise RefusalError(
                                f"the answer adds {piece.name[-1]}, which calls {new.name} and may be only an example"
                            )
                        self._refuse_twice(piece, taken)
                        taken.append(piece)
                        users.append((piece.start, piece.end))
        return used, taken

    def _names(self, piece: Piece) -> list[str]:
        """The names that a piece binds. There are several for `low, high = ...`."""
        declared = [each.name for each in self._answer.scopes.declared(piece.start, piece.end)]
        return list(dict.fromkeys(declared or piece.name[-1:]))

    def _means(self, reference: NameReference, piece: Piece) -> bool:
        """Whether a reference with the right name resolves to this piece."""
        scopes = self._answer.scopes
        if owner := piece.name[:-1]:  # `M.size = ...`, `Stack::push`, or a method in Go
            is_sibling = owner == self._new.declared[:-1]
            if not piece.definition:
                return is_sibling and reference.owner in (owner[-1], *identifiers.SELF)
            if reference.owner is None:
                return is_sibling
            return not is_sibling or self._may_be_of(owner[-1], reference, identifiers.tokens(reference.owner)[0])
        home, holder = scopes.enclosing_scope(piece.node), self._old.parent
        if reference.owner is not None:
            if holder is None or holder.kind == "function":
                return False
            is_method = bool(piece.definition) and home.holds_members
            return reference.owner in self._owners or (
                is_method and self._may_be_of(holder.name, reference, reference.owner)
            )
        binding = scopes.resolve(reference)
        return (binding.scope if binding else scopes.root) is home

    def _may_be_of(self, type_name: str, member: NameReference, variable: str) -> bool:
        """Guesses a variable's type: it or its declaration must name the type, or the instruction the member."""
        scopes = self._answer.scopes
        binding = scopes.lookup(variable, scopes.scope_of(member.node), member.node.start_byte)
        declaration = self._answer.of(binding.node.parent) if binding and binding.node.parent else ""
        shown = {*identifiers.tokens(variable), *identifiers.tokens(declaration)}
        return (
            type_name in shown
            or "Self" in shown
            or variable in identifiers.SELF
            or instructions.names(self._instruction, member.name)
        )

    def _is_new(self, piece: Piece) -> bool:
        """False if the file already has it. Raises `RefusalError` if the file uses its name for something else."""
        if self._is_repeated(piece):
            return False
        is_stub = bool(piece.definition and is_empty(piece.definition))
        if self._conflicts(piece):
            if not is_stub:
                raise RefusalError(
                    f"the answer also defines {piece.name[-1]}, which the file already has in another form"
                )
            return False
        if self._same_named(piece.name):
            return not is_stub  # an overload
        if not (bound := [name for name in self._names(piece) if self._is_taken(name, piece)]):
            return True
        # Models invent stand-ins for things that the old code used but that they were not shown.
        old_names = {each.name for each in self._source.scopes.free_references(self._old.start, self._old.end)}
        is_stand_in = all(name in old_names and not instructions.names(self._instruction, name) for name in bound)
        if not (is_stub or is_stand_in) or len(bound) < len(self._names(piece)):
            raise RefusalError(f"the answer also defines {bound[0]}, by which the file already means something else")
        self._stand_ins += bound
        return False

    def _is_taken(self, name: str, piece: Piece) -> bool:
        """Whether the file binds the name, or uses it for something that comes from elsewhere."""
        source, old = self._source, self._old
        scopes = source.scopes
        if owner := piece.name[:-1]:
            inside = (each for each in scopes.references(old.start, old.end) if each.owner is not None)
            outside = (each for each in scopes.references(0, len(source.text)) if each.owner == owner[-1])
            return any(each.name == name for each in (*inside, *outside))
        home = scopes.enclosing_scope(old.statement)
        if self._is_member(piece):
            inherited = (each for each in scopes.references(*home.node.byte_range) if each.owner in self._owners)
            if name in home.names or any(each.name == name for each in inherited):
                return True
            if source.definitions_named((*old.path[:-1], name)):
                return True  # in another `impl` of the type
            if home.kind == "scope.members":
                return False
        elif home.kind == "scope.members":
            home = home.parent or home
        return name in source.unbound_names or scopes.lookup(name, home, len(source.text)) is not None

    def _refuse_twice(self, piece: Piece, taken: list[Piece]) -> None:
        """A prototype may stand beside its function, and any number of `impl` blocks beside their type."""
        if self._answer.is_a(piece.node, "extension"):
            return
        for each in taken:
            if each.node.type == piece.node.type and self._key(each) == self._key(piece):
                raise RefusalError(f"the answer defines {piece.name[-1]} twice")

    def _calls_target(self, piece: Piece) -> bool:
        """Whether a piece uses the target, as an example would. A class's helpers may name it as a type."""
        old, new = self._old, self._new
        if new.kind == "class" and piece.definition:
            return False
        references = self._answer.scopes.free_references(piece.start, piece.end)
        owners = {each.owner for each in references if each.name == new.name}
        if not owners:
            return False
        home = self._source.scopes.enclosing_scope(old.statement)
        if len(old.declared) == 1 and not home.holds_members:
            return None in owners
        if None in owners and home.kind != "scope.members":
            return True
        names_class = any(each.name == old.path[-2] for each in references if len(old.path) > 1)
        return bool(owners & {*self._owners}) or (names_class and owners != {None})

    def _refuse_loose_code(self, statements: list[Node], unused: list[Piece], taken: list[Piece]) -> None:
        """Refuses a top-level statement that is not clearly a usage example, since the code may depend on it."""
        source, answer = self._source, self._answer
        additions = {name for each in taken for name in self._names(each)}
        # `TABLE.size = 5` after a new `TABLE` is part of making it.
        loose = [
            answer.of(each.node)
            for each in unused
            if re.split(r"\W", each.name[0])[0] in additions and each.name[-1] not in additions
        ]
        examples = {*self._old.path, self._new.name, *(name for each in unused for name in self._names(each))}
        neighbours = _neighbours(self._old) if statements else ()
        repeated = {code_shape(source.of(each.node)) for each in neighbours if not each.name}
        for text in map(answer.of, statements):
            is_example = source.rules.usage_statement.match(text) and examples.intersection(identifiers.tokens(text))
            if not is_example and not source.rules.droppable_statement.match(text) and code_shape(text) not in repeated:
                loose.append(text)
        if loose:
            raise RefusalError(f"the answer has code outside the definition ({loose[0].splitlines()[0][:60]})")

    def _refuse_unset_fields(self, unused: list[Piece]) -> None:
        """Refuses code that reads a field which only the answer's constructor sets, since that is not applied."""
        answer, new = self._answer, self._new
        read = {each.name for each in answer.scopes.references(new.start, new.end) if each.owner in identifiers.SELF}
        read -= {*self._source.words, *map(answer.of, answer.captured("field.assigned", new.start, new.end))}
        for piece in unused if read else ():
            if unset := read.intersection(map(answer.of, answer.captured("field.assigned", piece.start, piece.end))):
                raise RefusalError(f"the answer sets {min(unset)} in {piece.name[-1]}; rewrite the whole class instead")

    def _key(self, piece: Piece) -> tuple[str, ...]:
        """Its full name, and what tells it from its overloads."""
        is_overload = piece.name == self._new.declared
        anchor = self._old if is_overload or self._is_member(piece) else _outermost(self._old)
        if piece.definition:
            signature = overloads.signature(piece.definition)
        else:
            signature = identifiers.tokens(self._answer.of(piece.node)) if is_overload else ()
        return (*(anchor.parent.path if anchor.parent else ()), *piece.name, *signature)

    def _is_repeated(self, piece: Piece) -> bool:
        code, conflicts = code_shape(self._answer.of(piece.node)), self._conflicts(piece)
        is_prototype = code[-2:] == (")", ";") and any(each[: len(code)] == (*code[:-1], "{") for each in conflicts)
        return code in conflicts or is_prototype

    def _same_named(self, name: tuple[str, ...]) -> list[Piece]:
        """The neighbours of that name, with their overloads in other parts of the type, such as an extension."""
        near = [each for each in _neighbours(self._old) if each.name == name]
        paths = {each.definition.path for each in near if each.definition and each.definition.kind == "function"}
        found = (each for each in self._source.definitions if each.path in paths and each.parent is not None)
        far = (each for each in found if each.parent not in self._old.lineage)
        return [*near, *(Piece(name, each.start, each.end, each.statement, each) for each in far)]

    def _conflicts(self, piece: Piece) -> list[tuple[str, ...]]:
        """The code of the existing definitions with this piece's name, except overloads."""
        source, definition = self._source, piece.definition
        same = [
            code_shape(source.of(each.node))
            for each in self._same_named(piece.name)
            if not (definition and each.definition and definition.kind == each.definition.kind == "function")
            or overloads.signature(each.definition) == overloads.signature(definition)
        ]
        return [*same, self._earlier[key]] if (key := self._key(piece)) in self._earlier else same

    def _is_member(self, piece: Piece) -> bool:
        old, answer = self._old, self._answer
        holder = old.statement.parent
        is_in_table = self._source.is_a(holder, "table")
        if not is_in_table and (old.parent is None or old.parent.kind != "class"):
            return False
        references = answer.scopes.references(0, len(answer.text))
        if not answer.rules.has_free_functions or any(
            each.name == piece.name[-1] and each.owner in self._owners for each in references
        ):
            return True
        return answer.scopes.enclosing_scope(piece.node).holds_members


def _signatures(source: Source, pieces: list[Piece]) -> dict[tuple[str, ...], Piece]:
    bodiless = (each for each in pieces if not each.definition and source.captured("overload", each.start, each.end))
    return {code_shape(source.of(each.node)): each for each in bodiless}


def _neighbours(definition: Definition) -> list[Piece]:
    """The statements that are siblings of the definition, or of a definition that encloses it, from the outside in."""
    holders = dict.fromkeys([definition.source.root, *(each.statement.parent for each in reversed(definition.lineage))])
    return [each for holder in filter(None, holders) for each in answer_parser.pieces(definition.source, holder)]


def code_shape(code: str) -> tuple[str, ...]:
    """Tokens for comparing the answer with the file. Credentials are redacted, since the model never saw them."""
    return identifiers.tokens(redact(code))


def _outermost(old: Definition) -> Definition:
    """The definition above which a free helper goes. Many languages need it defined before its use."""
    return next(each for each in reversed(old.lineage) if not old.source.is_a(each.node, "namespace"))

"""Finds the renames, removals and new signatures in a rewrite, which code outside it may rely on."""

import re
import textwrap
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cache
from typing import Literal

from tree_sitter import Node

from kogd_lsp.languages.definitions import body_of, header_end, parameters_of
from kogd_lsp.languages.queries import ancestors
from kogd_lsp.languages.scopes import Scope
from kogd_lsp.privacy.masking.masker import Masker
from kogd_lsp.privacy.masking.placeholders import HIDDEN, PLACEHOLDER
from kogd_lsp.refactor.edits import Edit
from kogd_lsp.refactor.follow.signature_changes import SignatureChange, compare_signatures
from kogd_lsp.refactor.follow.working_copy import new_spans
from kogd_lsp.refactor.identifiers import SELF, tokens
from kogd_lsp.refactor.rewrite.instructions import REMOVAL, plain_name
from kogd_lsp.refactor.source import Span
from kogd_lsp.uses.signatures import signature_of
from kogd_lsp.uses.syntax import FileSyntax

_SIMILAR = 0.6
_HEADER_CHARACTERS = 1500


@dataclass(frozen=True, eq=False)
class ApiChange:
    """What has become of one definition."""

    path: str
    old_name: str
    new_name: str | None  # None if it is gone
    span: Span  # of its name in the new text, or in the old one if it is gone
    signature: SignatureChange | None = None
    reverts: list[Edit] = field(default_factory=list)  # give it its old name and parameters back
    headers: tuple[str, str] = ("", "")  # the old signature and the new one, masked

    @property
    def is_rename(self) -> bool:
        return self.new_name not in (None, self.old_name)

    @property
    def is_breaking(self) -> bool:
        return self.is_rename or (self.signature is not None and not self.signature.keeps_calls)

    @property
    def summary(self) -> str:
        if self.new_name is None:
            return f"{self.old_name} is gone"
        return f"{self.old_name} is now {self.new_name}" if self.is_rename else f"{self.old_name} has a new signature"


@dataclass(eq=False)
class _Declared:
    file: FileSyntax
    node: Node  # its name
    kind: Literal["function", "class", "variable"]
    extent: Node
    holders: tuple[str, ...]  # the names of the definitions around it
    edit: int | None  # the rank of the edit that holds its name

    @property
    def name(self) -> str:
        return self.file.of(self.node)

    @property
    def is_constructor(self) -> bool:
        return self.kind == "function" and self.file.is_constructor(self.node)

    @property
    def key(self) -> tuple[tuple[str, ...], str]:
        return self.holders, "" if self.is_constructor else self.name

    @property
    def words(self) -> list[str]:
        return ["" if each == self.name else each for each in tokens(self.file.of(self.extent))]

    @property
    def parameters(self) -> tuple[str, ...]:
        signature = signature_of(self.file, self.node)
        return tuple(each.type or each.name for each in signature.parameters) if signature else ()

    @property
    def header_end(self) -> int:
        return (header_end(self.extent) or self.extent).end_byte


def api_changes(old: FileSyntax, new: FileSyntax, edits: list[Edit], instruction: str) -> list[ApiChange]:
    spans = new_spans(edits)
    before = list(_declared(old, [(edit.start, edit.end) for edit, _ in spans]))
    after = list(_declared(new, [span for _, span in spans]))
    asks_rename = re.search(r"(?i)\brenam", instruction) is not None
    pairs = _paired(before, after, may_guess=asks_rename or not REMOVAL.search(instruction))
    types = {each.name: other.name for each, other in pairs.items() if other and each.kind == "class"}
    masked = cache(_masked_lines)
    changes = []
    for each, other in pairs.items():
        if other is None:
            if not each.is_constructor:
                changes.append(ApiChange(old.path, each.name, None, each.node.byte_range))
            continue
        signature = compare_signatures((old, each.node), (new, other.node), types, asks_rename)
        if signature or each.name != other.name:
            reverts = [Edit(*other.node.byte_range, each.name), *(_old_parameters(each, other) if signature else ())]
            headers = (_shown(each, masked(old)), _shown(other, masked(new))) if signature else ("", "")
            changes.append(
                ApiChange(new.path, each.name, other.name, other.node.byte_range, signature, reverts, headers)
            )
    return changes


def _declared(file: FileSyntax, edited: list[Span]) -> Iterator[_Declared]:
    """The definitions that the edits touch, and that code outside them can name."""
    starts = [start for start, _ in edited]
    names = {function: name for name, function in file.functions.items()}
    names |= {known.node: name for known in file.classes.values() if (name := known.name or known.extended)}
    fields = (each for each in file.marked["attached"] if _is_set_by_constructor(file, each, names))
    for node in sorted({*file.bindings, *file.functions, *fields}, key=lambda each: each.start_byte):
        known = file.named_classes.get(node)
        extent = file.functions.get(node) or (known.node if known else node.parent) or node
        rank = bisect_right(starts, node.start_byte) - 1
        edit = rank if rank >= 0 and node.end_byte <= edited[rank][1] else None
        last = bisect_right(starts, extent.end_byte) - 1
        is_touched = node in file.functions and last >= 0 and edited[last][1] > extent.start_byte
        if (edit is None and not is_touched) or file.is_taken(node):
            continue
        binding = file.bindings.get(node)
        if binding and edit is not None and not _is_seen_outside(file, binding.scope, edited[edit], node):
            continue
        around = [names[each] for each in ancestors(node) if each in names and names[each] != node]
        if not binding and node not in file.functions:  # a field belongs to the class, and not to its constructor
            around, extent = around[1:], extent.parent or extent
        owner = file.related["attached.owner"].get(node) if node in file.functions else None
        holders = tuple(file.of(each) for each in (*reversed(around), *([owner] if owner else ())))
        kind: Literal["function", "class", "variable"]
        kind = "function" if node in file.functions else "class" if known else "variable"
        yield _Declared(file, node, kind, extent, holders, edit)


def _is_set_by_constructor(file: FileSyntax, node: Node, names: dict[Node, Node]) -> bool:
    owner = file.related["attached.owner"].get(node)
    if owner is None or file.of(owner) not in SELF:
        return False
    function = next((names[each] for each in ancestors(node) if each in names), None)
    return function is not None and file.is_constructor(function)


def _is_seen_outside(file: FileSyntax, scope: Scope, edit: Span, name: Node) -> bool:
    known = file.class_of(scope)
    is_type = known and (known.name or known.extended or file.has(known.node, "class.structural"))
    if known and not is_type and name not in file.functions:
        return False  # a key in a table of data
    while scope.parent is not None and (scope.holds_members or file.is_in_namespace(scope)):
        members, scope = scope, scope.parent
        # A type's declaration may open a scope of its own around its members, for its type parameters.
        is_declaration = scope.kind == "scope" and scope.node.end_byte - members.node.end_byte <= len(";")
        if members.holds_members and is_declaration and scope.parent is not None:
            scope = scope.parent
    body = body_of(scope.node)
    is_parameter = scope.kind == "scope.function" and body is not None and name.end_byte <= body.start_byte
    return scope.parent is None or (scope.node.start_byte < edit[0] and not is_parameter)


def _paired(before: list[_Declared], after: list[_Declared], may_guess: bool) -> dict[_Declared, _Declared | None]:
    """Maps each old definition to its successor, or to None. Holders come first, since their members go with them.

    Unless it `may_guess`, likeness alone does not show a rename: "remove email, and add phone" asks for none.
    """
    pairs: dict[_Declared, _Declared | None] = {}
    successors: dict[tuple[str, ...], tuple[str, ...] | None] = {}
    for depth in sorted({len(each.holders) for each in before}):
        waiting = []
        for each in (each for each in before if len(each.holders) == depth):
            if (holders := successors.get(each.holders, each.holders)) is None:
                successors[*each.holders, each.name] = None
            else:
                waiting.append((each, (*each.holders, each.name)))
                each.holders = holders
        offered = [each for each in after if len(each.holders) == depth]
        level = _paired_level([each for each, _ in waiting], offered, may_guess)
        for each, path in waiting:
            if each in level:
                other = pairs[each] = level[each]
                successors[path] = (*other.holders, other.name) if other else None
    return pairs


def _paired_level(
    before: list[_Declared], after: list[_Declared], may_guess: bool
) -> dict[_Declared, _Declared | None]:
    pairs: dict[_Declared, _Declared | None] = {}
    free = after
    likenesses: tuple[Callable[[_Declared], Hashable], ...] = (
        lambda each: (each.key, each.edit, each.parameters),
        lambda each: (each.key, each.edit),
        lambda each: each.key,
    )
    for likeness in likenesses:
        offered = _grouped(free, likeness)
        for each in before:
            if each not in pairs and (found := offered.get(likeness(each))):
                pairs[each] = found.pop(0)
        free = [each for found in offered.values() for each in found]
    old_keys, new_keys = ({each.key for each in side} for side in (before, after))
    lost = (each for each in before if each not in pairs)
    lost = (each for each in lost if each.key not in new_keys or each.file.rules.has_overloads)
    gained = _grouped([each for each in free if each.key not in old_keys and not each.is_constructor], _slot)
    sizes = [{slot: len(found) for slot, found in _grouped(side, _slot).items()} for side in (before, after)]
    for slot, found in _grouped(list(lost), _slot).items():
        for each in found:
            is_alone = sizes[0][slot] == sizes[1].get(slot) == 1
            pairs[each] = other = _renamed(each, gained.get(slot, []), is_alone, may_guess)
            if other:
                gained[slot].remove(other)
    return pairs


def _slot(each: _Declared) -> Hashable:
    return each.edit, each.holders, each.kind


def _grouped(found: list[_Declared], key: Callable[[_Declared], Hashable]) -> dict[Hashable, list[_Declared]]:
    groups: dict[Hashable, list[_Declared]] = defaultdict(list)
    for each in found:
        groups[key(each)].append(each)
    return groups


def _renamed(old: _Declared, offered: list[_Declared], is_alone: bool, may_guess: bool) -> _Declared | None:
    """A wrong guess would rename the uses wrongly, so in doubt the definition counts as gone."""
    if old.is_constructor or old.edit is None:
        return None
    if old.kind == "variable":
        is_bound_again = old.node in old.file.bindings and len(old.file.lookup(old.name, old.node)) > 1
        offered = [] if is_bound_again else offered
    elif is_alone and offered:
        return offered[0]
    if restyled := [each for each in offered if plain_name(each.name) == plain_name(old.name)]:
        return restyled[0]
    words = old.words
    scores = [SequenceMatcher(None, words, each.words).ratio() for each in offered if may_guess]
    best = max(scores, default=0)
    is_clear = best >= (1 if old.kind == "variable" else _SIMILAR) and scores.count(best) == 1
    return offered[scores.index(best)] if is_clear else None


def _old_parameters(old: _Declared, new: _Declared) -> Iterator[Edit]:
    before, after = (parameters_of(each.file.language, each.extent) for each in (old, new))
    if before and after and after.start_byte >= new.node.end_byte:
        yield Edit(*after.byte_range, old.file.of(before))
    elif old.extent.type == new.extent.type and not (before or after):  # the grammar has no node for the list
        text = old.file.text[old.node.end_byte : old.header_end].decode(errors="replace")
        yield Edit(new.node.end_byte, new.header_end, text)


def _masked_lines(file: FileSyntax) -> list[str]:
    """Placeholders lose their numbers, which mean other values in the prompt for another file."""
    return PLACEHOLDER.sub(HIDDEN, Masker().mask(file.text.decode(errors="replace"), file.path)).split("\n")


def _shown(function: _Declared, lines: list[str]) -> str:
    """The lines of its signature, with a decorator that stands right above."""
    first, last = function.node.start_point.row, function.file.position(function.header_end).line
    first -= first > 0 and lines[first - 1].lstrip().startswith("@")
    return textwrap.dedent("\n".join(lines[first : last + 1]))[:_HEADER_CHARACTERS]

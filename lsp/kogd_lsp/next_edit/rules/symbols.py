"""A name as it stood before an edit, and the places that use it."""

from functools import cached_property

from kogd_lsp.documents.document import Position
from kogd_lsp.languages import Language
from kogd_lsp.languages.scopes import NameBinding, ScopeTree
from kogd_lsp.next_edit.syntax import ParsedLines


class Symbol:
    def __init__(self, parsed: ParsedLines, scopes: ScopeTree, binding: NameBinding) -> None:
        self._parsed, self._scopes, self._binding = parsed, scopes, binding
        self.name = binding.name

    @cached_property
    def places(self) -> list[Position]:
        scope = self._binding.scope
        references = (each for each in self._scopes.references(*scope.node.byte_range) if each.name == self.name)
        nodes = [each.node for each in references if (found := self._scopes.resolve(each)) and found.scope is scope]
        nodes += (each.node for each in scope.names[self.name])
        return sorted(self._parsed.start(node) for node in nodes if "shorthand" not in node.type)

    def is_taken(self, name: str) -> bool:
        span = self._binding.scope.node.byte_range
        plain = (each.name for each in self._scopes.references(*span) if each.owner is None)
        return name in plain or any(each.name == name for each in self._scopes.bindings(*span))


def symbol_at(language: Language, parsed: ParsedLines, position: Position) -> Symbol | None:
    if parsed.root is None or (node := parsed.node_at(position)) is None:
        return None
    scopes = ScopeTree(language, parsed.root, parsed.text)
    binding = next(iter(scopes.bindings(node.start_byte, node.end_byte)), None)
    return Symbol(parsed, scopes, binding) if binding and binding.scope.names[binding.name][0] == binding else None

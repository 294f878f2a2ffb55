"""Finds what pytest passes for a parameter of a test or a fixture."""

import re

from tree_sitter import Node

from kogd_lsp.documents import disk
from kogd_lsp.uses.files import ProjectFiles
from kogd_lsp.uses.syntax import FileSyntax


def fixture_results(files: ProjectFiles, file: FileSyntax, parameter: Node) -> list[tuple[FileSyntax, Node]]:
    """What the nearest fixture of that name returns or yields. Empty if the value may come from elsewhere."""
    if not file.has(parameter, "fixture.wanted"):
        return []
    name, function = file.of(parameter), file.bindings[parameter].scope.node
    decorators = file.text[(function.parent or function).start_byte : function.start_byte]
    is_decorated = function.parent is not None and function.parent.type == "decorated_definition"
    is_injected = is_decorated and re.search(rb"(?m)^\s*@(?!pytest\.|fixture\b)", decorators)  # as by `patch`
    if is_injected or re.search(rf"parametrize\([^)]*\b{name}\b".encode(), file.text):
        return []
    folders = (each for each in disk.ancestors(file.path) if disk.relative(f"{each}/_", files.root or "") is not None)
    shared = (files.syntax(path) for each in folders if disk.is_file(path := f"{each}/conftest.py"))
    for home in filter(None, (file, *shared)):
        if named := [each for each in home.bindings.values() if each.name == name and home.has(each.node, "fixture")]:
            if len(named) > 1 or named[0].scope.parent is not None:
                return []
            function = home.functions[named[0].node]
            return [(home, each) for each in home.marked["result"] if home.scopes.scope_of(each).node == function]
        if name in home.scopes.root.names or home.wildcards:  # it may import one
            return []
    return []

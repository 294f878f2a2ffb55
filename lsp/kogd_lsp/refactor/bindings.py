"""The names that an import brings in, however it is spelt."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from kogd_lsp.languages import GO, JAVA, PYTHON, RUST
from kogd_lsp.refactor.source import Source


class Binding(NamedTuple):
    name: str
    origin: tuple[str, ...]
    offset: int


def bindings(source: Source, statement: Node) -> Iterator[Binding]:
    """None for an import of everything, such as an `#include`."""
    if source.language is PYTHON:
        module = statement.child_by_field_name("module_name")
        for item in statement.children_by_field_name("name"):
            words = source.of(item).split()
            yield Binding(words[-1], (source.of(module) if module else "", words[0]), item.start_byte)
    elif source.language is RUST:
        yield from _in_rust(source, statement.child_by_field_name("argument"))
    elif source.language is GO:
        for spec in re.finditer(rb'(?:(?!import\b)\b(\w+) +)?"((?:[^"\n]*/)?([^"\n]+))"', statement.text or b""):
            if spec[1] != b"_":
                yield Binding((spec[1] or spec[3]).decode(), (spec[2].decode(),), statement.start_byte + spec.start())
    elif source.language is JAVA:
        if found := re.fullmatch(r"import ([\w.]+\.(\w+));", source.of(statement)):
            yield Binding(found[2], (found[1],), statement.start_byte)
    elif quoted := re.search(r"""(?:from|require)\W*["'](?:node:)?([^"']+)""", source.of(statement)):
        for node in source.find("identifier", statement):
            is_renamed = re.match(rb" as |:", source.text[node.end_byte : node.end_byte + 4])
            if source.of(node) != "require" and not is_renamed:
                yield Binding(source.of(node), (quoted[1],), node.start_byte)


def _in_rust(source: Source, argument: Node | None) -> Iterator[Binding]:
    pending: list[tuple[Node | None, tuple[str, ...]]] = [(argument, ())]
    while pending:
        node, path = pending.pop()
        if node is None or node.is_extra or node.type == "use_wildcard":
            continue
        if node.type == "use_list":
            pending += ((item, path) for item in reversed(node.named_children))
        elif node.type == "scoped_use_list":
            head = source.of(node).partition("{")[0]
            pending.append((node.child_by_field_name("list"), (*path, *re.findall(r"\w+", head))))
        else:
            path_text, _, alias = source.of(node).partition(" as ")
            origin = (*path, *(word for word in re.findall(r"\w+", path_text) if word != "self"))
            if origin and alias != "_":
                yield Binding(alias or origin[-1], origin, node.start_byte)

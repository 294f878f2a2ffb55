"""Loads a language's grammar and the tree-sitter queries in its folder, each on first use."""

import importlib
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeVar

import tree_sitter

from kogd_lsp.languages.language import Language

Captures = dict[str, list[tree_sitter.Node]]
Item = TypeVar("Item")

_MANY_CHILDREN = 32
_STRUCTURE = ("definitions", "imports", "comments")
_INHERITS = re.compile(r"^; inherits: (\w+)(?:/(\w+))?$", re.MULTILINE)


@cache
def grammar(language: Language) -> tree_sitter.Language:
    module, function = language.grammar.split(":")
    return tree_sitter.Language(getattr(importlib.import_module(module), function)())


@cache
def query(language: Language, *names: str) -> tree_sitter.Query:
    """The folder's `NAME.scm` for each name, compiled as one query. A file that is missing has no patterns.

    As in Neovim, a line such as `; inherits: c` stands for the file of the same name in that language's folder.
    `; inherits: javascript/common` names the file as well.
    """
    folder = language.folder or language.name
    return tree_sitter.Query(grammar(language), "\n".join(_text(folder, name) for name in names))


def matches_in(language: Language, name: str, root: tree_sitter.Node, pause: Callable[[], None]) -> list[Captures]:
    """Of the query `NAME.scm`. `pause` is called often meanwhile."""

    def is_halted(_offset: int) -> bool:
        pause()
        return False

    cursor = tree_sitter.QueryCursor(query(language, name))
    return [match for _, match in cursor.matches(root, progress_callback=is_halted)]


def paced(items: Iterable[Item], pause: Callable[[], None]) -> Iterator[Item]:
    for item in items:
        pause()
        yield item


def captures_at(language: Language, node: tree_sitter.Node) -> Captures:
    """The captures of the definition, import and comment patterns that start exactly at this node.

    Querying one node at a time lets a caller skip function bodies, and lets other threads run in between.
    """
    cursor = tree_sitter.QueryCursor(query(language, *_STRUCTURE))
    cursor.set_max_start_depth(0)
    return cursor.captures(node)


def is_a(language: Language, node: tree_sitter.Node | None, *names: str) -> bool:
    """Whether a pattern that starts at the node has one of these captures."""
    if node is None:
        return False
    found = (_cached_captures_at if node.child_count > _MANY_CHILDREN else captures_at)(language, node)
    return not found.keys().isdisjoint(names)


# A query visits a node's children, and each member of a long class asks about the same body.
_cached_captures_at = lru_cache(maxsize=2)(captures_at)


def ancestors(node: tree_sitter.Node) -> Iterator[tree_sitter.Node]:
    while (parent := node.parent) is not None:
        yield (node := parent)


def captures_in(language: Language, node: tree_sitter.Node, *names: str) -> Captures:
    """The nodes at or below a node that have each of these captures, in the order of the text."""
    found = tree_sitter.QueryCursor(_only(language, names)).captures(node)
    return {
        name: sorted(set(found.get(name, ())), key=lambda each: (each.start_byte, -each.end_byte)) for name in names
    }


def errors_in(language: Language, node: tree_sitter.Node) -> list[tree_sitter.Node]:
    """The syntax errors at or below a node. A hidden token that is missing has no node, so its holder stands for it."""
    return tree_sitter.QueryCursor(_errors(language)).captures(node).get("error", [node]) if node.has_error else []


@cache
def _errors(language: Language) -> tree_sitter.Query:
    return tree_sitter.Query(grammar(language), "[(ERROR) (MISSING)] @error")


@cache
def _only(language: Language, names: tuple[str, ...]) -> tree_sitter.Query:
    """The query with only these captures and the `_helpers` of predicates, since making nodes for the rest is slow."""
    whole = query(language, *_STRUCTURE)
    part = whole.copy()
    for name in map(whole.capture_name, range(whole.capture_count)):
        if name not in names and not name.startswith("_"):
            part.disable_capture(name)
    return part


def _text(folder: str, name: str) -> str:
    path = Path(__file__).parent / folder / f"{name}.scm"
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return _INHERITS.sub(lambda line: _text(line[1], line[2] or name), text)

"""Loads a language's grammar and the tree-sitter queries in its folder, each on first use."""

import importlib
import re
from functools import cache
from pathlib import Path

import tree_sitter

from kogd_lsp.languages.language import Language

Captures = dict[str, list[tree_sitter.Node]]

_INHERITS = re.compile(r"^; inherits: (\w+)$", re.MULTILINE)


@cache
def grammar(language: Language) -> tree_sitter.Language:
    module, function = language.grammar.split(":")
    return tree_sitter.Language(getattr(importlib.import_module(module), function)())


@cache
def query(language: Language, *names: str) -> tree_sitter.Query:
    """The folder's `NAME.scm` for each name, compiled as one query. A file that is missing has no patterns.

    As in Neovim, a line such as `; inherits: c` stands for the file of the same name in that language's folder.
    """
    return tree_sitter.Query(
        grammar(language), "\n".join(_text(language.folder, name) for name in names if language.folder)
    )


def captures_at(language: Language, node: tree_sitter.Node) -> Captures:
    """Of the patterns for definitions, imports and comments that start at this very node.

    Asking about one node at a time lets a reader skip the bodies of functions, and let other threads run in between.
    """
    cursor = tree_sitter.QueryCursor(query(language, "definitions", "imports", "comments"))
    cursor.set_max_start_depth(0)
    return cursor.captures(node)


def _text(folder: Path, name: str) -> str:
    path = folder / f"{name}.scm"
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return _INHERITS.sub(lambda line: _text(Path(__file__).with_name(line[1]), name), text)

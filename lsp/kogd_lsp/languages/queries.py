"""Loads a language's grammar and the tree-sitter queries in its folder, each on first use."""

import importlib
import re
from functools import cache
from pathlib import Path

import tree_sitter

from kogd_lsp.languages.language import Language

_INHERITS = re.compile(r"^; inherits: (\w+)$", re.MULTILINE)


@cache
def grammar(language: Language) -> tree_sitter.Language:
    module, function = language.grammar.split(":")
    return tree_sitter.Language(getattr(importlib.import_module(module), function)())


@cache
def query(language: Language, name: str) -> tree_sitter.Query:
    """The folder's `NAME.scm`, compiled. Where there is no such file, the query matches nothing.

    As in Neovim, a line such as `; inherits: c` stands for the file of the same name in that language's folder.
    """
    return tree_sitter.Query(grammar(language), _text(language.folder, name) if language.folder else "")


def _text(folder: Path, name: str) -> str:
    path = folder / f"{name}.scm"
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return _INHERITS.sub(lambda line: _text(Path(__file__).with_name(line[1]), name), text)

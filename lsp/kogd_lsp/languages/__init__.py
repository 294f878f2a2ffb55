"""What kogd knows of each language. Every folder here is found by itself, so a new language needs no other change.

A folder's `__init__.py` lists the `Language` records that it defines as `LANGUAGES`. Beside it are its tree-sitter
queries, which the modules `definitions`, `imports`, `comments` and `scopes` read. Each lists the captures that it uses.
"""

import importlib
import pkgutil
from pathlib import PurePosixPath

from kogd_lsp.languages.c import C
from kogd_lsp.languages.cpp import CPP
from kogd_lsp.languages.go import GO
from kogd_lsp.languages.java import JAVA
from kogd_lsp.languages.javascript import JAVASCRIPT
from kogd_lsp.languages.language import PLAIN, PROSE, Language, Quote
from kogd_lsp.languages.lua import LUA
from kogd_lsp.languages.python import PYTHON
from kogd_lsp.languages.rust import RUST
from kogd_lsp.languages.typescript import TSX, TYPESCRIPT

__all__ = [
    "CPP",
    "GO",
    "JAVA",
    "JAVASCRIPT",
    "LANGUAGES",
    "LUA",
    "PLAIN",
    "PROSE",
    "PYTHON",
    "RUST",
    "TSX",
    "TYPESCRIPT",
    "C",
    "Language",
    "Quote",
    "language_for",
]

LANGUAGES: tuple[Language, ...] = tuple(
    language
    for module in pkgutil.iter_modules(__path__)
    if module.ispkg
    for language in importlib.import_module(f"{__name__}.{module.name}").LANGUAGES
)


def language_for(path: str, identifier: str = "") -> Language:
    """The editor's word comes first: an unsaved buffer has no extension, and a user may have overridden it."""
    extension = PurePosixPath(path).suffix.lower()
    named = (language for language in (*LANGUAGES, PROSE) if identifier in language.identifiers)
    by_extension = (language for language in (*LANGUAGES, PROSE) if extension in language.extensions)
    return next(named, None) or next(by_extension, PLAIN)

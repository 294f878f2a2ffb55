"""TypeScript, and TSX, which has a grammar of its own."""

from dataclasses import replace
from pathlib import Path

from kogd_lsp.languages.javascript import JAVASCRIPT

TYPESCRIPT = replace(
    JAVASCRIPT,
    name="typescript",
    identifiers=("typescript",),
    extensions=(".ts", ".mts", ".cts"),
    folder=Path(__file__).parent,
    grammar="tree_sitter_typescript:language_typescript",
)

TSX = replace(
    TYPESCRIPT,
    name="tsx",
    identifiers=("typescriptreact", "tsx"),
    extensions=(".tsx",),
    grammar="tree_sitter_typescript:language_tsx",
)

LANGUAGES = (TYPESCRIPT, TSX)

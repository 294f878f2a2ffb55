"""TypeScript, and TSX, which has a grammar of its own."""

from dataclasses import replace

from kogd_lsp.languages.javascript import JAVASCRIPT

TYPESCRIPT = replace(
    JAVASCRIPT,
    name="typescript",
    identifiers=("typescript",),
    extensions=(".ts", ".mts", ".cts"),
    aliases=("tsx",),
    grammar="tree_sitter_typescript:language_typescript",
)

TSX = replace(
    TYPESCRIPT,
    name="tsx",
    identifiers=("typescriptreact", "tsx"),
    extensions=(".tsx",),
    aliases=(),
    folder="typescript",
    grammar="tree_sitter_typescript:language_tsx",
)

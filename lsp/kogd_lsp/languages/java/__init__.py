"""Java."""

from pathlib import Path

from kogd_lsp.languages.language import (
    BLOCK_COMMENT,
    CLOSED,
    DOUBLE_QUOTE,
    SINGLE_QUOTE,
    TERMINATED,
    TRIPLE_QUOTE,
    Language,
)

JAVA = Language(
    name="java",
    identifiers=("java",),
    extensions=(".java",),
    folder=Path(__file__).parent,
    grammar="tree_sitter_java:language",
    imports=("package_declaration", "import_declaration"),
    functions=("method_declaration", "constructor_declaration"),
    containers=("class_declaration", "interface_declaration", "record_declaration", "enum_declaration"),
    line_comment="//",
    quotes=(BLOCK_COMMENT, TRIPLE_QUOTE, DOUBLE_QUOTE, SINGLE_QUOTE),
    finished=TERMINATED,
    final=CLOSED,
)

LANGUAGES = (JAVA,)

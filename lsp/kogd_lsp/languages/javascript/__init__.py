"""JavaScript, with JSX."""

import re
from pathlib import Path

from kogd_lsp.languages.language import BLOCK_COMMENT, CLOSED, DOUBLE_QUOTE, Language, Quote

JAVASCRIPT = Language(
    name="javascript",
    identifiers=("javascript", "javascriptreact"),
    extensions=(".js", ".jsx", ".mjs", ".cjs"),
    folder=Path(__file__).parent,
    grammar="tree_sitter_javascript:language",
    imports=("import_statement",),
    functions=(
        "function_declaration",
        "generator_function_declaration",
        "function_expression",
        "arrow_function",
        "method_definition",
    ),
    containers=("class_declaration", "class"),
    line_comment="(?<![:\\\\])//",  # not the slashes of an address in JSX text
    quotes=(
        BLOCK_COMMENT,
        DOUBLE_QUOTE,
        Quote(r"(?<!\w)'", "'"),  # not an apostrophe in JSX text
        Quote("`", "`", multiline=True, interpolation="${"),
    ),
    # A slash starts a regular expression only where an operand is due.
    opaque=r"(?:^|(?<=[(,=:\[!&|?;])|(?<==>)|(?<=\breturn))\s{0,80}"
    r"/(?![/*>])(?:\\.|\[(?:\\.|[^\]\\]){0,200}+\]|[^/\\\[]){1,400}+/",
    finished=re.compile(r"^(?!@[\w.]+(?:\(\))?$).*(?:[^-+*/=&|?:.]|\+\+|--)$"),
    final=CLOSED,
)

LANGUAGES = (JAVASCRIPT,)

"""Python."""

import re
from pathlib import Path

from kogd_lsp.languages.language import ALWAYS, DOUBLE_QUOTE, NEVER, SINGLE_QUOTE, TRIPLE_QUOTE, Language, Quote

PYTHON = Language(
    name="python",
    identifiers=("python",),
    extensions=(".py", ".pyi", ".pyw"),
    folder=Path(__file__).parent,
    grammar="tree_sitter_python:language",
    imports=("import_statement", "import_from_statement", "future_import_statement"),
    functions=("function_definition",),
    containers=("class_definition",),
    elided_body="...",
    line_comment="#",
    quotes=(TRIPLE_QUOTE, Quote("'''", "'''", multiline=True), DOUBLE_QUOTE, SINGLE_QUOTE),
    opens_block=re.compile(r":$"),
    finished=re.compile(r"^(?!@).*[^:\\]$"),
    final=ALWAYS,
    continuation=re.compile(r"(?:else|elif|except|finally)\b"),
    outdented=NEVER,
    placeholder=re.compile(r"pass\b|\.\.\.|raise NotImplementedError\b"),
)

LANGUAGES = (PYTHON,)

"""C."""

import re
from pathlib import Path

from kogd_lsp.languages.language import BLOCK_COMMENT, CLOSED, DOUBLE_QUOTE, TERMINATED, Language, Quote

_CHARACTER = Quote(r"(?<![0-9A-Fa-f])'|'(?=\\|.')", "'")  # not the separator in 1'000

C = Language(
    name="c",
    identifiers=("c",),
    extensions=(".c",),
    folder=Path(__file__).parent,
    grammar="tree_sitter_c:language",
    imports=("preproc_include",),
    functions=("function_definition",),
    line_comment="//",
    quotes=(BLOCK_COMMENT, DOUBLE_QUOTE, _CHARACTER),
    finished=TERMINATED,
    final=CLOSED,
    outdented=re.compile(r"#|case\b|\w+\s*:(?!:)"),
)

LANGUAGES = (C,)

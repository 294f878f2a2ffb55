"""Go."""

import re
from pathlib import Path

from kogd_lsp.languages.language import BLOCK_COMMENT, DOUBLE_QUOTE, NEVER, SINGLE_QUOTE, Language, Quote

GO = Language(
    name="go",
    identifiers=("go",),
    extensions=(".go",),
    folder=Path(__file__).parent,
    grammar="tree_sitter_go:language",
    imports=("package_clause", "import_declaration"),
    functions=("function_declaration", "method_declaration", "func_literal"),
    line_comment="//",
    quotes=(BLOCK_COMMENT, DOUBLE_QUOTE, SINGLE_QUOTE, Quote("`", "`", multiline=True, escapes=False)),
    finished=re.compile(r"(?:[^-+*/=&|:.]|\+\+|--)$"),
    final=re.compile(r"[^,]$"),
    branching=NEVER,
    continuation=NEVER,
    outdented=re.compile(r"(?:case|default)\b|\w+:\s*(?:$|//)"),
)

LANGUAGES = (GO,)

"""Lua."""

import re
from pathlib import Path

from kogd_lsp.languages.language import BRACKETS, DOUBLE_QUOTE, NEVER, SINGLE_QUOTE, Language, Quote

LUA = Language(
    name="lua",
    identifiers=("lua",),
    extensions=(".lua",),
    folder=Path(__file__).parent,
    grammar="tree_sitter_lua:language",
    imports=(
        '(variable_declaration (_ (expression_list (function_call name: (identifier) @name (#eq? @name "require")))))',
    ),
    functions=("function_declaration", "function_definition"),
    elided_body="... end",
    line_comment="--",
    quotes=(
        Quote(r"--\[(?P<tag>=*)\[", "]{tag}]", multiline=True, escapes=False, comment=True),
        Quote(r"\[(?P<tag>=*)\[", "]{tag}]", multiline=True, escapes=False),
        DOUBLE_QUOTE,
        SINGLE_QUOTE,
    ),
    brackets={**BRACKETS, "function": "end", "if": "end", "do": "end", "repeat": "until"},
    finished=re.compile(r"(?<![-+*/=.])(?<!\band)(?<!\bor)$"),
    final=re.compile(r"end$"),
    branching=NEVER,
    continuation=re.compile(r"(?:and|or|do|then)\b|[.:]"),
    outdented=re.compile(r"(?:else|elseif)\b|::"),
)

LANGUAGES = (LUA,)

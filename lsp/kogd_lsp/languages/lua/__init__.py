"""Lua."""

import re
from collections.abc import Iterator

from kogd_lsp.languages.import_rules import NEVER, Import, ImportRules, importing
from kogd_lsp.languages.language import BRACKETS, DOUBLE_QUOTE, SINGLE_QUOTE, Language, Quote
from kogd_lsp.languages.use_rules import UseRules


def _read_import(match: re.Match[str]) -> Iterator[Import]:
    stem = match["module"].replace(".", "/")
    yield importing("above", [f"{stem}.lua", f"{stem}/init.lua"], match["bound"] or "")


_IMPORT_RULES = ImportRules(
    first_line=re.compile(r".*require"),
    statement=re.compile(r"""(?P<bound>[^=\n]*=)?[^\n]*?\brequire[ (,]*["'](?P<module>[\w./-]+)["']"""),
    read=_read_import,
    source_folders=("src", "lib", "lua", "include"),
)

LUA = Language(
    name="lua",
    identifiers=("lua",),
    extensions=(".lua",),
    grammar="tree_sitter_lua:language",
    use_rules=UseRules(
        import_statement='require "{}"', checks_arguments=False, may_omit_arguments=True, method_operator=":"
    ),
    elided_body="... end",
    import_rules=_IMPORT_RULES,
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

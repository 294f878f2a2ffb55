"""SQL, in any dialect that the grammar can follow."""

import re

from kogd_lsp.languages.import_rules import NEVER
from kogd_lsp.languages.language import BLOCK_COMMENT, Language, Quote
from kogd_lsp.languages.refactor_rules import SELECTIONS_ONLY

_BODY_QUOTES = dict.fromkeys(("as $$", "AS $$", "do $$", "DO $$"), "$$")  # what these enclose is code
# No grammar follows every dialect. This takes a definition through its first bracket, and a function's result.
_DEFINITION = re.compile(
    r"""^[ \t]*+create (?:\w+ ){0,3}?(?:table|view|type|function|procedure) (?:if not exists )?"""
    r"""(?:["`\[]?[\w@]++["`\]]?\.){0,2}["`\[]?(?P<name>\w++)["`\]]?"""
    r"(?:\s*+\((?:[^();]|\([^();]{0,80}+\)){0,500}+\))?(?:\s+returns (?:setof )?[\w.]++(?: ?\([^();]{0,200}+\))?)?",
    re.IGNORECASE | re.MULTILINE,
)

SQL = Language(
    name="sql",
    identifiers=("sql", "mysql", "postgres", "plsql", "sqlite"),
    extensions=(".sql",),
    aliases=("mysql", "postgres", "postgresql", "plsql", "sqlite"),
    grammar="tree_sitter_sql:language",
    elided_body="...",
    ignores_case=True,
    global_definition=_DEFINITION,
    refactor_rules=SELECTIONS_ONLY,
    line_comment="--",
    quotes=(
        BLOCK_COMMENT,
        Quote(r"\$(?P<tag>[A-Za-z_]*)\$", "${tag}$", multiline=True, escapes=False),
        Quote("'", "'", escapes=False),
        Quote('"', '"', escapes=False),
    ),
    opaque=r"(?i:\bbegin(?: ?;| (?:tran|work|deferred|immediate|exclusive))|\bend (?:if|loop|while|repeat)\b)",
    brackets={"(": ")", "[": "]", "BEGIN": "END", "CASE": "END", "begin": "end", "case": "end"} | _BODY_QUOTES,
    finished=re.compile(r";$|^(?:GO|/|\\.*)$"),
    final=re.compile(";$"),
    branching=NEVER,
    continuation=NEVER,
    outdented=re.compile(r"(?i:else|elsif|exception|when)\b"),
)

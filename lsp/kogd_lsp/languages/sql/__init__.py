"""SQL, in any dialect that the grammar can follow."""

import re

from kogd_lsp.languages.import_rules import NEVER, OWN_FOLDER, ImportRules
from kogd_lsp.languages.language import BLOCK_COMMENT, Language, Quote
from kogd_lsp.languages.refactor_rules import SELECTIONS_ONLY

_BODY_QUOTES = dict.fromkeys(("as $$", "AS $$", "do $$", "DO $$"), "$$")  # what these enclose is code

SQL = Language(
    name="sql",
    identifiers=("sql", "mysql", "postgres", "plsql", "sqlite"),
    extensions=(".sql",),
    aliases=("mysql", "postgres", "postgresql", "plsql", "sqlite"),
    grammar="tree_sitter_sql:language",
    elided_body="...",
    import_rules=ImportRules(implicit=(OWN_FOLDER,), package_file=re.compile(r".*\.sql")),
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

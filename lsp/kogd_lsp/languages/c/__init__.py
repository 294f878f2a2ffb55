"""C."""

import re
from collections.abc import Iterator
from pathlib import Path

from kogd_lsp.languages.import_rules import Import, ImportRules
from kogd_lsp.languages.language import BLOCK_COMMENT, CLOSED, DOUBLE_QUOTE, TERMINATED, Language, Quote

_CHARACTER = Quote(r"(?<![0-9A-Fa-f])'|'(?=\\|.')", "'")  # not the separator in 1'000


def _read_import(match: re.Match[str]) -> Iterator[Import]:
    if match["quote"] == '"' or "/" in match["path"]:
        yield Import("above", (match["path"],), takes_all=True)


_IMPORT_RULES = ImportRules(
    first_line=re.compile(r"#\s*include|using\b"),
    statement=re.compile(r'#\s*include\s*(?P<quote>["<])(?P<path>[^">\n]+)[">]'),
    read=_read_import,
    passes_on=re.compile(r"\.(?:h|hh|hpp|hxx|cuh)$"),
)

C = Language(
    name="c",
    identifiers=("c",),
    extensions=(".c",),
    folder=Path(__file__).parent,
    grammar="tree_sitter_c:language",
    import_rules=_IMPORT_RULES,
    line_comment="//",
    quotes=(BLOCK_COMMENT, DOUBLE_QUOTE, _CHARACTER),
    finished=TERMINATED,
    final=CLOSED,
    outdented=re.compile(r"#|case\b|\w+\s*:(?!:)"),
)

LANGUAGES = (C,)

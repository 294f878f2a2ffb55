"""C."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kogd_lsp.languages.import_rules import Import, ImportRules
from kogd_lsp.languages.language import BLOCK_COMMENT, C_LIKE, DOUBLE_QUOTE, Quote
from kogd_lsp.languages.refactor_rules import RefactorRules

_CHARACTER = Quote(r"(?<![0-9A-Fa-f])'|'(?=\\|.')", "'")  # not the separator in 1'000
# The grammar reads `class API Box {...}`, and a namespace or type below a line such as `LIB_BEGIN`, as one function.
_HIDING_MACRO = re.compile(
    rb"(?m)^[A-Z_][A-Z0-9_]+(?=\s+(?:inline )?(?:namespace|class|struct|template)\b(?![^{;<]*\())"
    rb"|(?:(?<=\bclass )|(?<=\bstruct ))[A-Z_][A-Z0-9_]+(?= +(?!final\b)\w+(?: final)?\s*[:{])"
)


def _read_import(match: re.Match[str]) -> Iterator[Import]:
    if match["quote"] == '"' or "/" in match["path"]:
        yield Import("above", (match["path"],), takes_all=True)


_IMPORT_RULES = ImportRules(
    first_line=re.compile(r"#\s*include|using\b"),
    statement=re.compile(r'#\s*include\s*(?P<quote>["<])(?P<path>[^">\n]+)[">]'),
    read=_read_import,
    passes_on=re.compile(r"\.(?:h|hh|hpp|hxx|cuh)$"),
)

C = replace(
    C_LIKE,
    name="c",
    identifiers=("c",),
    extensions=(".c",),
    aliases=("h",),
    grammar="tree_sitter_c:language",
    import_rules=_IMPORT_RULES,
    refactor_rules=RefactorRules(
        hiding_macros=_HIDING_MACRO,
        has_false_errors=True,
        declaration_types=re.compile(r"assignment|declaration$|^preproc_(?:function_)?def$|^type_|_definition$"),
    ),
    quotes=(BLOCK_COMMENT, DOUBLE_QUOTE, _CHARACTER),
    outdented=re.compile(r"#|case\b|\w+\s*:(?!:)"),
)

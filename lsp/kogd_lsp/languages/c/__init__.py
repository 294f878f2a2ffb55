"""C."""

import re
from collections.abc import Iterator
from dataclasses import replace

from kogd_lsp.languages.c.preprocessor import find_hidden_text
from kogd_lsp.languages.import_rules import Import, ImportRules
from kogd_lsp.languages.language import BLOCK_COMMENT, C_LIKE, DOUBLE_QUOTE, Quote
from kogd_lsp.languages.refactor_rules import CONDITION_LINE, GrammarGap, RefactorRules
from kogd_lsp.languages.use_rules import UseRules

_CHARACTER = Quote(r"(?<![0-9A-Fa-f])'|'(?=\\|.')", "'")  # not the separator in 1'000
# A macro may take a type, as `va_arg(list, char *)` and `container_of(node, struct item, link)` do.
_GAPS = (
    GrammarGap(re.compile(rb"\bva_arg ?\([^,;\n]+, *([\w *]+)\)"), b"_"),
    GrammarGap(re.compile(rb"[(,]\s*((?:struct|union|enum|unsigned|const) [\w *]+)(?=[,)])"), b"_"),
    GrammarGap(re.compile(rb"\b[A-Z_][A-Z0-9_]+\((?:[^(),;]*,)*? *\w+( ?\*+)(?=[,)])")),
)


def _read_import(match: re.Match[str]) -> Iterator[Import]:
    if match["quote"] == '"' or "/" in match["path"]:
        yield Import("above", (match["path"],), takes_all=True)
    else:  # elsewhere, a file named like a system header is not the one that is meant
        yield Import("above", (f"include/{match['path']}",), takes_all=True)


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
    use_rules=UseRules(other_users=re.compile(r"\.(?:inc|inl|mm?|S)$"), text_is_code=True),
    import_rules=_IMPORT_RULES,
    refactor_rules=RefactorRules(
        find_hidden_text=find_hidden_text,
        condition_line=CONDITION_LINE,
        gaps=_GAPS,
        has_false_errors=True,
        declaration_types=re.compile(r"assignment|declaration$|^preproc_(?:function_)?def$|^type_|_definition$"),
    ),
    quotes=(BLOCK_COMMENT, DOUBLE_QUOTE, _CHARACTER),
    outdented=re.compile(r"#|case\b|\w+\s*:(?!:)"),
)

"""CSS. What other files take from a style sheet is its custom properties, animations and classes."""

import re
from collections.abc import Iterator

from kogd_lsp.languages.import_rules import NEVER, Import, ImportRules, importing
from kogd_lsp.languages.language import BLOCK_COMMENT, DOUBLE_QUOTE, SINGLE_QUOTE, Language
from kogd_lsp.languages.refactor_rules import SELECTIONS_ONLY


def _read_import(match: re.Match[str]) -> Iterator[Import]:
    yield importing("beside", [match["path"]], "*")


CSS = Language(
    name="css",
    identifiers=("css",),
    extensions=(".css",),
    grammar="tree_sitter_css:language",
    global_definition=re.compile(
        r"^[ \t]*+(?:@keyframes +|\w*\.(?=[A-Za-z_])|(?=--[\w-]++:))(?P<name>[\w-]++)", re.MULTILINE
    ),
    import_rules=ImportRules(
        first_line=re.compile("@import"),
        statement=re.compile(r"""@import +(?:url\()?["']?(?P<path>[\w./-]+\.css)"""),
        read=_read_import,
    ),
    refactor_rules=SELECTIONS_ONLY,
    quotes=(BLOCK_COMMENT, DOUBLE_QUOTE, SINGLE_QUOTE),
    finished=re.compile("[;}]$"),
    final=re.compile("[;}]$"),
    branching=NEVER,
    continuation=NEVER,
    outdented=NEVER,
)

"""JavaScript, with JSX."""

import re
from collections.abc import Iterator

from kogd_lsp.languages.import_rules import Import, ImportRules, importing
from kogd_lsp.languages.language import BLOCK_COMMENT, C_LIKE, DOUBLE_QUOTE, Language, Quote
from kogd_lsp.languages.refactor_rules import RefactorRules

_IMPORTED_EXTENSIONS = (".ts", ".tsx", ".d.ts", ".js", ".jsx", ".mjs", ".cjs", ".mts", ".cts")


def _read_import(match: re.Match[str]) -> Iterator[Import]:
    specifier = match["from"] or match["required"]
    stem = re.sub(r"\.[cm]?[jt]sx?$", "", specifier).rstrip("/")
    words = match["names"] or match["bound"] or "*"
    if specifier.startswith("."):
        stems = [stem, f"{stem}/index"]
    elif "/" in stem:  # an alias such as `@/lib/api`, or a package of the same repository
        stem = re.sub(r"^[@~#$][\w-]*/", "", stem)
        stems = [stem, f"{stem}/index", f"{stem}/src/index"]
    else:
        return
    paths = [each + extension for each in stems for extension in _IMPORTED_EXTENSIONS]
    yield importing("beside" if specifier.startswith(".") else "above", paths, words)


_IMPORT_RULES = ImportRules(
    works_unnamed=re.compile(r"::(?:React|h)$"),  # which JSX calls
    first_line=re.compile(r"import|export [*{]|.*(?:require|import)\("),
    statement=re.compile(
        r"""(?:import|export)\b(?P<names>[\w\s{},*$]*?)(?:\bfrom\s*+)?["'](?P<from>[^"'\n]+)["']"""
        r"""|(?P<bound>[^=\n]*+=)?[^\n]*?\b(?:require|import)\(["'](?P<required>[^"'\n]+)["']"""
    ),
    read=_read_import,
    redundant=re.compile("^node:"),
    passes_on=re.compile(r"/index(?:\.d)?\.[cm]?[jt]sx?$"),
)

JAVASCRIPT = Language(
    name="javascript",
    identifiers=("javascript", "javascriptreact"),
    extensions=(".js", ".jsx", ".mjs", ".cjs"),
    aliases=("node", "nodejs"),
    grammar="tree_sitter_javascript:language",
    import_rules=_IMPORT_RULES,
    refactor_rules=RefactorRules(
        constructors=("constructor",),
        default_import=re.compile(r"(?<=\Aimport )([\w$]+), *(?=[{*])"),
        import_list=re.compile(r",\s*\{[^}]*\}"),
    ),
    line_comment="(?<![:\\\\])//",  # not the slashes of an address in JSX text
    quotes=(
        BLOCK_COMMENT,
        DOUBLE_QUOTE,
        Quote(r"(?<!\w)'", "'"),  # not an apostrophe in JSX text
        Quote("`", "`", multiline=True, interpolation="${"),
    ),
    # A slash starts a regular expression only where an operand is due.
    opaque=r"(?:^|(?<=[(,=:\[!&|?;])|(?<==>)|(?<=\breturn))\s{0,80}"
    r"/(?![/*>])(?:\\.|\[(?:\\.|[^\]\\]){0,200}+\]|[^/\\\[]){1,400}+/",
    finished=re.compile(r"^(?!@[\w.]+(?:\(\))?$).*(?:[^-+*/=&|?:.]|\+\+|--)$"),
    final=C_LIKE.final,
)

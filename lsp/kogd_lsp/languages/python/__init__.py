"""Python."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from kogd_lsp.languages.import_rules import Import, ImportRules, importing
from kogd_lsp.languages.language import ALWAYS, DOUBLE_QUOTE, NEVER, SINGLE_QUOTE, TRIPLE_QUOTE, Language, Quote


def _read_import(match: re.Match[str]) -> Iterator[Import]:
    listed = re.sub(r"#.*", "", match["names"])
    entries = [entry for entry in listed.strip("() ").replace("\\", " ").split(",") if entry.strip()]
    dots, module = match["dots"] or "", (match["module"] or "").replace(".", "/")
    base = posixpath.join("../" * (len(dots) - 1), module)
    # A name after `from` may be a module itself.
    stems = [(posixpath.join(base, entry.split()[0].replace(".", "/")), entry) for entry in entries]
    for stem, words in [(base, listed), *stems] if dots or module else stems:
        paths = [f"{stem}.py", f"{stem}.pyi"] if stem.rpartition("/")[2] else []
        yield importing("beside" if dots else "above", [*paths, posixpath.join(stem, "__init__.py")], words)


_IMPORT_RULES = ImportRules(
    works_unnamed=re.compile(r"^__future__::"),
    first_line=re.compile(r"(?:from|import)\b"),
    statement=re.compile(
        r"(?:from[ \t]+(?P<dots>\.*+)(?P<module>[\w.]*+)[ \t]+)?import\b[ \t]*+(?P<names>\([^)]*+|(?:\\\n|[^\n;])*+)"
    ),
    read=_read_import,
    passes_on=re.compile(r"/__init__\.pyi?$"),
    package_marker="__init__.py",  # inside a package, `import types` does not mean the `types.py` beside it
)

PYTHON = Language(
    name="python",
    identifiers=("python",),
    extensions=(".py", ".pyi", ".pyw"),
    folder=Path(__file__).parent,
    grammar="tree_sitter_python:language",
    elided_body="...",
    import_rules=_IMPORT_RULES,
    line_comment="#",
    quotes=(TRIPLE_QUOTE, Quote("'''", "'''", multiline=True), DOUBLE_QUOTE, SINGLE_QUOTE),
    opens_block=re.compile(r":$"),
    finished=re.compile(r"^(?!@).*[^:\\]$"),
    final=ALWAYS,
    continuation=re.compile(r"(?:else|elif|except|finally)\b"),
    outdented=NEVER,
    placeholder=re.compile(r"pass\b|\.\.\.|raise NotImplementedError\b"),
)

LANGUAGES = (PYTHON,)

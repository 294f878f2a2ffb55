"""Reads a file's imports, in any language.

In a syntax tree, they are the nodes that the language's `imports.scm` captures as `@import`. Where they lead is read
from the text, by the language's `ImportRules`: the edited file is half typed, and may be too long to parse after each
key.
"""

from collections.abc import Callable, Sequence

from tree_sitter import Node

from kogd_lsp.document import plain
from kogd_lsp.languages.import_rules import Import
from kogd_lsp.languages.language import Language
from kogd_lsp.languages.queries import captures_at

MAX_IMPORTS = 200
_STATEMENT_LINES = 100
_LINE_CHARACTERS = 400


def is_import(language: Language, statement: Node) -> bool:
    return "import" in captures_at(language, statement)


def read_imports(language: Language, lines: Sequence[str], pause: Callable[[], None]) -> tuple[Import, ...]:
    rules = language.import_rules
    found: dict[Import, None] = {}
    for number, line in enumerate(lines):
        if number % 64 == 0:
            pause()
        if not rules.first_line.match(line.lstrip("\ufeff \t"), 0, _LINE_CHARACTERS):
            continue
        pause()
        text = plain("".join(each[:_LINE_CHARACTERS] for each in lines[number : number + _STATEMENT_LINES]))
        if match := rules.statement.match(text.lstrip(" \t")):
            found |= dict.fromkeys(rules.read(match))
        if len(found) >= MAX_IMPORTS:
            break
    return tuple(found)[:MAX_IMPORTS]

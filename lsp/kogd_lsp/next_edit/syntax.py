"""The questions about syntax that rules and filters share."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from tree_sitter import Node

from kogd_lsp.documents.document import Position
from kogd_lsp.languages import Language
from kogd_lsp.languages.parsing import parse
from kogd_lsp.languages.queries import grammar
from kogd_lsp.languages.use_rules import names

_NEVER_NAMES = names(  # constants, and keywords that begin no statement
    """
    None True False null nil true false undefined this self super and as case catch chan default do done dyn elif else
    elseif elsif end ensure except extends finally implements in instanceof is mut or range ref rescue then throws until
    when where
    """
)

Pause = Callable[[], None]  # called often during long work, which it may end by raising


class ParsedLines:
    """A file's lines from `first_line` on. `root` is None without a grammar, or past the parser's limits."""

    def __init__(self, language: Language, lines: Sequence[str], pause: Pause, first_line: int = 0) -> None:
        self._lines, self._first_line, self.text = lines, first_line, "".join(lines).encode()
        tree = parse(language, self.text, pause=pause)
        self.root = tree.root_node if tree else None

    def node_at(self, position: Position) -> Node | None:
        """The smallest node that holds the character there."""
        row = position.line - self._first_line
        column = len(self._lines[row][: position.column].encode())
        point, end = (row, column), (row, column + 1)
        return self.root.descendant_for_point_range(point, end) if self.root else None

    def start(self, node: Node) -> Position:
        return self._position(*node.start_point)

    def end(self, node: Node) -> Position:
        return self._position(*node.end_point)

    def of(self, node: Node) -> str:
        return self.text[node.start_byte : node.end_byte].decode(errors="replace")

    def _position(self, row: int, column_bytes: int) -> Position:
        head = "".join(self._lines[row : row + 1]).encode()[:column_bytes]
        return Position(self._first_line + row, len(head.decode(errors="ignore")))


def parses(language: Language, lines: Sequence[str], pause: Pause) -> bool:
    if check := language.refactor_rules.compiler_error:
        return check("".join(lines)) is None
    root = ParsedLines(language, lines, pause).root
    return root is not None and not root.has_error


def top_level_lines(lines: Sequence[str], first: int, last: int) -> range:
    """The unindented block around these lines, as far as indentation tells. It parses much sooner than its file."""
    starts = (number for number in range(first, -1, -1) if _starts_block(lines[number]))
    stops = (number for number in range(last + 1, len(lines)) if _starts_block(lines[number]))
    return range(next(starts, 0), next(stops, len(lines)))


def _starts_block(line: str) -> bool:
    return line[:1].isalpha() and not line.startswith(("end", "else", "elif", "except", "finally"))


def _is_keyword(language: Language, word: str) -> bool:
    """Grammars read a keyword as a name wherever it cannot be a keyword, so a parse does not tell."""
    return bool(language.grammar) and grammar(language).id_for_node_kind(word, False) is not None


@lru_cache(maxsize=64)
def is_reserved(language: Language, word: str) -> bool:
    """Whether it cannot name a variable. Many keywords can, such as TypeScript's `type` and Python's `match`."""
    if word in _NEVER_NAMES:
        return _is_keyword(language, word) or grammar(language).id_for_node_kind(word.lower(), True) is not None
    if not _is_keyword(language, word):
        return False
    node = ParsedLines(language, [f"{word}.a()"], lambda: None).node_at(Position(0, 0))
    return node is None or "identifier" not in node.type

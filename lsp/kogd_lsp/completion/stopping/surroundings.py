"""The text around the cursor, as the filters see it. Properties are lazy, so that they do not delay the request."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache, cached_property, reduce
from itertools import pairwise

from kogd_lsp.documents.document import indent_width
from kogd_lsp.languages import Language
from kogd_lsp.languages.scanner import MAX_LINE_CHARACTERS, Scanner, State, scanner_for, state_after

_NEAR_LINES = 64
_NEAR_CHARACTERS = 8192
_ALIGNED = re.compile(r" \S|\s+\*")  # such as the lines of a block comment, which say nothing of the style


class CursorSurroundings:
    def __init__(self, language: Language, prefix: tuple[str, ...], typed: str, after: str) -> None:
        earlier, newline, line = typed.rpartition("\n")
        self.typed, self.after = line[-MAX_LINE_CHARACTERS:], after[:_NEAR_CHARACTERS]
        self.language, self.scanner = language, scanner_for(language)
        self._prefix = (*prefix, earlier + newline) if newline else prefix
        self.rest = self.after.partition("\n")[0].rstrip()

    @cached_property
    def above(self) -> State:
        """The scanner's state before the cursor's line."""
        state = reduce(lambda state, part: state_after(self.scanner, state, part), self._prefix, State())
        return self.scanner.recover(state, self.typed)

    @cached_property
    def onward_scanner(self) -> Scanner:
        """Scans the model's text. Without a grammar, brackets end with their line unless the cursor is inside one."""
        in_bracket = self.typed.rstrip().endswith(("(", "[", "{")) or self.rest.lstrip().startswith((")", "]", "}"))
        is_code = in_bracket and not self.language.prose
        return _spanning_scanner(self.language) if is_code and not self.language.multiline_brackets else self.scanner

    @cached_property
    def lines_above(self) -> list[str]:
        """Up to `_NEAR_LINES` lines before the cursor's."""
        return "".join(self._prefix[-3:])[-_NEAR_CHARACTERS:].rsplit("\n", _NEAR_LINES + 1)[-_NEAR_LINES - 1 : -1]

    @cached_property
    def lines_below(self) -> list[str]:
        return self.after.split("\n", _NEAR_LINES + 1)[1 : _NEAR_LINES + 1]

    @cached_property
    def first_line_below(self) -> str:
        """The first that is not blank. It may be a comment."""
        return next(filter(str.strip, self.lines_below), "")

    @cached_property
    def in_text(self) -> bool:
        """Whether the cursor is in a string or a comment."""
        scanned = self.scanner.scan(self.scanner.begin_line(self.above, self.typed), self.typed)
        return scanned.in_comment or scanned.state.in_quote

    @cached_property
    def in_empty_string(self) -> bool:
        return self.rest.startswith(("'", '"', "`")) and self.typed.endswith(self.rest[0]) and self.in_text

    @cached_property
    def indent_character(self) -> str:
        """The first character of the nearest indented line, above the cursor if there is one. Empty if unknown."""
        lines = (self.typed, *reversed(self.lines_above), *self.lines_below)
        return next((line[0] for line in lines if line[:1] in (" ", "\t") and not _ALIGNED.match(line)), "")

    @cached_property
    def has_tabs(self) -> bool:
        return any(line.startswith("\t") for line in (self.typed, *self.lines_above, *self.lines_below))

    @cached_property
    def indent_step(self) -> int:
        """The columns by which this file indents a block, or 0 if the lines near by do not show it."""
        steps = Counter(
            indent_width(line) - indent_width(header)
            for lines in (self.lines_above, self.lines_below)
            for header, line in pairwise(filter(str.strip, lines))
            if indent_width(line) > indent_width(header)
            and not (header.endswith((",", "\\")) or _ALIGNED.match(line) or _ALIGNED.match(header))
        )
        return steps.most_common(1)[0][0] if steps else 0


@cache
def _spanning_scanner(language: Language) -> Scanner:
    return Scanner(replace(language, multiline_brackets=True))


def leading_blanks(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]

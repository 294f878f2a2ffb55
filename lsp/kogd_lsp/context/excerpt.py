"""Reads some lines of a file with patterns, in time that is linear in their length.

A parser takes 20 times as long, which a jump of the cursor cannot wait for, and loses its way in half-typed code.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from kogd_lsp.document import plain
from kogd_lsp.languages import Language, Quote

_ENTRY_CHARACTERS = 1000
_CODE = r"""[^"'`/#\[rR-]++"""  # no string or comment starts with any of the other characters
_CLOSER = re.compile(r"\n([ \t]*+)(?:\}|end\b)([;,)]{0,4})")
_REST_OF_IMPORT = r"(?:\\\n|[^\n({]|\([^()]*+\)|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\n"

Entry = dict[int, str]  # text by the number of the line where it starts; shown whole or not at all


class _Block(NamedTuple):
    header: re.Match[str]
    row: int
    end: int  # where the next line that is no deeper starts
    end_row: int


class Excerpt:
    """Some lines of the file, read as if they stood together."""

    def __init__(self, language: Language, lines: list[str], numbers: list[int]) -> None:
        self._language, self._lines, self._numbers = language, lines, numbers
        self._openings: dict[int, int] = {}  # by row: the row that opens the string or comment that it starts in
        # Each row follows a line end, since a search for one is far quicker than a search for `^`.
        self._code = "\n" + self._without_text(plain("".join([lines[number] for number in numbers])))

    def text_start(self, number: int) -> int:
        """The first line of the string or comment that this line starts inside; otherwise the line itself."""
        row = bisect_left(self._numbers, number)
        is_inside = row in self._openings and self._numbers[row : row + 1] == [number]
        return self._numbers[self._openings[row]] if is_inside else number

    def imports(self, end: int) -> Iterator[Entry]:
        """Those that end above line `end`."""
        row = position = 0
        for match in _import_pattern(self._language).finditer(self._code):
            row += self._code.count("\n", position, match.start())
            position = match.start()
            numbers = self._numbers[row : row + match[1].count("\n")]
            if numbers[-1] < end:
                yield {number: plain(self._lines[number]) for number in numbers}

    def signatures(self, end: int) -> Iterator[Entry]:
        """The outermost functions that end above line `end`, nearest first, each inside the classes that hold it."""
        end_row = bisect_left(self._numbers, end)
        for function, containers in reversed(list(self._functions(end_row))):
            if function.header.end() - function.header.start() > _ENTRY_CHARACTERS:
                continue
            rows: list[int] = []
            for block in containers:
                rows += range(block.row, block.row + block.header[0].count("\n"))
                rows += [block.end_row] * (self._closer(block) is not None and block.end_row < end_row)
            entry = {self._numbers[row]: plain(self._lines[self._numbers[row]]) for row in rows}
            yield entry | {self._numbers[function.row]: self._signature(function)}

    def _without_text(self, text: str) -> str:
        """Empties the lines that start inside a string or comment."""
        pieces, row, copied, counted = [], 0, 0, 0
        for match in _text_pattern(self._language).finditer(text):
            start, end = match.span("text")
            if not (line_ends := text.count("\n", start, end)):
                continue
            row += text.count("\n", counted, start)
            self._openings |= dict.fromkeys(range(row + 1, row + line_ends + 1), row)
            pieces += [text[copied : text.index("\n", start)], "\n" * line_ends]
            row, counted, copied = row + line_ends, end, text.find("\n", end) % (len(text) + 1)
        return "".join([*pieces, text[copied:]])

    def _functions(self, end_row: int) -> Iterator[tuple[_Block, list[_Block]]]:
        code, pattern = self._code, _header_pattern(self._language)
        containers: list[_Block] = []
        row = counted = position = 0
        while header := pattern.search(code, position):
            row += code.count("\n", counted, header.start())
            counted = header.start()
            if row >= end_row:
                return
            following = _block_end_pattern(len(header["indent"])).search(code, header.end())
            end = following.start() if following else len(code)
            block = _Block(header, row, end, row + code.count("\n", counted, end))
            containers = [each for each in containers if each.end > counted]
            position = header.end()
            if self._language.container_header.match(code, header.end("indent"), position):
                containers = [*containers, block]
            elif "(" in header[0]:
                position = end
                if block.end_row + (self._closer(block) is not None) <= end_row:
                    yield block, containers

    def _signature(self, function: _Block) -> str:
        header = function.header[0][1:].removesuffix("{").rstrip()
        closer = self._closer(function) or ""
        return f"{header} {self._language.elided_body}{closer}\n"

    def _closer(self, block: _Block) -> str | None:
        """If a line of its own closes the block: what stands after the closing word, such as a semicolon."""
        closer = _CLOSER.match(self._code, block.end)
        return closer[2] if closer and closer[1] == block.header["indent"] else None


@cache
def _text_pattern(language: Language) -> re.Pattern[str]:
    """Skips code, short strings and line comments, up to the next string or comment that may span lines."""
    patterns = {quote: _quote_pattern(quote, f"tag{number}") for number, quote in enumerate(language.quotes)}
    long = [pattern for quote, pattern in patterns.items() if quote.multiline]
    short = [pattern for quote, pattern in patterns.items() if not quote.multiline]
    opens_long = "|".join(quote.opener.replace("?P<tag>", "?:") for quote in language.quotes if quote.multiline)
    skipped = "|".join([*short, rf"{language.line_comment}[^\n]*+", "."])
    return re.compile(rf"(?:{_CODE}|(?!{opens_long})(?:{skipped}))*+(?P<text>{'|'.join(long)}|\Z)", re.DOTALL)


def _quote_pattern(quote: Quote, tag: str) -> str:
    closer = re.escape(quote.closer).replace(r"\{tag\}", f"(?P={tag})")
    line_end, escape = ("" if quote.multiline else r"\n"), (r"\\.|" if quote.escapes else "")
    inside = rf"[^\\{re.escape(quote.closer[0])}{line_end}]++|{escape}(?!{closer})" + (
        f"[^{line_end}]" if line_end else "."
    )
    return f"{quote.opener.replace('<tag>', f'<{tag}>')}(?:{inside})*+(?:{closer})?"


@cache
def _import_pattern(language: Language) -> re.Pattern[str]:
    return re.compile(rf"\n(?=((?:{language.import_start}){_REST_OF_IMPORT}))")


@cache
def _header_pattern(language: Language) -> re.Pattern[str]:
    return re.compile(rf"\n(?P<indent>[ \t]{{0,40}}+)(?:{language.block_header})")


@lru_cache(maxsize=64)
def _block_end_pattern(indent_characters: int) -> re.Pattern[str]:
    """Comments, directives and labels may stand left of their block."""
    return re.compile(rf"\n[ \t]{{0,{indent_characters}}}+(?![\s#]|//|/\*|--|(?!try)\w+:\n)")

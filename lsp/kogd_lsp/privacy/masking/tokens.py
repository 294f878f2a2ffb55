"""Tokenizes code in any language into literals, words, brackets and operators.

A parser cannot be used: the text may be in any language or format, unfinished, or a window that begins anywhere.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kogd_lsp.privacy.masking.shapes import Span

REACH_LINES = 16  # how far below a name its statement is followed
REACH_CHARACTERS = 2000

_PREFIX = r"(?:r#+|u8|[bBrRuULNfF@$]{1,2})?"
_LITERALS = (
    r"""(?<== )''(?P<nix>\w[^\r\n']*+)(?:'')?""",
    rf"""{_PREFIX}(?P<long>"{{3}}|'{{3}}|`|(?<=@)"(?=\r?\n))(?P<lines>(?:\\.|(?!(?P=long))[^\\])*+)(?P=long)?""",
    rf"""{_PREFIX}(?<![&<])(?P<quote>["'])(?P<line>(?:\\\r\n|\\.|(?!(?P=quote))[^\\\r\n])*+)(?P=quote)?#*""",
    r"""\\+"(?P<escaped>[^\r\n\\"]*+)(?:\\+")?""",  # as in JSON inside a string
    r"""\[(?P<level>=*)\[(?![\s"'\[]*["'\[\]])(?P<bracketed>(?:(?!\](?P=level)\]|\[\[).)*+)(?:\]=*\])?""",  # Lua
    # Ruby, Perl and Elixir. `%(name)s` is a template.
    r"""(?:%[qQw]|(?<=[=>] )%(?=\((?!\w+\)s))|\bqq?|~[sS])[(\[{](?P<percent>[^\r\n)\]}]*+)[)\]}]?""",
    r"""<<[<~-]?["']?(?P<tag>[A-Z_]+)["']?[^\n]{0,40}\n(?P<here>.*?)(?:^[ \t]*(?P=tag)\b|\Z)""",
    r"""[\u201c\u2018](?P<curly>[^\r\n\u201d\u2019]*+)[\u201d\u2019]?""",
)
_CONTENTS = ("line", "lines", "escaped", "bracketed", "percent", "here", "curly", "nix")
_TOKEN = re.compile(
    rf"[ \t]*+(?:(?P<literal>{'|'.join(_LITERALS)})|(?P<word>[\w$@]+(?:'(?=[a-z]\w?\b)\w+)?)"
    r"|(?P<comment>(?<=\s)(?:#|//|--)[ \t][^\r\n]*+|/\*[^\r\n]{0,200}?\*/)"
    r"|(?P<newline>\\?\r?\n\s*+)|(?P<opener>[(\[{])|(?P<closer>[)\]}])|(?P<separator>[,;])"
    r"|(?P<operator><<?-|->|::|\?[.:]|(?:\|\||\?\?|[:?!=+.]{0,2})=[=>]?|\|\||\?\?|&&|.))",
    re.DOTALL | re.MULTILINE,
)
_LINE_OF_TEXT = re.compile(r"[^\s\\](?:[^\r\n]*[^\s\\])?")


class CodeToken(NamedTuple):
    kind: str  # the name of a group of `_TOKEN`
    text: str
    start: int
    end: int
    content: Span = (0, 0)  # of a literal, between its quotes


NO_TOKEN = CodeToken("", "", 0, 0)


def tokens(text: str, start: int, end: int) -> Iterator[CodeToken]:
    """Yields tokens, except comments, up to `end` or for at most `REACH_CHARACTERS` and `REACH_LINES`."""
    limit = min(start + REACH_CHARACTERS, end)
    lines, position = 0, start
    while lines <= REACH_LINES and (match := _TOKEN.match(text, position, limit)):
        kind, position = match.lastgroup or "", match.end()
        if kind == "literal":
            content = next(span for group in _CONTENTS if (span := match.span(group))[0] >= 0)
            yield CodeToken(kind, match[kind], match.start(kind), position, content)
        elif kind != "comment":
            yield CodeToken(kind, match[kind], match.start(kind), position)
        lines += match[0].count("\n")


def content_lines(text: str, literal: CodeToken) -> list[Span]:
    """What to mask of a literal: each of its lines without its indentation, so that the text keeps its shape."""
    start, end = literal.content
    if "\n" not in text[start:end] and "\r" not in text[start:end]:
        return [(start, end)]
    return [line.span() for line in _LINE_OF_TEXT.finditer(text, start, end)][:REACH_LINES]

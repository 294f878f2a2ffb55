"""Finds credentials by a sensitive name in their statement, call or element, as in `password = "..."`."""

import re
from collections.abc import Iterator
from itertools import pairwise

from kogd_lsp.privacy.masking.bare_values import NOT_A_VALUE, bare_value
from kogd_lsp.privacy.masking.names import LINE_REACH, Certainty, SensitiveName, sensitive_names
from kogd_lsp.privacy.masking.preceding import preceding_literals, statement_start
from kogd_lsp.privacy.masking.records import heads_record, record_values
from kogd_lsp.privacy.masking.shapes import Span, looks_random
from kogd_lsp.privacy.masking.statements import NamedStatement
from kogd_lsp.privacy.masking.tokens import REACH_CHARACTERS, CodeToken, content_lines

# Each statement is read from its name on. To keep the cost linear in a text full of names, all statements share a
# budget of tokens, which grows by one with each character.
_MOST_TOKENS = 200
_LEAST_TOKENS = 8
_MOST_SAVED_TOKENS = 2000
_DIGIT_OR_LONG_WORD = re.compile(
    r"""[0-9](?:(?<=[A-Za-z][0-9])|(?<=[A-Za-z]\S[0-9])|\S?[A-Za-z])|["'`=:] ?[A-Za-z-]{12,}+(?![\w.(])"""
)
_LONG_VALUE = 300
_INTERPOLATION = re.compile(r"[$#]?\{[^{}]*\}")
_FORMATTED = re.compile(r"[rR]?[fF$]|`")
_DEFAULT_IN_TEMPLATE = re.compile(r"\$\{[\w.-]+:[-=]?([^\s${}]++)\}?")
_DEFAULT_IN_TAG = re.compile(r"""[\w *.\[\]]{1,80}+`[^`\n]{0,200}?(?i:default):"([^"\n]++)""")  # of a field in Go
# Arguments that say how a value is made, and what `typeof` is compared with.
_NO_PART_OF_VALUE = re.compile(
    r"(?i:none|null|utf-?\d+\w*|ascii|latin-?1|hex|base64(?:url)?|sha-?\d+|md5|strict|ignore|replace|string|undefined)|--.*"
)
_SHORT_LITERAL = re.compile(r"""(["'`])([^\s"'`]{8,100}+)(?=\\?\1)""")
_WORD = re.compile(r"""[^\s"'`<>=:,;|*(){}\[\]]{8,100}+""")
_REST_OF_LITERAL = re.compile(r"""[^\r\n"'`]++""")  # for one that runs past the search range
_NEXT_LINE = re.compile(rf"\n[ \t]*+(\.|(?i:values)\b|get\b)?[^\n]{{0,{LINE_REACH}}}")
_CARRIED_ON = re.compile(r"(?<=\S)\\\r?\n[ \t]*+(\S++)")
_COMMENT = re.compile(r"(?:^|\s)(?:#|//|/?\*|--|<!--)\s")
_NAME_IN_CAPITALS = re.compile(r"[A-Z]+(?:_[A-Z]+)+")


def named_credentials(text: str, *, is_configuration: bool) -> Iterator[Span]:
    """In a configuration file a word without quotes is a value. In code it is far more often a variable."""
    covered = searched = position = 0
    allowance = _MOST_SAVED_TOKENS
    for name in sensitive_names(text):
        if name.start < covered:
            continue
        if name.certainty < Certainty.SURE and not _may_be_near_credential(text, name):
            continue
        allowance, position = min(allowance + name.start - position, _MOST_SAVED_TOKENS), name.start
        max_tokens = max(min(allowance, _MOST_TOKENS), _LEAST_TOKENS)
        statement = NamedStatement(text, name, max_tokens)
        allowance = max(allowance - max_tokens + statement.tokens_left, 0)
        spans = list(_literals(text, name, statement))
        candidates = list(record_values(text, name, is_configuration=is_configuration))
        bare = bare_value(text, name.start, name.end, is_configuration)
        if bare and not any(each.kind == "literal" and each.start == bare.start(1) for each in statement.given):
            candidates += _bare_pieces(text, bare)
            # A short value is searched again for names, as in `key=password=...`. To do so for all would be quadratic.
            covered = bare.end(1) if len(bare[1]) > _LONG_VALUE else covered
        if tag := _DEFAULT_IN_TAG.match(text, name.end):
            candidates.append(tag.span(1))
        for start, end in candidates:
            if name.holds_credential(text[start:end]) and not NOT_A_VALUE.fullmatch(text, start, end):
                spans.append((start, end))
        if name.certainty > Certainty.VAGUE and name.end > searched:
            line_end = text.find("\n", name.end, name.end + LINE_REACH)
            searched = min(name.end + LINE_REACH, len(text)) if line_end < 0 else line_end
            spans += _elsewhere_in_line(text, name, (statement_start(text, name), searched), is_configuration)
        covered = max([covered, *(end for start, end in spans if end - start > _LONG_VALUE)])
        yield from spans


def _bare_pieces(text: str, bare: re.Match[str]) -> list[Span]:
    """The spans of an unquoted value: only the default in `${NAME:default}`, and any continuation line."""
    if default := _DEFAULT_IN_TEMPLATE.fullmatch(text, *bare.span(1)):
        return [default.span(1)]
    rest = _CARRIED_ON.match(text, bare.end(1) - 1)
    return [bare.span(1), rest.span(1)] if rest else [bare.span(1)]


def _may_be_near_credential(text: str, name: SensitiveName) -> bool:
    """A quick test that spares most of the work for names such as `key` and `token`, which some code is full of."""
    return bool(_DIGIT_OR_LONG_WORD.search(text, max(name.start - LINE_REACH, 0), name.end + 2 * LINE_REACH))


def first_open_name(text: str, *, is_configuration: bool) -> SensitiveName | None:
    """The first name whose value may go on after the end of the text."""
    for name in sensitive_names(text):
        if heads_record(text, name, is_configuration=is_configuration):
            return name
        if NamedStatement(text, name, _MOST_TOKENS).is_open:
            return name
    return None


def _literals(text: str, name: SensitiveName, statement: NamedStatement) -> Iterator[Span]:
    given = [*preceding_literals(text, name), *statement.given]
    pieces = [piece for literal in given for piece in _fixed_pieces(text, name, literal)]
    values = [text[start:end] for start, end in pieces]
    # A value that is joined from short pieces looks like a credential only as a whole.
    is_list = any("," in text[one[1] : other[0]] for one, other in pairwise(pieces))
    is_joined = len(values) > 1 and not is_list and looks_random(whole := "".join(values))
    for piece, value in zip(pieces, values, strict=True):
        if name.holds_credential(value) or (is_joined and value and name.holds_credential(whole)):
            rest = _REST_OF_LITERAL.match(text, piece[1]) if piece[1] >= name.end + REACH_CHARACTERS else None
            yield piece[0], rest.end() if rest else piece[1]
    for start, end in (literal.content for literal in statement.others):
        if name.stands_beside_credential(text[start:end]):
            yield start, end


def _fixed_pieces(text: str, name: SensitiveName, literal: CodeToken) -> list[Span]:
    """The parts of a literal that belong to the value, without interpolations, separators and other names."""
    start, end = literal.content
    value = text[start:end]
    if default := _DEFAULT_IN_TEMPLATE.fullmatch(text, start, end):
        return [default.span(1)]
    if (_FORMATTED.match(literal.text) or "${" in value or "#{" in value) and _INTERPOLATION.search(value):
        fixed = _WORD.finditer(_INTERPOLATION.sub(lambda variable: " " * len(variable[0]), value))
        return [(start + word.start(), start + word.end()) for word in fixed if name.stands_beside_credential(word[0])]
    if "typeof " in text[name.line_start : name.start] and _NO_PART_OF_VALUE.fullmatch(value):
        return []
    if text[start - 2 : start] in ('("', "('", ' "', " '") and text[max(start - 3, 0)] != "=":  # an argument or an item
        is_name = _NAME_IN_CAPITALS.fullmatch(value) and text[start - 3] != ":"
        if is_name or _NO_PART_OF_VALUE.fullmatch(value):
            return []
    is_separator = len(value) == 1 and not value.isalnum() and literal.end > end and value in ":-_./ ,"
    return [] if is_separator else content_lines(text, literal)


def _elsewhere_in_line(text: str, name: SensitiveName, line: Span, is_configuration: bool) -> Iterator[Span]:
    """What looks like a credential anywhere in the name's line, as in `check("...", password)` or in a comment."""
    before = text[name.line_start : name.start]
    is_in_comment = _COMMENT.search(before)
    # A comment describes the line below it, and a method chain, a getter or an SQL insert continues there.
    below = _NEXT_LINE.match(text, line[1])
    end = below.end() if below and (below[1] or _COMMENT.match(before.lstrip())) else line[1]
    for literal in _SHORT_LITERAL.finditer(text, line[0], end):
        if name.stands_beside_credential(literal[2]) and not re.search(r"[=:]", literal[2].rstrip("=")):
            yield literal.span(2)
    if is_configuration or is_in_comment or name.text.startswith("-"):
        for word in _WORD.finditer(text, *line):
            value = word[0].rstrip(".")
            if not value.islower() and word.start() != name.start and name.stands_beside_credential(value):
                yield word.start(), word.start() + len(value)

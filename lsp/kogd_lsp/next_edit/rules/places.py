"""Describes a place in the text by features, such as the tokens beside it and the call around it."""

import re
from collections.abc import Sequence

from kogd_lsp.documents.document import Position, indentation_of
from kogd_lsp.languages import Language
from kogd_lsp.languages.definitions import kind_of
from kogd_lsp.languages.queries import ancestors
from kogd_lsp.next_edit.hunks import TOKEN, Hunk, text_between
from kogd_lsp.next_edit.syntax import ParsedLines, Pause, top_level_lines

Features = frozenset[tuple[str, str]]

WORD = re.compile(r"\w+")
_SIDE_TOKENS = 3
_BRACKET_LINES = 6  # how far up the bracket around a place is looked for
_STRING = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`""")
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


def features_of(language: Language, lines: Sequence[str], hunk: Hunk) -> Features:
    start, end = hunk.start, hunk.end
    if start.column == 0 and all(text.endswith("\n") for text in (hunk.old, hunk.new) if text):
        above, below = lines[start.line - 1] if start.line else "", lines[end.line]
        beside = {"left 1": above.strip(), "right 1": below.strip(), "whole lines": ""}
        beside |= {"above": indentation_of(above) + above.strip()[-1:], "below": indentation_of(below)}
        return frozenset(beside.items())
    head, tail = lines[start.line][: start.column], lines[end.line][end.column :]
    left, right = _tokens(head)[::-1], _tokens(tail)
    features = {"first": "".join(left[-1:]), "text": _kind_of_text(language, head), **_bracket_around(lines, start)}
    for side, tokens, touching in (("left", left, head[-1:]), ("right", right, tail[:1])):
        padded = [*tokens, *[""] * _SIDE_TOKENS][:_SIDE_TOKENS]
        features |= {f"{side} {distance}": token for distance, token in enumerate(padded, 1)}
        features[f"kind {side}"] = "word" if WORD.match(padded[0]) else "sign"
        features[f"opens {side}"] = str(padded[0] in ("(", "[", "<"))
        features[f"dot {side}"] = str(padded[0] == ".")
        features[f"blank {side}"] = str(touching.isspace())
    return frozenset(features.items())


def syntax_around(language: Language, lines: Sequence[str], hunk: Hunk, pause: Pause) -> str:
    """What takes a parse to see: a comment or string of several lines, and whether a new `await` may stand there."""
    block = top_level_lines(lines, hunk.start.line, hunk.start.line)
    parsed = ParsedLines(language, lines[block.start : block.stop], pause, block.start)
    if parsed.root is not None and parsed.root.has_error:  # an unindented line of a string may have begun the block
        parsed = ParsedLines(language, lines, pause)
    if (node := parsed.node_at(hunk.start)) is None:
        return ""
    if parsed.start(node).line < hunk.start.line and re.search("comment|string|heredoc", node.type):
        return "text"
    function = next((each for each in ancestors(node) if kind_of(language, each) == "function"), None)
    if function and "await" in WORD.findall(hunk.new) and "await" not in WORD.findall(hunk.old):
        return "" if "async" in WORD.findall(parsed.of(function).partition("(")[0]) else "synchronous"
    return ""


def is_balanced(lines: Sequence[str], start: Position, end: Position) -> bool:
    return sum(_DEPTH.get(token, 0) for token in _tokens(_STRING.sub("", text_between(lines, start, end)))) == 0


def _tokens(text: str) -> list[str]:
    return [token for token in TOKEN.findall(text) if not token.isspace()]


def _kind_of_text(language: Language, head: str) -> str:
    """Whether the end of a line's head is in code, in a string or in a comment, as far as that line tells."""
    code = _STRING.sub("", head)
    if (language.line_comment and language.line_comment in code) or code.lstrip().startswith(("* ", "/*")):
        return "comment"
    return "string" if any(quote in code for quote in "\"'`") else "code"


def _bracket_around(lines: Sequence[str], position: Position) -> dict[str, str]:
    text = text_between(lines, Position(max(position.line - _BRACKET_LINES, 0), 0), position)
    depth, commas = 0, 0
    tokens = ["", "", *_tokens(_STRING.sub('""', text))]
    for index in range(len(tokens) - 1, 1, -1):
        depth += _DEPTH.get(tokens[index], 0)
        commas += depth == 0 and tokens[index] == ","
        if depth > 0 and tokens[index] != "{":
            call = {"callee": tokens[index - 1], "before callee": tokens[index - 2], "argument": str(commas)}
            return {"bracket": tokens[index], **call}
        if depth > 0:
            break
    return {"bracket": ""}

"""The edits that an editor makes while someone retypes the bodies of a file's functions."""

import ast
import random
from collections.abc import Iterator
from dataclasses import dataclass

_BODY_LINES = range(4, 25)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_FOLLOWING_LINES = 4

Point = tuple[int, int]


@dataclass(frozen=True)
class Keystroke:
    start: Point
    end: Point
    text: str
    cursor: Point  # after the edit
    upcoming: str  # the real text from the cursor on, to a little past the function's end
    starts_line: bool = False


def retyping(text: str, seed: int) -> Iterator[Keystroke]:
    """Clears one body after another, in a seeded order, and types each back. Enter indents the new line as the file
    has it, a bracket brings its closer, and a closer is typed over."""
    lines = text.split("\n")
    bodies = [body for node in ast.walk(ast.parse(text)) if (body := _body_lines(node, lines))]
    random.Random(seed).shuffle(bodies)
    for first, last in bodies:
        yield from _retype(lines, first, last)


def _body_lines(node: ast.AST, lines: list[str]) -> tuple[int, int] | None:
    """The first and last line of a function's code, after its docstring."""
    if not isinstance(node, ast.FunctionDef) or node.end_lineno is None:
        return None
    statements = node.body[1:] if ast.get_docstring(node) is not None else node.body
    if not statements or node.end_lineno - statements[0].lineno + 1 not in _BODY_LINES:
        return None
    first = statements[0].lineno - 1
    return None if lines[first][: statements[0].col_offset].strip() else (first, node.end_lineno - 1)


def _retype(lines: list[str], first: int, last: int) -> Iterator[Keystroke]:
    body = "\n".join(lines[first : last + 1])
    whole = "\n".join(lines[first : last + 1 + _FOLLOWING_LINES])
    offset = _indent(body)
    cursor = (first, offset)
    yield Keystroke(cursor, (last, len(lines[last])), "", cursor, whole[offset:], starts_line=True)
    closers: list[str] = []
    while offset < len(body):
        key, start, end = body[offset], cursor, cursor
        if key == "\n":
            key += body[offset + 1 : offset + 1 + _indent(body[offset + 1 :])]
        offset += len(key)
        cursor = (start[0] + 1, len(key) - 1) if key[0] == "\n" else (start[0], start[1] + 1)
        if closers and key == closers[-1]:
            end = (start[0], start[1] + len(closers.pop()))
        elif key in _CLOSERS and _is_closed(body[offset - 1 :]):
            closers.append(_CLOSERS[key])
            key += closers[-1]
        yield Keystroke(start, end, key, cursor, whole[offset:], starts_line=key[0] == "\n")


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip(" \t"))


def _is_closed(text: str) -> bool:
    """Whether the bracket that the text starts with is properly closed, unlike many in strings and comments."""
    due: list[str] = []
    for character in text:
        if character in _CLOSERS:
            due.append(_CLOSERS[character])
        elif character in _CLOSERS.values() and (character != due.pop() or not due):
            return not due and character == _CLOSERS[text[0]]
    return False

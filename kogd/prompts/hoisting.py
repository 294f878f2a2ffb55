"""Shows the code below the cursor to a model without FIM, by moving definitions above the cursor.

Definitions from below are moved up, to just before the definition that holds the cursor. The model then takes them as
written already, so it calls them and does not repeat them. The text above that place stays in the prefix cache, and
typing moves nothing. Structure is read from indentation, because the code round a cursor rarely parses.
"""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence

_LEVELS = 2  # the file's own definitions, and the members of the class that holds the cursor
_REACH_CHARACTERS = 32_000
_LONG_DEFINITION_LINES = 24
_KEPT_LINES = 12  # of a long definition

_DEFINITION = re.compile(
    r"""(?!(?:if|else|elif|for|while|switch|match|case|try|catch|except|with|do|return|await|raise|assert|not)\b)(?:
        (?:[\w()]+\ ){0,4}(?:def|class|fn|func|function|struct|enum|interface|trait|impl)[ *<]
      | (?:export\ |pub\ )?type\ \w
      | [\w<>\[\],:*&~ ]{1,120}\(.{0,400}\{$       # a function of the C family, or a JavaScript method
      | (?:[\w<>\[\]:*&]+\ ){1,6}[*&]*[\w:~]+\(.{0,400}[^;]$  # the same, with its brace on a later line
    )""",
    re.VERBOSE,
)
_CONSTANT = re.compile(r"_?[A-Z][A-Z0-9_]* ?[:=]|(?:export |pub )?(?:const|static) |#define ")
_PREAMBLE = re.compile(r"@|#(?!define|include|if|else|endif)|//|/\*|\*|--|template\b")  # decorators and comments
_TAIL = re.compile(
    r"[{})\]]|(?:end|where|else|elif|elseif|except|catch|finally)\b|\"\"\"|'''"
)  # at a statement's own indent, yet a part of it
_LABEL = re.compile(r"#|//|--|(?:public|protected|private):")  # may stand left of the block that holds it


def hoist_definitions(
    prefix: Sequence[str], typed: str, suffix: str, room_characters: int, user: str = ""
) -> Sequence[str]:
    """The prefix's parts, with definitions from the suffix between them. The nearest have first claim to the room."""
    below = suffix.partition("\n")[2][:_REACH_CHARACTERS]
    if not below.strip():
        return prefix
    lines = ("".join(prefix) + typed).split("\n")
    places = _places(lines)
    parts = list(prefix)
    texts = _definitions(below, tuple(places), room_characters, user)
    for line_number, text in zip(places.values(), texts, strict=True):
        if text:
            _insert(parts, sum(map(len, lines[:line_number])) + line_number, text)
    return parts


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def _places(lines: list[str]) -> dict[int, int]:
    """For the outermost statements round the last line, inner first: the indent, and the line to insert before."""
    headers = [len(lines) - 1]
    indent = _indent(lines[-1])
    for number in range(len(lines) - 2, -1, -1):
        if not indent:
            break
        head = lines[number].lstrip()
        if head and _indent(lines[number]) < indent and not (_TAIL.match(head) or _LABEL.match(head)):
            headers.append(number)
            indent = _indent(lines[number])
    return {_indent(lines[number]): _paragraph_start(lines, number) for number in headers[-_LEVELS:]}


def _paragraph_start(lines: list[str], number: int) -> int:
    """Keeps a statement together with its decorators and comments, and with the plain statements just above it."""
    indent = _indent(lines[number])
    while number and (head := lines[number - 1].lstrip()):
        if not (head[0] == "*" or (_indent(lines[number - 1]) == indent and not _TAIL.match(head))):
            break
        number -= 1
    return number


@functools.lru_cache(maxsize=64)
def _definitions(below: str, indents: tuple[int, ...], room_characters: int, _user: str) -> tuple[str, ...]:
    """The text to insert for each of the indents, which descend. `_user` keeps users apart in the cache."""
    lines = below.removesuffix("\n").split("\n")
    texts = []
    for indent in indents:
        level = list(itertools.takewhile(functools.partial(_stays_within, indent), lines))
        lines = lines[len(level) :]
        kept = []
        for statement, header in _statements(level, indent):
            head = statement[header].strip()
            if _DEFINITION.match(head) or (not indent and _CONSTANT.match(head)):
                text = _shortened(statement, header) + ("\n\n" if indent else "\n\n\n")
                if text.strip() and len(text) <= room_characters:
                    room_characters -= len(text)
                    kept.append(text)
        texts.append("".join(kept))
    return tuple(texts)


def _stays_within(indent: int, line: str) -> bool:
    return not line.strip() or _indent(line) >= indent or _LABEL.match(line.lstrip()) is not None


def _statements(lines: list[str], indent: int) -> Iterator[tuple[list[str], int]]:
    """Each statement at this indent with what leads up to it, and the index in that of its first line of code."""
    start, header = None, None
    for number, line in enumerate(lines):
        head = line.lstrip()
        if not head and header is None:
            start = None
        if not head or _indent(line) != indent or _TAIL.match(head):
            continue
        if start is not None and header is not None:
            yield lines[start:number], header - start
            start = header = None
        start = number if start is None else start
        header = None if _PREAMBLE.match(head) else number
    if start is not None and header is not None:
        yield lines[start:], header - start


def _shortened(lines: list[str], header: int) -> str:
    """A short definition whole, or the first statements of one that is long or cut off. Empty if there are none."""
    whole = "\n".join(lines).rstrip()
    if whole.count("\n") - header < _LONG_DEFINITION_LINES and _is_closed(whole):
        return whole
    margin = lines[header][: _indent(lines[header])]
    body = [n for n in range(header + 1, len(lines)) if lines[n].strip() and _indent(lines[n]) > len(margin)]
    body_indent = min((_indent(lines[number]) for number in body), default=0)
    cuts = [
        number
        for previous, number in itertools.pairwise(body)
        if _indent(lines[number]) == body_indent
        and not (_TAIL.match(lines[number].lstrip()) or _PREAMBLE.match(lines[previous].lstrip()))
    ]
    # Only a long docstring or signature puts the cut beyond the lines that are usually kept.
    near = [cut for cut in cuts if cut - header <= _KEPT_LINES]
    for cut in [*reversed(near), *cuts[len(near) : len(near) + _LONG_DEFINITION_LINES]]:
        text = "\n".join(lines[:cut]).rstrip()
        if text.count("{") > text.count("}"):
            text += f"\n{margin}}}"
        elif whole.endswith(f"\n{margin}end"):
            text += f"\n{margin}end"
        if _is_closed(text):
            return text
    return ""


def _is_closed(text: str) -> bool:
    """An open bracket or string would swallow the code that follows it."""
    pairs = ("()", "[]", "{}")
    balanced = all(text.count(opener) <= text.count(closer) for opener, closer in map(tuple, pairs))
    return balanced and not any(text.count(quote) % 2 for quote in ('"""', "'''")) and not text.endswith(":")


def _insert(parts: list[str], offset: int, text: str) -> None:
    """Splits only the part that holds the offset, so that the others keep their cached tokens."""
    for index, part in enumerate(parts):
        if offset < len(part):
            parts[index : index + 1] = part[:offset], text, part[offset:]
            return
        offset -= len(part)
    if not offset:  # otherwise the place lies in the typed text
        parts.append(text)

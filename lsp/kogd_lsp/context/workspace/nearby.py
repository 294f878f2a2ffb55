"""Reads the names around the cursor. It uses patterns, since the text is unfinished and a keystroke is waiting."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from kogd_lsp.documents.document import Document, Position, indent_width

_LINE_CHARACTERS = 200
_BINDING_LINES = 200
_HEADER_LINES = 1500
_MOST_HEADERS = 4
_USE = re.compile(r"(\.|->|:)?([^\W\d]\w*)")
_FROM_HYPHEN = re.compile(r"-[\w-]*\w")  # a pattern that starts with a literal is found much faster
_LAST_WORD = re.compile(r"\b\w*+\Z")
_OWN_OBJECT = ("self", "this", "super", "cls", "Self")
_CLASS_HEADER = re.compile(r"\b(?:class|impl|extension|object)\b")
# The name before the last `.`, `->` or `::`, which may be called or indexed.
_RECEIVER = re.compile(r"(\w+)(?:\([^()]*\)|\[[^\[\]]*\])?[?!]?(?:\.|->|::?)\w*\Z")


def keys_in(text: str) -> Iterator[str]:
    """The keys of `RelatedFiles.by_name` that a text asks for, in its order. Hyphenated ones come first."""
    return chain(_hyphenated(text), _keys(dict.fromkeys(_USE.findall(text))))


def count_keys(lines: Sequence[str], pause: Callable[[], None]) -> Counter[str]:
    """For a whole file, on the index's thread."""
    counts: Counter[str] = Counter()
    for text in parts_of(lines, pause):
        counts.update(chain(_hyphenated(text), _keys(_USE.findall(text))))
    return counts


def parts_of(lines: Sequence[str], pause: Callable[[], None]) -> Iterator[str]:
    for start in range(0, len(lines), 64):
        pause()
        yield "\n".join(line[:400].rstrip() for line in lines[start : start + 64])


def _hyphenated(text: str) -> Iterator[str]:
    """Names such as those of CSS and the shell."""
    for match in _FROM_HYPHEN.finditer(text):
        first_word = _LAST_WORD.search(text, max(match.start() - 40, 0), match.start())
        yield (first_word[0] if first_word else "") + match[0]


def _keys(uses: Iterable[tuple[str, str]]) -> Iterator[str]:
    for access, name in uses:
        yield name
        if access:
            yield f".{name}"


def keys_near(document: Document, cursor: Position, above: int, below: int) -> Iterator[str]:
    """The nearest first."""
    lines = document.lines
    if receiver := _receiver(document, cursor):
        yield f"{receiver}."
    own = lines[cursor.line][max(cursor.column - _LINE_CHARACTERS, 0) : cursor.column + _LINE_CHARACTERS]
    numbers = [
        *range(max(cursor.line - above, 0), cursor.line),
        *range(cursor.line + 1, min(cursor.line + below + 1, len(lines))),
    ]
    numbers.sort(key=lambda number: cursor.line - number if number < cursor.line else 3 * (number - cursor.line))
    yield from keys_in("\n".join([own, *(lines[number][:_LINE_CHARACTERS] for number in numbers)]))


def receiver_keys(document: Document, cursor: Position) -> list[str]:
    """What may give the type of `u` in `u.`: the name itself, and the names where it was last declared or assigned."""
    if not (name := _receiver(document, cursor)):
        return []
    if name in _OWN_OBJECT:
        return list(keys_in("".join(filter(_CLASS_HEADER.search, _headers(document, cursor)))))
    keys = [f"{name}.", name, f".{name}"]
    # `u = make()`, `u: User` and `u *User`; then `User u` and `open() as u`.
    binding = re.compile(rf"\b{name}(?:(?:, \w+)? ?:?=(?!=)| ?: | [*\[\]]*[A-Z]| in )|[\w>\]] [*&]*{name} ?[,;):]")
    for line in reversed(document.lines[max(cursor.line - _BINDING_LINES, 0) : cursor.line]):
        if name in line and (match := binding.search(line, 0, _LINE_CHARACTERS)):
            after, before = line[match.start() : _LINE_CHARACTERS], line[: match.start() + 1]
            own_type = list(keys_in(before))[-2:] if not match[0].startswith(name) else []
            return [*keys, *own_type, *keys_in(after)]
    return keys


def header_keys(document: Document, cursor: Position) -> Iterator[str]:
    """The names in the headers that enclose the cursor, such as parameters' types and base classes."""
    return keys_in("".join(_headers(document, cursor)[-_MOST_HEADERS:]))


def _headers(document: Document, cursor: Position) -> list[str]:
    width, headers = indent_width(document.lines[cursor.line][:_LINE_CHARACTERS]), list[str]()
    deeper = " " * width, "\t" * -(-width // 4)
    for line in reversed(document.lines[max(cursor.line - _HEADER_LINES, 0) : cursor.line]):
        if not width:
            break
        if not line.startswith(deeper) and line.lstrip()[:1].isalpha() and indent_width(line) < width:
            width = indent_width(line)
            deeper = " " * width, "\t" * -(-width // 4)
            headers.append(line[:_LINE_CHARACTERS])
    return headers


def _receiver(document: Document, cursor: Position) -> str:
    match = _RECEIVER.search(document.lines[cursor.line][max(cursor.column - 80, 0) : cursor.column])
    return match[1] if match else ""

"""Refuses a rewrite of many lines that silently drops some, as a model does with an entry in a long list."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from tree_sitter import Node

from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.rewrite import answer_parser, instructions
from kogd_lsp.refactor.source import Source, Span, starting_in

_WORD = re.compile(r"\w+")
_MAY_LOSE = re.compile(r"(?i)duplicat|\b(?:dedup|clean|tidy|translat|unused|prun)")
# Words that code may shed on its way to another file.
_SHED = re.compile(r"self|cls|this|private|protected|internal|static|local|const|function|def")
_LOST_WORDS_SHARE = 0.05


class _Line(NamedTuple):
    row: int
    words: tuple[str, ...]


def refuse_dropped_text(original: str, code: str, instruction: str) -> None:
    """For a language that we do not parse. A line may change into any other, but may not go without one."""
    for lost, added in _losses(original, code, instruction):
        if len(lost) > added:
            raise _refusal(lost[-1])


def refuse_dropped_statements(source: Source, lines: Span, code: str, instruction: str) -> None:
    """For module-level statements among others, and the entries of a table. A function may simply grow shorter."""
    pieces, top, rows = answer_parser.pieces_in(source, lines), source.line_number(lines[0]), set[int]()
    for piece in (each for each in pieces if not each.definition):
        first, last = (source.line_number(each) - top for each in piece.node.byte_range)
        span = piece.node.byte_range
        if piece.name and not source.definitions_in(span) and not source.captured("callback", *span):
            rows.update(range(first, last + 1))
        elif len(pieces) > 1:
            rows.add(first)
    rows -= {source.line_number(each.start_byte) - top for each in _own_line_comments(source, lines)}
    for lost, added in _losses(source.between(*lines), code, instruction) if rows else ():
        dropped = [each for each in lost if each.row in rows]
        if len(dropped) > added and not (added and instructions.exchanges(instruction)):
            raise _refusal(dropped[-1])


def _own_line_comments(source: Source, span: Span) -> Iterator[Node]:
    return (each for each in starting_in(source.all_of("comment"), *span) if source.starts_line(each.start_byte))


def refuse_lost_in_move(original: str, kept: str, instruction: str) -> None:
    """`kept` is the code that takes the original's place, together with that of the file to which it moves."""
    if not instructions.only_moves(instruction):
        return
    words, present = dict.fromkeys(_WORD.findall(original)), {*_WORD.findall(f"{kept} {instruction}")}
    lost = [each for each in words if each not in present and not _SHED.fullmatch(each)]
    if len(lost) > _LOST_WORDS_SHARE * len(words):
        raise RefusalError("the file that it moves to has not received all of it, so it stays here")


def _losses(original: str, code: str, instruction: str) -> Iterator[tuple[list[_Line], int]]:
    """For each stretch that differs, the lines whose words have not come back anywhere, and how many lines are new."""
    if instructions.shortens(instruction) or instructions.REMOVAL.search(instruction) or _MAY_LOSE.search(instruction):
        return
    before, after = _lines(original), _lines(code)
    matcher = SequenceMatcher(None, [each.words for each in before], [each.words for each in after], autojunk=False)
    changes = [each[1:] for each in matcher.get_opcodes() if each[0] != "equal"]
    new_words = {word for *_, first, stop in changes for line in after[first:stop] for word in line.words}
    for old_first, old_stop, first, stop in changes:
        yield [each for each in before[old_first:old_stop] if not new_words.issuperset(each.words)], stop - first


def _lines(text: str) -> list[_Line]:
    found = (_Line(row, tuple(_WORD.findall(line))) for row, line in enumerate(text.split("\n")))
    return [each for each in found if each.words]


def _refusal(line: _Line) -> RefusalError:
    return RefusalError(f"the answer leaves out the code's line {line.row + 1}; if that is meant, say 'remove'")

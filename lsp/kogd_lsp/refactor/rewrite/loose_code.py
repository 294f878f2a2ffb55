"""Refuses what a model puts beside a statement or into a new file unasked, which is most often a usage example."""

import re

from kogd_lsp.refactor import statements
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.identifiers import tokens
from kogd_lsp.refactor.rewrite import answer_parser, instructions
from kogd_lsp.refactor.rewrite.answer_parser import Piece
from kogd_lsp.refactor.source import Source

_ASKS_FOR_PROGRAM = re.compile(r"(?i)\b(?:script|main|test|example|demo|program|cli\b|command|entry|app\b|server)")


def refuse_beside_statement(original: Source, answer: Source, instruction: str) -> None:
    """For lines that are one declaration or one callback. Other lines may become any number of statements."""
    before, after = (answer_parser.pieces(each, each.root) for each in (original, answer))
    if len(before) != 1 or not after or original.root.has_error:
        return
    if old := _callee(original, before[0]):
        kept = [each for each in after if _callee(answer, each)]
        if not kept and not any(each.definition for each in after) and not instructions.displaces(instruction):
            raise RefusalError(f"the answer leaves out the call of {old}")
    else:
        kept = [each for each in after if before[0].name and each.name == before[0].name]
    if not kept or instructions.asks_for_call(instruction):
        return
    used = {each.name for each in answer.scopes.references(0, len(answer.text))}
    for piece in after:
        if piece in kept or answer.of(piece.node) == ";":
            continue
        is_helper = len(piece.name) == 1 and piece.name[0] in used
        is_asked_for = any(instructions.names(instruction, each) for each in piece.name or _head(answer, piece))
        has_moved_here = bool(piece.name) and instructions.moves_code(instruction)
        if not (is_helper or is_asked_for or has_moved_here):
            raise RefusalError(f"the answer has code outside the statement ({_first_line(answer, piece)})")


def refuse_in_new_file(answer: Source, instruction: str) -> None:
    """A statement that tries out the file's definitions would run whenever the file is imported."""
    if instructions.asks_for_call(instruction) or _ASKS_FOR_PROGRAM.search(instruction):
        return
    defined = {each.name for each in answer.definitions if each.parent is None}
    for piece in answer_parser.pieces(answer, answer.root):
        text = answer.of(piece.node)
        if not piece.name and answer.rules.usage_statement.match(text) and defined.intersection(tokens(text)):
            raise RefusalError(f"the answer adds what may be only an example ({_first_line(answer, piece)})")


def _callee(source: Source, piece: Piece) -> str:
    """What a statement passes a callback to, or nothing."""
    is_call = not piece.name and any(
        piece.node.start_byte < each.end <= piece.node.end_byte + 1
        for each in statements.callbacks(source, piece.node.byte_range)
    )
    return ".".join(_head(source, piece)) or "the function" if is_call else ""


def _head(source: Source, piece: Piece) -> list[str]:
    return re.findall(r"\w+", re.split(r"[(\s]", source.of(piece.node), maxsplit=1)[0])


def _first_line(source: Source, piece: Piece) -> str:
    return source.of(piece.node).partition("\n")[0][:60]

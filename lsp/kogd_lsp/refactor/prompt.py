"""What the model is told. What requests share comes first, so that the daemon's prefix cache holds it."""

import re
from collections.abc import Iterable, Iterator

from kogd_lsp.document import size_bytes
from kogd_lsp.languages import Language
from kogd_lsp.privacy import hide
from kogd_lsp.refactor import reading
from kogd_lsp.refactor.source import Definition, Source

FILL_INSTRUCTION = "Write the body of this function, as its name and comments describe. Keep its signature."
MAX_CONTEXT_BYTES = 6000
_CONSTANT_CHARACTERS = 120
_SYSTEM = (
    "You edit code. Apply the instruction to the code that you are given, and answer with the whole edited code in "
    "one fenced block, with no explanation. Change nothing else. Put any new imports and helpers in the same block."
)

Turn = dict[str, str]


def turns(language: Language, context: str, place: str, code: str, instruction: str) -> tuple[Turn, ...]:
    parts = [context, f"{place}:\n{fenced(language, code)}", f"Instruction: {instruction}"]
    return (
        {"role": "system", "content": _SYSTEM},
        {"role": "user", "content": "\n\n".join(filter(None, parts))},
    )


def fenced(language: Language, code: str) -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", code)))
    return f"{fence}{language.name}\n{code}\n{fence}"


def place_of(definition: Definition) -> str:
    holder = definition.parent
    return f"Code to edit, from {holder.full_name}" if holder else "Code to edit"


def outline(source: Source) -> list[str]:
    """The file's imports, short constants and signatures, one to an entry, with credentials hidden."""
    return [hide(entry) for entry in _entries(source)]


def context(path: str, language: Language, entries: Iterable[str], room_bytes: int) -> str:
    """As many entries as fit."""
    kept = []
    for entry in entries:
        if (room_bytes := room_bytes - size_bytes(entry) - 1) < 0:
            break
        kept.append(entry)
    return f"For reference, {path} has:\n{fenced(language, chr(10).join(kept))}" if kept else ""


def _entries(source: Source) -> Iterator[str]:
    for statement in source.all_of("import"):
        if not source.indent_at(statement.start_byte):
            yield source.of(statement).strip()
    for piece in reading.pieces(source, source.root):
        if (
            isinstance(piece, reading.Piece)
            and not piece.definition
            and len(source.of(piece.node)) <= _CONSTANT_CHARACTERS
        ):
            yield source.of(piece.node).strip()
    visible = [each for each in source.definitions if all(holder.kind != "function" for holder in each.lineage[1:])]
    if len(visible) > 1:
        for each in visible:
            start = source.line_start((each.name_node or each.node).start_byte)
            end = each.body.start_byte if each.body else source.line_end(start)
            header = " ".join(source.between(max(start, each.start), min(end, each.end)).split())
            yield source.indent_at(start) + header

"""Runs the rules over the last steps, and keeps what they have parsed for as long as a step is recent."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kogd_lsp.documents.document import Position
from kogd_lsp.next_edit.history import FileHistory, Step
from kogd_lsp.next_edit.hunks import Hunk
from kogd_lsp.next_edit.rules.symbols import Symbol, symbol_at
from kogd_lsp.next_edit.syntax import ParsedLines, Pause, is_keyword

_NAME = re.compile(r"[^\W\d]\w*")


class Proposal(NamedTuple):
    file: FileHistory
    hunk: Hunk
    reason: str
    may_break: bool = True


class Rules:
    def __init__(self) -> None:
        self._symbols: dict[tuple[int, Position], Symbol | None] = {}

    def proposals(
        self, files: Sequence[FileHistory], steps: Sequence[Step], cursor: Position, other_files: bool, pause: Pause
    ) -> Iterator[Proposal]:
        file = files[0]
        recent = [step for step in file.steps if not step.was_accepted][-8:]
        self._symbols = {key: each for key, each in self._symbols.items() if recent and key[0] >= recent[0].serial}
        for step in reversed(recent):
            for hunk in step.hunks:
                if not (_NAME.fullmatch(hunk.old) and _NAME.fullmatch(hunk.new)):
                    continue
                if (key := (step.serial, hunk.start)) not in self._symbols:
                    parsed = ParsedLines(file.language, file.lines_before(step.serial), pause)
                    self._symbols[key] = symbol_at(file.language, parsed, hunk.start)
                symbol, new = self._symbols[key], _name_at(file, file.moved(hunk.start, step.serial))
                if not symbol or new in ("", hunk.old) or symbol.is_taken(new) or is_keyword(file.language, new):
                    continue
                places = filter(None, (file.moved(place, step.serial) for place in symbol.places))
                for place in sorted(places, key=lambda each: (each.line < cursor.line, each)):
                    if _name_at(file, place) == hunk.old:
                        yield Proposal(file, Hunk(place, hunk.old, new), f"{hunk.old} was renamed to {new}", False)


def _name_at(file: FileHistory, position: Position | None) -> str:
    name = _NAME.match(file.lines[position.line], position.column) if position else None
    return name[0] if name else ""

"""Moves code between its place in a file and the left margin, where models read and write it."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from kogd_lsp.refactor.source import Source


@dataclass(frozen=True)
class Block:
    lines: list[str]  # as they stand in their text
    indent: str
    literal: frozenset[int] = frozenset()  # rows that begin inside a string, where every blank is data

    @classmethod
    def cut(cls, source: Source, start: int, end: int) -> "Block":
        indent = source.indent_at(start)
        first_row = source.line_number(start) - 1
        lines = (indent + source.between(start, end)).split("\n")
        return cls(lines, indent, frozenset(row for row in range(len(lines)) if first_row + row in source.literal_rows))

    @cached_property
    def flat(self) -> list[str]:
        return [
            line if row in self.literal else line.removeprefix(self.indent) if line.strip() else ""
            for row, line in enumerate(self.lines)
        ]

    @property
    def text(self) -> str:
        return "\n".join(self.flat)

    @cached_property
    def step(self) -> str:
        """One level of indentation. Empty if there is none to see."""
        return min(self._margins(), key=lambda margin: len(margin.expandtabs(2)), default="")

    def fitted(self, indent: str, step: str = "", original: "Block | None" = None) -> str:
        """The text for a place at this indent, from its first character."""
        return "\n".join(self.fitted_lines(indent, step, original)).lstrip(" \t")

    def fitted_lines(self, indent: str, step: str, original: "Block | None") -> list[str]:
        """A line that `original` has stays as it was, to the byte."""
        own_step = self.step
        flat = [
            _restep(line, own_step, step) if step and own_step and row not in self.literal else line
            for row, line in enumerate(self.flat)
        ]
        lines = [indent + line if line and row not in self.literal else line for row, line in enumerate(flat)]
        if original is not None:
            for old, new, size in difflib.SequenceMatcher(None, original.flat, flat, False).get_matching_blocks():
                for offset in range(size):
                    if (old + offset in original.literal) == (new + offset in self.literal):
                        lines[new + offset] = original.lines[old + offset]
        return lines

    def _margins(self) -> Iterator[str]:
        for row, line in enumerate(self.flat):
            code = line.lstrip(" \t")
            # The stars of a block comment and C++'s access labels stand between levels.
            is_level = not code.startswith(("*", "public:", "protected:", "private:"))
            if (
                code
                and code != line
                and is_level
                and row not in self.literal
                and self.lines[row].startswith(self.indent)
            ):
                yield line[: -len(code)]


def _restep(line: str, old: str, new: str) -> str:
    levels = 0
    while line.startswith(old, levels * len(old)):
        levels += 1
    return new * levels + line[levels * len(old) :]

"""Dedents code for the model, and reindents its answer to fit the file."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from kogd_lsp.refactor.source import Source

_OPENS_BLOCK = re.compile(r"[:{]\s*(?:(?:#|//).*)?$")


@dataclass(frozen=True)
class Block:
    lines: list[str]  # with their original indentation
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
        """One level of indentation. Empty if the block has no indented line."""
        margins = list(self._margins())
        # A line that continues a statement may be indented by any amount, unlike the first of a block.
        first = next((margin for above, margin in margins if _OPENS_BLOCK.search(above)), None)
        return first or min((margin for _, margin in margins), key=len, default="")

    def fitted(self, indent: str, step: str = "", original: "Block | None" = None) -> str:
        """The text reindented to `indent`, without the indentation of its first line."""
        return "\n".join(self.fitted_lines(indent, step, original)).lstrip(" \t")

    def fitted_lines(self, indent: str, step: str, original: "Block | None") -> list[str]:
        """The lines reindented. Any line that is unchanged from `original` keeps its exact bytes."""
        own_step = step if original is not None and self._is_indented_like(original) else self.step
        flat = [
            _restep(line, own_step, step) if step and own_step and row not in self.literal else line
            for row, line in enumerate(self.flat)
        ]
        lines = self._indented(flat, indent)
        # Diffing lines is slow, so skip it when dedenting and reindenting would lose nothing.
        if original is not None and (flat != self.flat or original.lines != original._indented(original.flat, indent)):
            for old, new, size in difflib.SequenceMatcher(None, original.flat, flat, False).get_matching_blocks():
                for offset in range(size):
                    if (old + offset in original.literal) == (new + offset in self.literal):
                        lines[new + offset] = original.lines[old + offset]
        return lines

    def _is_indented_like(self, original: "Block") -> bool:
        """Whether most of the indented lines that both blocks have are indented alike."""
        lines, texts = set(original.flat), {line.strip() for line in original.flat}
        indented = (line for line in self.flat if line[:1].isspace() and not line.lstrip().startswith("*"))
        shared = [line for line in indented if line.strip() in texts]
        alike = sum(line in lines for line in shared)
        return alike > 1 and 4 * alike >= 3 * len(shared)

    def _indented(self, flat: list[str], indent: str) -> list[str]:
        return [indent + line if line and row not in self.literal else line for row, line in enumerate(flat)]

    def _margins(self) -> Iterator[tuple[str, str]]:
        """For each indented line of code, the line of code above it and its own indentation."""
        above = ""
        for row, line in enumerate(self.flat):
            code = line.lstrip(" \t")
            # The stars of a block comment and C++'s access labels stand between levels.
            if not code or row in self.literal or code.startswith(("*", "public:", "protected:", "private:")):
                continue
            if code != line:
                yield above, line[: -len(code)]
            above = line


def _restep(line: str, old: str, new: str) -> str:
    levels = 0
    while line.startswith(old, levels * len(old)):
        levels += 1
    return new * levels + line[levels * len(old) :]

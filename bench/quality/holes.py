"""Seeded holes in source files, and whether an answer fills one."""

import ast
import bisect
import itertools
import random
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Hole:
    kind: Literal["line", "body"]
    path: Path
    source: str  # the whole file, with LF line ends
    start: int
    end: int

    @property
    def before(self) -> str:
        return self.source[: self.start]

    @property
    def after(self) -> str:
        return self.source[self.end :]

    @property
    def truth(self) -> str:
        return self.source[self.start : self.end]

    def is_filled_by(self, answer: str) -> bool:
        """A line must match except for trailing whitespace. A body must be non-empty and leave a file that parses."""
        if self.kind == "line":
            return answer.partition("\n")[0].rstrip() == self.truth.rstrip()
        return bool(answer.strip()) and _tree(self.before + answer + self.after) is not None


def line_holes(sources: dict[Path, str], count: int, seed: int) -> list[Hole]:
    """Each runs from a uniformly random character to the end of its line, and holds more than whitespace."""
    lines = [
        (path, start, len(line.rstrip()), len(line))
        for path, source in sorted(sources.items())
        for start, line in _lines(source)
    ]
    ends = list(itertools.accumulate(characters for _, _, characters, _ in lines))
    total = ends[-1] if ends else 0
    holes = []
    for character in random.Random(seed).sample(range(total), min(count, total)):
        index = bisect.bisect_right(ends, character)
        path, start, characters, length = lines[index]
        holes.append(Hole("line", path, sources[path], start + characters - (ends[index] - character), start + length))
    return holes


def body_holes(sources: dict[Path, str], count: int, seed: int) -> list[Hole]:
    """The bodies of random Python functions. The docstring stays, and the cursor stands after the indentation."""
    holes = [hole for path, source in sorted(sources.items()) if path.suffix == ".py" for hole in _bodies(path, source)]
    return random.Random(seed).sample(holes, min(count, len(holes)))


def _bodies(path: Path, source: str) -> Iterator[Hole]:
    tree, lines = _tree(source), list(_lines(source))
    for node in ast.walk(tree) if tree else ():
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) or node.end_lineno is None:
            continue
        for first in node.body[ast.get_docstring(node) is not None :][:1]:
            start, line = lines[min(each.lineno for each in [first, *getattr(first, "decorator_list", [])]) - 1]
            last_start, last_line = lines[node.end_lineno - 1]
            if line[: first.col_offset].isspace():  # not a body on its header's line
                yield Hole("body", path, source, start + first.col_offset, last_start + len(last_line))


def _lines(source: str) -> Iterator[tuple[int, str]]:
    start = 0
    for line in source.split("\n"):
        yield start, line
        start += len(line) + 1


def _tree(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two: nested too deeply
        return None

"""Real rewrites and fresh function bodies, taken from two releases of a package."""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from bench.harness import BenchmarkError
from kogd_lsp.languages.python import PYTHON
from kogd_lsp.refactor.indentation import Block
from kogd_lsp.refactor.source import Source

CASES_FOLDER = Path(__file__).parents[3] / "build"
REWRITE_LINES = range(10, 81)
BODY_LINES = range(3, 31)

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class SpeculationCase(msgspec.Struct, frozen=True):
    name: str
    path: str
    text: str  # the whole file, as the user has it
    line: int  # from 1: of a rewrite's `def`, or of the cursor, which is at the end of its line
    answer: str  # what the model is forced to generate


class SpeculationCases(msgspec.Struct, frozen=True):
    rewrites: list[SpeculationCase]
    bodies: list[SpeculationCase]
    found_rewrites: int  # before sampling
    found_bodies: int


def cases_path(group: str) -> Path:
    return CASES_FOLDER / f"drafting_{group}.json"


def read_cases(path: Path) -> SpeculationCases:
    try:
        return msgspec.json.decode(path.read_bytes(), type=SpeculationCases)
    except (OSError, msgspec.DecodeError) as error:
        raise BenchmarkError(f"cannot read {path} ({error}); make it with bench.serving.speculation_cases") from None


def rewrites(old_files: Mapping[str, str], new_files: Mapping[str, str]) -> Iterator[SpeculationCase]:
    """Every function that has changed, and has an allowed length both before and after."""
    for path in sorted(old_files.keys() & new_files.keys()):
        old, new = _ReleasedModule(old_files[path]), _ReleasedModule(new_files[path])
        for name in sorted(old.functions.keys() & new.functions.keys()):
            before, after = old.code(name), new.code(name)
            if before != after and all(code.count("\n") + 1 in REWRITE_LINES for code in (before, after)):
                yield SpeculationCase(f"{path}::{name}", path, old_files[path], old.functions[name].lineno, after)


def bodies(old_files: Mapping[str, str], new_files: Mapping[str, str]) -> Iterator[SpeculationCase]:
    """Every function that the older release lacks, in its file, with a hole after its signature and docstring."""
    for path in sorted(new_files):
        old, new = _ReleasedModule(old_files.get(path, "")), _ReleasedModule(new_files[path])
        for name in sorted(new.functions.keys() - old.names):
            function = new.functions[name]
            statements = function.body[ast.get_docstring(function) is not None :]
            if not statements:
                continue
            first, indent = _first_line(statements[0]), statements[0].col_offset
            body = new.lines[first - 1 : function.end_lineno]
            if len(body) in BODY_LINES and body[0][:indent].isspace():
                text = "\n".join([*new.lines[: first - 1], body[0][:indent], *new.lines[first - 1 + len(body) :]])
                yield SpeculationCase(f"{path}::{name}", path, text, first, "\n".join(body)[indent:])


class _ReleasedModule:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self._source = Source(PYTHON, text.encode())
        found = list(_functions(ast.parse(text), ""))
        counts = Counter(name for name, _ in found)
        self.names = set(counts)
        # Overloads and property setters share a name, so they cannot be paired between releases.
        self.functions = {name: function for name, function in found if counts[name] == 1}

    def code(self, name: str) -> str:
        """With its decorators and at the left margin, as a model reads and writes it."""
        function = self.functions[name]
        start = self._size_bytes(_first_line(function) - 1) + 1 + function.col_offset
        return Block.cut(self._source, start, self._size_bytes(function.end_lineno or function.lineno)).text

    def _size_bytes(self, lines: int) -> int:
        """Up to the end of that line, without its newline."""
        return sum(len(line.encode()) + 1 for line in self.lines[:lines]) - 1


def _functions(node: ast.AST, prefix: str) -> Iterator[tuple[str, _Function]]:
    """Those at the top and in classes. A nested function is a part of the one that holds it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield prefix + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from _functions(child, f"{prefix}{child.name}.")
        elif isinstance(child, ast.stmt):
            yield from _functions(child, prefix)


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])

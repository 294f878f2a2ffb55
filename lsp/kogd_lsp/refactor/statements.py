"""Finds whole statements, in any language: those around a place, and those that pass a callback."""

import itertools
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tree_sitter import Node

from kogd_lsp.languages.queries import ancestors
from kogd_lsp.refactor.source import Source, Span

_REST_OF_LINE = re.compile(rb"[ \t;,]*")
_TITLE = re.compile(r"""[\w.:$ ]+\(?\s*(["'`])(?P<title>.+?)(?<!\\)\1""")


class Callback(NamedTuple):
    """A statement that passes a function with no name, as `test("adds", () => {...})` does."""

    start: int
    end: int
    title: str  # its first argument, if that is a string


def statements_around(source: Source, offset: int) -> list[Node]:
    """The statements that hold an offset and have their lines to themselves, innermost first."""
    node = source.root.descendant_for_byte_range(offset, offset + 1) or source.root
    bodies = {each.body for each in source.definitions_at(offset) if each.kind != "function"}

    def is_statement(each: Node) -> bool:
        holder = each.parent
        if holder is None or not each.is_named or source.has_capture(each, "statements"):
            return False
        return (
            holder == source.root
            or holder in bodies
            or any(source.has_capture(holder, kind) for kind in ("block", "statements", "module", "conditional"))
        )

    return [each for each in (node, *ancestors(node)) if is_statement(each) and _owns_its_lines(source, each)]


def outer_statement(source: Source, offset: int) -> Node | None:
    """The outermost statement at an offset, but for the namespaces, `extern` and `#if` blocks around it."""
    namespaces = {each.statement for each in source.definitions_at(offset) if each.kind == "namespace"}
    found = (each for each in reversed(statements_around(source, offset)) if each not in namespaces)
    return next((each for each in found if not _is_container(source, each)), None)


def _is_container(source: Source, statement: Node) -> bool:
    body = statement.child_by_field_name("body")
    return source.has_capture(statement, "conditional") or (body is not None and source.has_capture(body, "module"))


def import_run(source: Source, statement: Node) -> Span | None:
    """If the statement is an import, the span of it and of its neighbours that are imports too."""
    imports = {each for each in source.all_of("import") if not source.is_a(each, "package")}
    if statement not in imports or statement.parent is None:
        return None
    siblings = (each for each in statement.parent.named_children if not each.is_extra)
    runs = (list(run) for _, run in itertools.groupby(siblings, key=lambda each: each in imports))
    run = next(each for each in runs if statement in each)
    return run[0].start_byte, source.end_of(run[-1])


def callbacks(source: Source, span: Span) -> list[Callback]:
    """The callbacks that overlap a span and are in no named function, each before those that it holds."""
    found: dict[Node, Callback] = {}
    for function in source.captured("callback", 0, span[1] + 1):
        if function.end_byte < span[0]:
            continue
        if any(each.kind == "function" for each in source.definitions_at(function.start_byte)):
            continue
        if statement := next(iter(statements_around(source, function.start_byte)), None):
            title = _TITLE.match(source.between(statement.start_byte, function.start_byte))
            found.setdefault(statement, Callback(*source.span(statement), title["title"] if title else ""))
    return sorted(found.values(), key=lambda each: (each.start, -each.end))


@lru_cache(maxsize=1)
def callback_units(source: Source) -> list[Callback]:
    """The callbacks to rewrite for a whole file: not a suite of tests, or a wrapper around a module's definitions."""
    found = callbacks(source, (0, len(source.text)))

    titled = [each.start for each in found if each.title]

    def is_container(outer: Callback) -> bool:
        if bisect_right(titled, outer.start) < bisect_left(titled, outer.end):
            return True
        return not outer.title and bool(source.definitions_in((outer.start, outer.end)))

    return [each for each in found if not is_container(each)]


def tests_beside(source: Source, span: Span, suite: Callback | None = None) -> Iterator[Span]:
    """The stretches of callbacks with a title that do not touch a span."""
    for run in _test_runs(source).get(suite, ()):
        first, stop = (
            bisect_left(run, span[0], key=lambda each: each.end),
            bisect_right(run, span[1], key=lambda each: each.start),
        )
        if first:
            yield run[0].start, run[first - 1].end
        for each in run[first:stop]:
            yield from tests_beside(source, span, each)
        if stop < len(run):
            yield run[stop].start, run[-1].end


@lru_cache(maxsize=1)
def _test_runs(source: Source) -> dict[Callback | None, list[list[Callback]]]:
    """The callbacks with a title, by the one that holds them, in runs that have only blanks between them."""
    runs: dict[Callback | None, list[list[Callback]]] = {}
    suites: list[Callback] = []
    for each in (each for each in callbacks(source, (0, len(source.text))) if each.title):
        while suites and suites[-1].end <= each.start:
            suites.pop()
        own = runs.setdefault(suites[-1] if suites else None, [])
        if not own or source.text[own[-1][-1].end : each.start].strip():
            own.append([])
        own[-1].append(each)
        suites.append(each)
    return runs


def _owns_its_lines(source: Source, statement: Node) -> bool:
    end = source.end_of(statement)
    rest = _REST_OF_LINE.match(source.text, end)
    after = rest.end() if rest else end
    is_last = after == source.line_end(end) or any(each.start_byte == after for each in source.all_of("comment"))
    return source.starts_line(statement.start_byte) and is_last

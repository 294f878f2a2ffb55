"""Puts back the decorators, doc comments and `export` that an answer dropped without being asked to."""

import re
from bisect import bisect_left
from collections.abc import Iterator

from tree_sitter import Node

from kogd_lsp.refactor.checks import REMOVAL, members
from kogd_lsp.refactor.edits import Edit
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.indentation import Block
from kogd_lsp.refactor.source import Definition, Source

_DOCUMENTATION = re.compile(r"(?i)doc|comment")
_DECORATION = re.compile(r"(?i)decorator|annotation|attribute")
_VISIBILITY = re.compile(r"(?:export(?: default)?|pub(?:\([^)]*\))?|local) ")
_ABOUT_VISIBILITY = re.compile(r"(?i)export|\bpub|privat|local|global|visib")


def restorations(
    source: Source, old: Definition, answer: Source, new: Definition, instruction: str
) -> Iterator[tuple[Edit, str]]:
    """Edits to the answer, each with a name for what it puts back."""
    after = members(answer, new)
    removes = REMOVAL.search(instruction) is not None
    for path, before in members(source, old).items():
        if (member := after.get(path)) is None:
            continue
        if not (removes and _DOCUMENTATION.search(instruction)):
            yield from _documentation(source, before, answer, member, instruction)
        if not (removes and _DECORATION.search(instruction)):
            yield from _decorators(source, before, answer, member, instruction)
        visibility = _VISIBILITY.match(source.of(before.statement))
        if (
            visibility
            and not _VISIBILITY.match(answer.of(member.statement))
            and not _ABOUT_VISIBILITY.search(instruction)
        ):
            yield Edit.insertion(member.statement.start_byte, visibility[0]), f"`{visibility[0].strip()}`"


def _documentation(
    source: Source, old: Definition, answer: Source, new: Definition, instruction: str
) -> Iterator[tuple[Edit, str]]:
    docstring, new_docstring = source.docstring_of(old.body), answer.docstring_of(new.body)
    comments, new_comments = _comments_above(source, old), _comments_above(answer, new)
    if (new_docstring or new_comments) and _DOCUMENTATION.search(instruction):
        return  # it may have been moved from the one form to the other
    if comments and not new_comments:
        text = "".join(_line(source, each, answer.indent_at(new.start)) for each in comments)
        yield Edit.insertion(new.start, text), "the comment above it"
    if docstring and not new_docstring and new.body is not None:
        if not answer.starts_line(new.body.start_byte):
            raise RefusalError(f"the answer drops the docstring of {new.name}")
        colon = next(child for child in new.node.children if child.type == ":")
        indent = answer.indent_at(new.body.start_byte)
        text = Block.cut(source, docstring.start_byte, docstring.end_byte).fitted(indent)
        yield Edit.insertion(answer.line_end(colon.end_byte), f"\n{indent}{text}"), "the docstring"


def _decorators(
    source: Source, old: Definition, answer: Source, new: Definition, instruction: str
) -> Iterator[tuple[Edit, str]]:
    before = [(_decorator_name(source, each), each) for each in _decorators_of(source, old)]
    if not before:
        return
    after = {_decorator_name(answer, each): each for each in reversed(_decorators_of(answer, new))}
    is_replaced = after.keys() - dict(before).keys() and not re.search(r"(?i)\b(?:add|keep)", instruction)
    for rank, (name, decorator) in enumerate(before):
        is_named = re.search(rf"\b{re.escape(name)}\b", instruction) and not re.search(r"(?i)keep", instruction)
        if name in after or is_named or is_replaced:
            continue
        # Order matters, so it goes above the next one that is still there.
        following = next((after[later] for later, _ in before[rank:] if later in after), None)
        place = following.start_byte if following else _after_decorators(answer, new, list(after.values()))
        yield Edit.insertion(place, _line(source, decorator, answer.indent_at(place))), f"the decorator {name}"


def _after_decorators(answer: Source, definition: Definition, decorators: list[Node]) -> int:
    if not decorators:
        return definition.statement.start_byte
    end = max(answer.end_of(each) for each in decorators)
    return len(answer.text) - len(answer.text[end:].lstrip())


def _decorator_name(source: Source, decorator: Node) -> str:
    match = re.search(r"\w[\w.:]*", source.of(decorator))
    return re.split(r"[.:]", match[0])[-1] if match else ""


def _decorators_of(source: Source, definition: Definition) -> list[Node]:
    return _found_before(source, "decorator", definition, (definition.name_node or definition.node).start_byte)


def _comments_above(source: Source, definition: Definition) -> list[Node]:
    return _found_before(source, "comment", definition, definition.statement.start_byte)


def _found_before(source: Source, kind: str, definition: Definition, end: int) -> list[Node]:
    found = source.all_of(kind)
    first, last = (bisect_left(found, edge, key=lambda each: each.start_byte) for edge in (definition.start, end))
    return found[first:last]


def _line(source: Source, node: Node, indent: str) -> str:
    """The node on lines of its own, to go in front of something that stands at this indent."""
    return f"{Block.cut(source, node.start_byte, source.end_of(node)).fitted(indent)}\n{indent}"

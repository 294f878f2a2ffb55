"""Puts back the decorators, doc comments, `export` and blanks in strings that an answer lost without being asked to."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from difflib import SequenceMatcher

from tree_sitter import Node

from kogd_lsp.refactor.checks import REMOVAL, lost_members, members
from kogd_lsp.refactor.edits import Edit
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.indentation import Block
from kogd_lsp.refactor.nodes import tokens
from kogd_lsp.refactor.source import Definition, Source

ABOUT_INDENTATION = re.compile(r"(?i)\b(?:re-?)?indent|\btabs\b|\bspaces\b")
_ABOUT_BLANKS = re.compile(r"(?i)dedent|whitespace|\balign|\b(?:re)?format\b")
_SWAP = re.compile(r"(?i)\b(?:stop|instead|switch|convert|swap|migrat|turn|chang|make)")
_SHARED_LETTERS = 5  # as `cache` has with `lru_cache`
_DOCUMENTATION = re.compile(r"(?i)doc|comment")
_DECORATION = re.compile(r"(?i)decorator|annotation|attribute")
_VISIBILITY = re.compile(r"(?:export(?: default)?|pub(?:\([^)]*\))?|local) ")
_ABOUT_VISIBILITY = re.compile(r"(?i)export|\bpub|privat|local|global|visib")


def restorations(
    source: Source, old: Definition, answer: Source, new: Definition, instruction: str
) -> Iterator[tuple[Edit, str]]:
    """Edits to the answer, each with a name for what it puts back."""
    if not ABOUT_INDENTATION.search(instruction) and not _ABOUT_BLANKS.search(instruction):
        yield from _strings(source, old, answer, new)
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


def removals(source: Source, old: Definition, answer: Source, new: Definition) -> list[str]:
    """What an instruction seems to have asked away, and a person could miss in a long diff."""
    removed = [each.name for each in lost_members(source, old, answer, new)]
    after = members(answer, new)
    for path, before in members(source, old).items():
        if path in after:
            pairs = _paired_decorators(source, before, answer, after[path])
            removed += [f"the decorator {_decorator_name(source, each)}" for each, heir in pairs.items() if not heir]
    return removed


def _strings(source: Source, old: Definition, answer: Source, new: Definition) -> Iterator[tuple[Edit, str]]:
    """Models shift the lines of a string along with the code round it, which changes its value."""
    originals = [source.of(each) for each in source.long_strings if old.start <= each.start_byte < old.end]
    by_shape = {_unindented(each): each for each in originals}
    done = new.start
    for string in answer.long_strings if originals else ():
        text = answer.of(string)
        if done <= string.start_byte < new.end and text not in originals and _unindented(text) in by_shape:
            done = string.end_byte
            yield Edit(string.start_byte, done, by_shape[_unindented(text)]), "the blanks in a string"


def _unindented(text: str) -> str:
    return re.sub(r"\n[ \t]+", "\n", text)


def _documentation(
    source: Source, old: Definition, answer: Source, new: Definition, instruction: str
) -> Iterator[tuple[Edit, str]]:
    docstring, new_docstring = source.docstring_of(old.body), answer.docstring_of(new.body)
    comments, new_comments = _comments_above(source, old), _comments_above(answer, new)
    if (new_docstring or new_comments) and _DOCUMENTATION.search(instruction):
        return  # it may have been moved from the one form to the other
    if comments and not _survives(source, comments, answer, new_comments):
        text = "".join(_line(source, each, answer.indent_at(new.start)) for each in comments)
        yield Edit.insertion(new.start, text), "the comment above it"
        for each in new_comments:
            yield Edit(each.start_byte, _next_code(answer, each.end_byte), ""), "the comment above it"
    if docstring and new_docstring and not _survives(source, [docstring], answer, [new_docstring]):
        text = Block.cut(source, docstring.start_byte, docstring.end_byte).fitted(
            answer.indent_at(new_docstring.start_byte)
        )
        yield Edit(new_docstring.start_byte, new_docstring.end_byte, text), "the docstring"
    if docstring and not new_docstring and new.body is not None:
        if not answer.starts_line(new.body.start_byte):
            raise RefusalError(f"the answer drops the docstring of {new.name}")
        colon = next(child for child in new.node.children if child.type == ":")
        indent = answer.indent_at(new.body.start_byte)
        text = Block.cut(source, docstring.start_byte, docstring.end_byte).fitted(indent)
        yield Edit.insertion(answer.line_end(colon.end_byte), f"\n{indent}{text}"), "the docstring"


def _survives(source: Source, old: list[Node], answer: Source, new: list[Node]) -> bool:
    """A text that keeps half of its words has been brought up to date, not replaced or cut short."""
    before = {word for each in old for word in re.findall(r"\w+", source.of(each))}
    after = {word for each in new for word in re.findall(r"\w+", answer.of(each))}
    return bool(new) and 2 * len(before & after) >= len(before)


def _decorators(
    source: Source, old: Definition, answer: Source, new: Definition, instruction: str
) -> Iterator[tuple[Edit, str]]:
    pairs = _paired_decorators(source, old, answer, new)
    if all(pairs.values()):
        return
    after = _decorators_of(answer, new)
    gained = [_decorator_name(answer, each) for each in after if each not in pairs.values()]
    heirs = list(pairs.values())
    for rank, (decorator, heir) in enumerate(pairs.items()):
        name = _decorator_name(source, decorator)
        if heir or _may_go(name, gained, instruction):
            continue
        # Order matters, so it goes above the next one that is still there.
        if following := next(filter(None, heirs[rank:]), None):
            place = following.start_byte
        elif earlier := next(filter(None, reversed(heirs)), None):
            place = _next_code(answer, earlier.end_byte)
        else:
            place = min(each.start_byte for each in (*after, new.statement))
        yield Edit.insertion(place, _line(source, decorator, answer.indent_at(place))), f"the decorator {name}"


def _may_go(name: str, gained: list[str], instruction: str) -> bool:
    if re.search(r"(?i)\bkeep", instruction):
        return False
    if any(SequenceMatcher(None, name, each).find_longest_match().size >= _SHARED_LETTERS for each in gained):
        return True
    # Many a decorator is named by a plain word, as in `@app.get`.
    is_named = re.search(rf"\b{re.escape(name)}\b(?! rid\b)", instruction)
    if REMOVAL.search(instruction) or "instead" in instruction:
        return bool(is_named or gained)
    return bool(is_named and _SWAP.search(instruction))


def _paired_decorators(source: Source, old: Definition, answer: Source, new: Definition) -> dict[Node, Node | None]:
    """Each with its like in the answer. One name may stand there several times, as for routes or options."""
    pairs: dict[Node, Node | None] = dict.fromkeys(_decorators_of(source, old))
    free = _decorators_of(answer, new)
    for likeness in (lambda text, node: tokens(text.of(node)), _decorator_name):
        for decorator in [each for each, heir in pairs.items() if not heir]:
            wanted = likeness(source, decorator)
            if heir := next((each for each in free if likeness(answer, each) == wanted), None):
                pairs[decorator] = heir
                free.remove(heir)
    return pairs


def _next_code(source: Source, offset: int) -> int:
    return len(source.text) - len(source.text[offset:].lstrip())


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

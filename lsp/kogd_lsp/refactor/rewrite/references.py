"""Finds the code that still relies on a name or a signature that a rewrite changed."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from kogd_lsp.documents.document import plain
from kogd_lsp.languages import Language, language_for
from kogd_lsp.languages.import_rules import ImportRules
from kogd_lsp.languages.queries import captures_in
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.files import SavedFile
from kogd_lsp.refactor.source import Source

MAX_SEARCHED_FILES = 20_000
_SHOWN_USES = 30
_WORD = re.compile(rb"[$\w\x80-\xff]+")


class BreakingChange(NamedTuple):
    name: str  # as other code writes it
    what: str
    keeps_name: bool = False  # then a use on a line that was rewritten counts as updated


Breaks = list[tuple[Language, BreakingChange]]


class SearchedFile(NamedTuple):
    path: str
    language: Language
    text: str
    before: str | None = None  # if it was rewritten


def _saved_texts(
    paths: Iterable[Path], families: set[ImportRules], name: Callable[[Path], str]
) -> Iterator[SearchedFile]:
    for path in itertools.islice(paths, MAX_SEARCHED_FILES):
        if (language := language_for(path.name)).import_rules in families:
            with contextlib.suppress(RefusalError):
                yield SearchedFile(name(path), language, SavedFile.read(path).text)


def stale_uses(
    breaks: Breaks, rewritten: Iterable[SearchedFile], others: Iterable[Path], name: Callable[[Path], str]
) -> list[str]:
    """A note for each change that leaves uses behind. They are found by name only, so some may be unrelated."""
    if not (wanted := dict.fromkeys((language.import_rules, each) for language, each in breaks)):
        return []
    names: dict[ImportRules, set[str]] = defaultdict(set)
    for group, each in wanted:
        names[group].add(each.name)
    places: dict[tuple[ImportRules, str], dict[str, bool]] = defaultdict(dict)
    for text in itertools.chain(rewritten, _saved_texts(others, set(names), name)):
        group = text.language.import_rules
        if present := names[group].intersection(re.findall(r"[#$\w]+", text.text)):
            with contextlib.suppress(RefusalError):  # too large to parse, and so hardly written by hand
                for used, line, is_rewritten in _uses(text, present):
                    places[group, used][f"{text.path}:{line}"] = is_rewritten
    notes = []
    for group, each in wanted:
        uses = places[group, each.name].items()
        if found := [place for place, is_rewritten in uses if not (is_rewritten and each.keeps_name)]:
            more = f" and {len(found) - _SHOWN_USES} more" if len(found) > _SHOWN_USES else ""
            notes.append(f"{each.what}; uses not updated: {', '.join(found[:_SHOWN_USES])}{more}")
    return notes


def _uses(text: SearchedFile, names: set[str]) -> Iterator[tuple[str, int, bool]]:
    source = Source(text.language, plain(text.text).encode())
    lines = source.text.split(b"\n")
    old_lines = set(lines if text.before is None else plain(text.before).encode().split(b"\n"))
    declarations = {each.name_node.end_byte for each in source.definitions if each.name_node}
    for node in captures_in(source.language, source.root, "identifier")["identifier"]:
        if (name := source.of(node)) in names and node.end_byte not in declarations:
            yield name, node.start_point.row + 1, lines[node.start_point.row] not in old_lines
    for span in source.unparsed_in(0, len(source.text)):
        for word in _WORD.finditer(source.text, *span):
            if (name := word[0].decode()) in names:
                yield name, source.line_number(word.start()), False

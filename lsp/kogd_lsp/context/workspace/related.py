"""Collects the definitions in other files that an edited file could use, and keys them by name."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import msgspec

from kogd_lsp.context.workspace.listing import Project
from kogd_lsp.context.workspace.resolution import ImportResolver
from kogd_lsp.context.workspace.summary import Summary, SummaryEntry, fingerprint
from kogd_lsp.documents import disk
from kogd_lsp.languages import Language, language_for
from kogd_lsp.languages.import_rules import NAME, Import
from kogd_lsp.languages.imports import read_imports

MAX_IMPORTED_FILES = 96
MAX_OTHER_FILES = 16
MAX_RELATED_DEFINITIONS = 12_000
_MAX_HOPS = 3
_MOST_ENTRIES = 80  # under one key
_MOST_QUALIFIERS = 4  # names under which one module is imported
_COPY_SHARE = 0.6
_SHORTEST_STRAY_NAME = 3  # of a file that is not imported; shorter names match by chance


@dataclass(frozen=True)
class RelatedFile:
    path: str  # from the root
    is_imported: bool
    summary: Summary
    names: tuple[str, ...] = ()  # those in the statements that import it
    renamed: tuple[tuple[str, str], ...] = ()


# Untracked by the garbage collector, since a full collection would pause the server's thread too.
class IndexEntry(msgspec.Struct, frozen=True, gc=False):
    file: int  # an index into `RelatedFiles.files`
    definition: SummaryEntry


@dataclass
class RelatedFiles:
    """Immutable once built, so that the server's thread can read it with no lock."""

    language: Language
    files: list[RelatedFile]  # the likeliest source of a name first
    shadowed: frozenset[str]  # the edited file defines these itself
    # A member is under ".name", and again under "Owner."; a module's definitions are also under "module.".
    by_name: dict[str, tuple[IndexEntry, ...]] = field(default_factory=dict, compare=False)


@dataclass
class _Edited:
    real_path: str
    language: Language
    fingerprint: set[int]
    room_definitions: int = MAX_RELATED_DEFINITIONS


class RelatedFinder:
    def __init__(
        self,
        project: Project,
        resolver: ImportResolver,
        summary_of: Callable[[str], Summary],
        pause: Callable[[], None],
    ) -> None:
        self._project, self._resolver, self._summary_of, self._pause = project, resolver, summary_of, pause

    def related(
        self, path: str, language: Language, lines: Sequence[str], others: Iterable[str], before: RelatedFiles | None
    ) -> RelatedFiles:
        """`others` are the open and recently edited files, the latest first. Returns `before` if that still holds."""
        edited = _Edited(disk.real(path), language, fingerprint(lines, self._pause))
        words = self._found(NAME, lines) if language.import_rules.is_named_after_use else set()
        files = list(self._imported(edited, path, read_imports(language, lines, self._pause), words))
        imported = {file.path for file in files}
        stray = (other for other in others if self._shown(other) not in imported)
        summaries = ((other, summary) for other in stray if (summary := self._usable(other, edited)))
        for other, summary in islice(summaries, MAX_OTHER_FILES):
            files.append(RelatedFile(self._shown(other), False, summary))
        related = RelatedFiles(language, files, self._shadowed(files, language, lines))
        if before is not None and related == before:
            return before
        for number in range(len(files)):
            self._add_names(related, number)
        return related

    def _imported(
        self, edited: _Edited, path: str, imports: Sequence[Import], words: set[str]
    ) -> Iterator[RelatedFile]:
        """Follows imports breadth first, continuing through files that re-export names, such as `__init__.py`."""
        rules = edited.language.import_rules
        found: dict[str, tuple[Summary | None, list[Import]]] = {}
        level = [(path, wanted, wanted) for wanted in imports]
        for _ in range(_MAX_HOPS):
            deeper = []
            for importer, wanted, first in level:
                for target in self._resolver.files(rules, importer, wanted, words):
                    if target not in found and len(found) < MAX_IMPORTED_FILES:
                        found[target] = (self._usable(target, edited), [])
                    summary, statements = found.get(target, (None, []))
                    if summary is None or first in statements:
                        continue
                    statements.append(first)
                    if rules.passes_on.search(target):
                        deeper += [(target, each, first) for each in summary.imports if _may_give(each, first, target)]
            level = deeper[: 2 * MAX_IMPORTED_FILES]
        for target, (summary, statements) in found.items():
            if summary is not None:
                names = tuple(dict.fromkeys(name for each in statements for name in each.names))
                renamed = tuple(pair for each in statements for pair in each.renamed)
                yield RelatedFile(self._shown(target), True, summary, names, renamed)

    def _usable(self, path: str, edited: _Edited) -> Summary | None:
        """The file's summary, or None if it is unsuitable. A copy of the edited file would make the model repeat it."""
        self._pause()
        if language_for(path).import_rules is not edited.language.import_rules or disk.real(path) == edited.real_path:
            return None
        if edited.room_definitions <= 0 or not self._project.admits(path):
            return None
        summary = self._summary_of(path)
        shared = len(edited.fingerprint.intersection(summary.fingerprint))
        smaller = min(len(edited.fingerprint), len(summary.fingerprint))
        # A short file shares a line or two with any other, so nearly all of it must match.
        is_copy = shared >= _COPY_SHARE * smaller + 0.75 or 0 < shared == len(summary.fingerprint)
        if is_copy or len(summary.definitions) > edited.room_definitions:
            return None
        edited.room_definitions -= len(summary.definitions)
        return summary

    def _add_names(self, related: RelatedFiles, number: int) -> None:
        file = related.files[number]
        defined = {name for each in file.summary.definitions for name in each.names if not each.owner}
        qualifiers = [f"{name}." for name in file.names if name not in defined][-_MOST_QUALIFIERS:]
        for definition in file.summary.definitions:
            self._pause()
            names = [*definition.names, *(new for old, new in file.renamed if old in definition.names)]
            if not file.is_imported:
                if not related.shadowed.isdisjoint(_top_names(definition)):
                    continue
                names = [name for name in names if len(name) >= _SHORTEST_STRAY_NAME]
            keys = [*(f".{name}" for name in names), f"{definition.owner}."] if definition.owner else names + qualifiers
            entry = IndexEntry(number, definition)
            for key in keys:
                if len(entries := related.by_name.get(key, ())) < _MOST_ENTRIES:
                    related.by_name[key] = (*entries, entry)

    def _shadowed(self, files: Sequence[RelatedFile], language: Language, lines: Sequence[str]) -> frozenset[str]:
        theirs: set[str] = set()
        for file in files:
            self._pause()
            theirs.update(
                name for each in file.summary.definitions if not file.is_imported for name in _top_names(each)
            )
        return frozenset(theirs and theirs & self._found(language.defined_name, lines))

    def _found(self, pattern: re.Pattern[str], lines: Sequence[str]) -> set[str]:
        names: set[str] = set()
        for start in range(0, len(lines), 64):
            self._pause()
            text = "\n".join(line[:400].rstrip() for line in lines[start : start + 64])
            names.update(match[match.lastindex or 0] for match in pattern.finditer(text))
        return names

    def _shown(self, path: str) -> str:
        return path[len(self._project.root) + 1 :]


def _top_names(definition: SummaryEntry) -> tuple[str, ...]:
    return (definition.owner,) if definition.owner else definition.names


def _may_give(inner: Import, first: Import, through: str) -> bool:
    """Whether an import in a re-exporting file could provide a name that the edited file imports."""
    takes_package = first.takes_all or disk.parent(through).rpartition("/")[2] in first.names
    return inner.takes_all or takes_package or not set(inner.names).isdisjoint(first.names)

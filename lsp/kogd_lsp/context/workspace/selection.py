"""Selects the definitions to show for one cursor. They start the prompt, so any change costs a full prefill."""

import re
from collections.abc import Iterable, Iterator

from kogd_comm.wire.messages import ContextFile
from kogd_lsp.context.workspace.related import IndexEntry, RelatedFiles
from kogd_lsp.documents.document import Document, Position, size_bytes

# While the user types, newly used names may change the selection once per this many characters.
CHARACTERS_PER_CHANGE = 300
_SAVED_CHANGES = 2
_JUMP_LINES = 30
_LINES_ABOVE, _LINES_BELOW = 120, 40
_LINE_CHARACTERS = 200
_FILE_OVERHEAD_BYTES = 8  # a marker and two line ends
_SHORTEST_ENTRY_BYTES = 16
_MOST_MEANINGS = 2  # of one name
_MEMBERS_BYTES = 600  # of one type or module
_USE = re.compile(r"(\.|->|:)?([^\W\d]\w*)")
_QUALIFIER = re.compile(r"(\w+)(?:\.|::?)\w*\Z")


class ContextSelector:
    """Keeps one document's last selection for as long as it remains adequate."""

    def __init__(self) -> None:
        self._related: RelatedFiles | None = None
        self._budget_bytes = 0
        self._files: tuple[ContextFile, ...] = ()
        self._considered: set[str] = set()  # names that are shown, or that were near the cursor and did not fit
        self._line = self._characters = 0
        self._credit_characters = CHARACTERS_PER_CHANGE

    def files(
        self, related: RelatedFiles, document: Document, cursor: Position, budget_bytes: int
    ) -> tuple[ContextFile, ...]:
        typed_characters = abs(document.characters - self._characters) if self._related else 0
        self._credit_characters = min(
            self._credit_characters + typed_characters, _SAVED_CHANGES * CHARACTERS_PER_CHANGE
        )
        is_new, has_jumped = related is not self._related, abs(cursor.line - self._line) > _JUMP_LINES
        if budget_bytes != self._budget_bytes or (is_new and not (self._files and self._is_current(related))):
            self._choose(related, document, cursor, budget_bytes)
        elif is_new or has_jumped:
            if self._lacks(related, _names_near(document, cursor, _JUMP_LINES, _JUMP_LINES // 3), is_new):
                self._choose(related, document, cursor, budget_bytes)
        elif self._credit_characters >= CHARACTERS_PER_CHANGE and self._lacks(
            related, _names_near(document, cursor, 3, 0)
        ):
            before = self._files
            self._choose(related, document, cursor, budget_bytes)
            self._credit_characters -= CHARACTERS_PER_CHANGE * (self._files != before)
        self._related, self._budget_bytes = related, budget_bytes
        self._line, self._characters = cursor.line, document.characters
        return self._files

    def _is_current(self, related: RelatedFiles) -> bool:
        """Whether every file that is shown may still be used, and is as it was."""
        summaries = {file.path: file.summary for file in related.files}
        old = self._related
        assert old is not None
        shown = {file.path for file in self._files}
        return old.shadowed == related.shadowed and all(
            summaries.get(file.path) is file.summary for file in old.files if file.path in shown
        )

    def _lacks(self, related: RelatedFiles, names: Iterable[str], with_imports: bool = False) -> bool:
        if with_imports and self._related and not set(_imported_names(related)) <= set(_imported_names(self._related)):
            return True
        return any(name in related.by_name and name not in self._considered for name in names)

    def _choose(self, related: RelatedFiles, document: Document, cursor: Position, budget_bytes: int) -> None:
        snippets = _SnippetSet(related, budget_bytes)
        names = [*_names_near(document, cursor, _LINES_ABOVE, _LINES_BELOW), *_imported_names(related)]
        known = [name for name in dict.fromkeys(names) if name in related.by_name]
        self._considered = set(_names_near(document, cursor, 3, 0)).intersection(known)
        self._considered.update(name for name in known if snippets.add_name(name))
        self._files = snippets.files()


class _SnippetSet:
    """The selected snippets of each file, within a budget."""

    def __init__(self, related: RelatedFiles, budget_bytes: int) -> None:
        self._related, self._room_bytes = related, budget_bytes
        self._members_bytes = min(_MEMBERS_BYTES, budget_bytes // 2)
        self._pieces: dict[int, dict[int, str]] = {}

    def add_name(self, name: str) -> bool:
        """Returns whether there was room."""
        entries = self._related.by_name[name]
        if self._room_bytes < _SHORTEST_ENTRY_BYTES:
            return False
        if name.endswith("."):
            self._add_members(entries)
            return True
        if name.startswith(".") and len(entries) > 2 * _MOST_MEANINGS:  # too ambiguous, as `.get` is
            return True
        is_imported = self._related.files[entries[0].file].is_imported
        meant = [
            entry for entry in entries[:_MOST_MEANINGS] if self._related.files[entry.file].is_imported == is_imported
        ]
        added = [entry for entry in meant if self._add(entry, self._room_bytes)]
        for entry in added[:1]:
            members = self._related.by_name.get(f"{entry.definition.names[0]}.", ())
            self._add_members([member for member in members if member.definition.owner])
        return bool(added)

    def _add_members(self, entries: Iterable[IndexEntry]) -> None:
        floor_bytes = max(self._room_bytes - self._members_bytes, 0)
        for entry in entries:
            name = entry.definition.names[0]
            if not name.startswith("_") or name in self._related.language.implicit_members:
                self._add(entry, self._room_bytes - floor_bytes)

    def _add(self, entry: IndexEntry, room_bytes: int) -> bool:
        chosen = self._pieces.get(entry.file, {})
        new = {place: text for place, text in entry.definition.pieces if place not in chosen}
        cost_bytes = sum(map(size_bytes, new.values()))
        if not chosen:
            cost_bytes += size_bytes(self._related.files[entry.file].path) + _FILE_OVERHEAD_BYTES
        if cost_bytes > room_bytes:
            return False
        self._pieces[entry.file] = chosen | new
        self._room_bytes -= cost_bytes
        return True

    def files(self) -> tuple[ContextFile, ...]:
        """Imported files first, since the others are the ones being edited. Neither order depends on the cursor."""
        files = self._related.files
        order = sorted(self._pieces, key=lambda number: (not files[number].is_imported, files[number].path))
        return tuple(
            ContextFile(files[number].path, "".join(text for _, text in sorted(self._pieces[number].items())))
            for number in order
        )


def _imported_names(related: RelatedFiles) -> Iterator[str]:
    return (name for file in related.files for name in file.names)


def _names_near(document: Document, cursor: Position, above: int, below: int) -> Iterator[str]:
    """The keys of `RelatedFiles.by_name` that the lines around the cursor ask for, nearest first."""
    lines = document.lines
    typed = lines[cursor.line][max(cursor.column - _LINE_CHARACTERS, 0) : cursor.column]
    if qualifier := _QUALIFIER.search(typed[-60:]):
        yield f"{qualifier[1]}."
    rest = lines[cursor.line][cursor.column : cursor.column + _LINE_CHARACTERS]
    numbers = [
        *range(max(cursor.line - above, 0), cursor.line),
        *range(cursor.line + 1, min(cursor.line + below + 1, len(lines))),
    ]
    numbers.sort(key=lambda number: cursor.line - number if number < cursor.line else 3 * (number - cursor.line))
    text = "\n".join([typed + rest, *(lines[number][:_LINE_CHARACTERS] for number in numbers)])
    for access, name in dict.fromkeys(_USE.findall(text)):
        yield name
        if access:
            yield f".{name}"

"""Selects the definitions to show for one cursor. They start the prompt, so any change costs a full prefill."""

from collections.abc import Iterable, Iterator, Sequence

from kogd_comm.wire.messages import ContextFile
from kogd_lsp.context.workspace.nearby import header_keys, keys_near, receiver_keys
from kogd_lsp.context.workspace.recent import JUMP_LINES, Snippet, cost_bytes
from kogd_lsp.context.workspace.related import IndexEntry, RelatedFiles
from kogd_lsp.documents.document import Document, Position, size_bytes

# While the user types, newly used names may change the selection once per this many characters.
CHARACTERS_PER_CHANGE = 300
_SAVED_CHANGES = 2
_LINES_ABOVE, _LINES_BELOW = 120, 40
_SHORTEST_ENTRY_BYTES = 16
_MOST_MEANINGS = 2  # of one name
_TYPE_STEPS = 3  # from a function to its result, and to two base classes
_NEAREST = 8
_MOST_GUESSES = 80
_FIRST_TYPE_BYTES, _LATER_TYPE_BYTES = 300, (600, 2000)
_MOST_FOLLOWED = 40


class ContextSelector:
    """Keeps one document's last selection for as long as it remains adequate.

    If it `guesses`, it fills the budget with names that the file does not use yet.
    """

    def __init__(self, *, guesses: bool = False) -> None:
        self._guesses = guesses
        self._related: RelatedFiles | None = None
        self._budget_bytes = 0
        self._files: tuple[Snippet, ...] = ()
        self._considered: set[str] = set()  # names that are shown, or that were near the cursor and did not fit
        self._line = self._characters = 0
        self._credit_characters = CHARACTERS_PER_CHANGE

    def files(
        self, related: RelatedFiles, document: Document, cursor: Position, budget_bytes: int
    ) -> tuple[Snippet, ...]:
        typed_characters = abs(document.characters - self._characters) if self._related else 0
        self._credit_characters = min(
            self._credit_characters + typed_characters, _SAVED_CHANGES * CHARACTERS_PER_CHANGE
        )
        is_new, has_jumped = related is not self._related, abs(cursor.line - self._line) > JUMP_LINES
        if budget_bytes != self._budget_bytes or (is_new and not (self._files and self._is_current(related))):
            self._choose(related, document, cursor, budget_bytes)
        elif is_new or has_jumped:
            if self._lacks(related, keys_near(document, cursor, JUMP_LINES, JUMP_LINES // 3), is_new):
                self._choose(related, document, cursor, budget_bytes)
        elif self._credit_characters >= CHARACTERS_PER_CHANGE and self._lacks(
            related, keys_near(document, cursor, 3, 0)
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
        shown = {snippet.file.path for snippet in self._files}
        return old.shadowed == related.shadowed and all(
            summaries.get(file.path) is file.summary for file in old.files if file.path in shown
        )

    def _lacks(self, related: RelatedFiles, names: Iterable[str], with_imports: bool = False) -> bool:
        if with_imports and (old := self._related):
            has_new_files = not {file.path for file in related.files if file.is_imported} <= {
                file.path for file in old.files
            }
            if has_new_files or not set(_imported_names(related)) <= set(_imported_names(old)):
                return True
        return any(name in related.by_name and name not in self._considered for name in names)

    def _choose(self, related: RelatedFiles, document: Document, cursor: Position, budget_bytes: int) -> None:
        """Spends the budget from the surest need to the least sure."""
        if not related.by_name:  # reading the names near the cursor would only delay the keystroke
            self._considered, self._files = set(), ()
            return

        def known(*keys: str) -> list[str]:
            return [key for key in dict.fromkeys(keys) if key in related.by_name]

        snippets = _SnippetSet(related, budget_bytes)
        snippets.add_receiver(receiver_keys(document, cursor))
        closest, headers = [*keys_near(document, cursor, 3, 0)], [*header_keys(document, cursor)]
        near = known(*closest, *headers, *related.awaited, *keys_near(document, cursor, _LINES_ABOVE, _LINES_BELOW))
        farther = known(*related.used, *_imported_names(related))
        guesses = related.guesser.guesses([*closest, *headers]) if related.guesser and self._guesses else []
        self._considered = set(known(*closest))
        self._considered.update(key for key in near if snippets.add_name(key))
        snippets.add_types(near[:_NEAREST], 1, _FIRST_TYPE_BYTES)
        self._considered.update(key for key in guesses[:_NEAREST] + farther if snippets.add_name(key))
        self._considered.update(key for key in guesses[_NEAREST:_MOST_GUESSES] if snippets.add_name(key))
        for share_bytes in _LATER_TYPE_BYTES:
            snippets.add_types(known(*near, *farther)[:_MOST_FOLLOWED], 2, share_bytes)
        self._files = snippets.files()


class _SnippetSet:
    """The selected snippets of each file, within a budget."""

    def __init__(self, related: RelatedFiles, budget_bytes: int) -> None:
        self._related, self._room_bytes = related, budget_bytes
        self._pieces: dict[int, dict[int, str]] = {}
        self._known_types = set(related.used)
        self._followed: set[tuple[str, int]] = set()  # each type's name, with the steps that were left

    def add_receiver(self, keys: Sequence[str]) -> None:
        """Gives up to half of the budget to the members that the keys lead to."""
        before_bytes = self._room_bytes
        for key in keys:
            for entry in self._meanings(key):
                self._add_with_types(entry, _TYPE_STEPS, before_bytes // 2)
            if key.endswith("."):
                self._add_members(self._related.by_name.get(key, ()), before_bytes // 2)

    def add_name(self, key: str) -> bool:
        """Returns whether there was room."""
        if self._room_bytes < _SHORTEST_ENTRY_BYTES:
            return False
        return all([self._add(entry, 0) for entry in self._meanings(key)])  # noqa: C419, since each is tried

    def add_types(self, keys: Sequence[str], steps: int, share_bytes: int) -> None:
        """Spends up to `share_bytes` for each key on its members and on the types that its definition mentions."""
        self._followed.clear()
        for key in keys:
            for entry in self._meanings(key)[:1]:
                self._add_with_types(entry, steps, max(self._room_bytes - share_bytes, 0))

    def _meanings(self, key: str) -> list[IndexEntry]:
        entries, files = self._related.by_name.get(key, ()), self._related.files
        if not entries or key.endswith("."):
            return []
        if key.startswith("."):
            of_known_types = tuple(each for each in entries if each.definition.owner in self._known_types)
            if not of_known_types and len(entries) > 2 * _MOST_MEANINGS:  # too ambiguous, as `.get` is
                return []
            entries = of_known_types or entries
        first = files[entries[0].file]
        kind = (first.is_imported, first.is_direct)
        return [
            each
            for each in entries[:_MOST_MEANINGS]
            if (files[each.file].is_imported, files[each.file].is_direct) == kind
        ]

    def _add_with_types(self, entry: IndexEntry, steps: int, floor_bytes: int) -> None:
        """Adds a definition with its members, then the types that it mentions. Each is followed once."""
        if self._room_bytes - floor_bytes < _SHORTEST_ENTRY_BYTES or not self._add(entry, floor_bytes):
            return
        self._known_types.add(entry.definition.names[0])
        members = self._related.by_name.get(f"{entry.definition.names[0]}.", ())
        self._add_members([member for member in members if member.definition.owner], floor_bytes)
        for name in reversed(self._mentions(entry)) if steps else ():  # a result is mostly written last
            if (name, steps) not in self._followed:
                self._followed.add((name, steps))
                for meant in self._meanings(name)[:1]:
                    if meant.definition.is_type:
                        self._add_with_types(meant, steps - 1, floor_bytes)

    def _mentions(self, entry: IndexEntry) -> tuple[str, ...]:
        """A type that is declared in parts, or that extends its namesake, has the bases of each."""
        definition = entry.definition
        parts = self._related.by_name.get(definition.names[0], ())[:_MOST_MEANINGS] if definition.is_type else ()
        others = (part.definition for part in parts if part.definition.is_type and part.definition is not definition)
        return (*(name for other in others for name in other.mentions), *definition.mentions)

    def _add_members(self, entries: Iterable[IndexEntry], floor_bytes: int) -> None:
        for entry in entries:
            if self._room_bytes - floor_bytes < _SHORTEST_ENTRY_BYTES:
                return
            name = entry.definition.names[0]
            if not name.startswith("_") or name in self._related.language.implicit_members:
                self._add(entry, floor_bytes)

    def _add(self, entry: IndexEntry, floor_bytes: int) -> bool:
        """Adds it unless that would leave less than `floor_bytes` of the budget."""
        chosen = self._pieces.get(entry.file, {})
        new = {place: text for place, text in entry.definition.pieces if place not in chosen}
        if not new:
            return True
        cost = sum(map(size_bytes, new.values())) + (0 if chosen else cost_bytes(self._related.files[entry.file].path))
        if self._room_bytes - cost < floor_bytes:
            return False
        self._pieces[entry.file] = chosen | new
        self._room_bytes -= cost
        return True

    def files(self) -> tuple[Snippet, ...]:
        """Libraries come first, and the files that are being edited last. The order does not depend on the cursor."""
        chosen = [(self._related.files[number], pieces) for number, pieces in self._pieces.items()]
        chosen.sort(key=lambda each: (not each[0].is_library, not each[0].is_imported, each[0].path))
        return tuple(
            Snippet(file.origin, ContextFile(file.path, "".join(text for _, text in sorted(pieces.items()))))
            for file, pieces in chosen
        )


def _imported_names(related: RelatedFiles) -> Iterator[str]:
    return (name for file in related.files for name in file.names)

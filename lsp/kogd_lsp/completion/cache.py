"""The suggestion cache: a file's latest suggestions, served with no request while the user types along one of them."""

from collections import deque
from dataclasses import dataclass

from kogd_lsp.completion.cursor import CursorSnapshot
from kogd_lsp.completion.request_log import RequestRecord
from kogd_lsp.completion.stopping.suggestion import Suggestion

MAX_ENTRIES = 16


@dataclass(frozen=True)
class CacheEntry:
    snapshot: CursorSnapshot
    suggestion: Suggestion
    record: RequestRecord
    is_complete: bool  # False if the soft deadline cut it short


@dataclass(frozen=True)
class CacheHit:
    suggestion: Suggestion  # the part of the entry's suggestion that has not been typed yet
    entry: CacheEntry

    @property
    def is_at_origin(self) -> bool:
        return self.suggestion is self.entry.suggestion

    @property
    def is_consumed(self) -> bool:
        """Whether the user has typed all of it. An empty suggestion is a valid hit, but only where it was made."""
        return not self.suggestion.text and not self.is_at_origin


class SuggestionCache:
    def __init__(self) -> None:
        self._entries: deque[CacheEntry] = deque(maxlen=MAX_ENTRIES)  # the latest last
        self._last_lookup: tuple[CursorSnapshot, bool, CacheHit | None] | None = (
            None  # each keystroke looks up twice: once for its edit, and once for the editor's request
        )

    def add(self, entry: CacheEntry) -> None:
        self._entries.append(entry)
        self._last_lookup = None

    def clear(self) -> None:
        self._entries.clear()
        self._last_lookup = None

    def lookup_unconsumed(self, snapshot: CursorSnapshot, *, complete_only: bool) -> CacheHit | None:
        hit = self.lookup(snapshot, complete_only=complete_only)
        return hit if hit and not hit.is_consumed else None

    def lookup(self, snapshot: CursorSnapshot, *, complete_only: bool) -> CacheHit | None:
        """The latest suggestion that the user is typing along, or else one that has been typed in full."""
        if self._last_lookup is None or self._last_lookup[:2] != (snapshot, complete_only):
            self._last_lookup = snapshot, complete_only, self._search(snapshot, complete_only)
        return self._last_lookup[2]

    def _search(self, snapshot: CursorSnapshot, complete_only: bool) -> CacheHit | None:
        consumed = None
        for entry in reversed(self._entries):
            if (complete_only and not entry.is_complete) or (
                rest := snapshot.remainder(entry.snapshot, entry.suggestion)
            ) is None:
                continue
            if not (hit := CacheHit(rest, entry)).is_consumed:
                return hit
            if entry.suggestion.text:
                consumed = consumed or hit
        return consumed

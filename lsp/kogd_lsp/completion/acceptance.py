"""Counts the suggestions that are shown and accepted, and reports the counts to the daemon that the editor uses."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from kogd_comm.wire.messages import SuggestionCounts, SuggestionKind
from kogd_lsp.completion.cache import CacheEntry, CacheHit
from kogd_lsp.completion.request_log import RequestRecord
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.connection import DaemonConnection
from kogd_lsp.documents.document import Position

REPORT_DELAY_S = 2.0


class AcceptanceCounter:
    """A suggestion counts once as shown, however often it is served again while the user types along it.

    LSP has no message for a partial accept, so one is recognised by its edit: several characters of the suggestion
    arrive at once. Typing the same text is not an accept.
    """

    def __init__(self, connection: DaemonConnection) -> None:
        self._connection = connection
        self._offered: tuple[SourceFile, Sequence[CacheHit]] | None = None
        self._counted: WeakKeyDictionary[RequestRecord, Counter[str]] = WeakKeyDictionary()  # for each suggestion
        self._unreported: dict[tuple[str, SuggestionKind], Counter[str]] = defaultdict(Counter)
        self._report_timer: asyncio.TimerHandle | None = None

    def offered(self, source: SourceFile, hits: Sequence[CacheHit]) -> None:
        """An editor shows the first. Another counts as shown once some of it is accepted."""
        if hits:
            self._offered = source, hits
            self._count(source, hits[0].entry)

    def edited(self, source: SourceFile, cursor: Position, inserted: str) -> None:
        is_keystroke = len(inserted) < 2 or not any(map(str.isalnum, inserted))  # with any indent or closer it brings
        if is_keystroke or self._offered is None or self._offered[0] is not source:
            return
        snapshot = source.snapshot(cursor)
        for entry in (hit.entry for hit in self._offered[1]):
            rest = snapshot.remainder(entry.snapshot, entry.suggestion)
            if rest is not None and rest is not entry.suggestion:
                outcome = "partly_accepted" if rest.text else "accepted"
                self._count(source, entry, outcome, len(inserted.replace("\r\n", "\n")))
                return

    def accepted(self) -> None:
        """Called once the editor's own word of an accept has been matched with its suggestion."""
        if self._offered is not None:
            source, hits = self._offered
            for hit in hits:
                if hit.entry.record.was_accepted:
                    self._count(source, hit.entry, "accepted", len(hit.suggestion.text))

    def report(self) -> None:
        """While no daemon is ready, the counts wait for the next report."""
        if self._report_timer is not None:
            self._report_timer.cancel()
        self._report_timer = None
        if self._unreported and (link := self._connection.now()):
            link[0].report_usage(
                SuggestionCounts(language, kind, **counts) for (language, kind), counts in self._unreported.items()
            )
            self._unreported.clear()

    def _count(self, source: SourceFile, entry: CacheEntry, outcome: str = "shown", characters: int = 0) -> None:
        text, counted = entry.suggestion.text, self._counted.setdefault(entry.record, Counter())
        if counted["accepted"] or (counted and outcome == "shown"):
            return
        new = Counter(name for name in {"shown", outcome} if not counted[name])
        new["accepted_characters"] = min(characters, len(text) - counted["accepted_characters"])
        counted.update(new)
        self._unreported[source.language.name, "multi_line" if "\n" in text.strip() else "single_line"].update(new)
        if self._report_timer is None:
            self._report_timer = asyncio.get_running_loop().call_later(REPORT_DELAY_S, self.report)

"""Routes an editor's events to each file's `Suggester`, and schedules prefetches and idle warm-ups."""

import asyncio
import bisect
import itertools
from collections.abc import Callable

from kogd_lsp.completion.cache import CacheHit
from kogd_lsp.completion.cursor import end_of
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.completion.suggester import EditorSession, Suggester
from kogd_lsp.documents.document import Position

IDLE_S = 0.75
SLOW_IDLE_S = 3.0  # a warm-up occupies a slow daemon for longer, so it waits for a longer pause
MAX_UNASKED_EDITS = 32  # after this many edits with no request, a tool is editing or suggestions are off


class Completer:
    """`follow_settings` reloads the settings before any work that an edit did not trigger. It may close files. If the
    settings are invalid it returns the error, and nothing is sent."""

    def __init__(self, session: EditorSession, follow_settings: Callable[[], str | None] = lambda: None) -> None:
        self._session, self._follow_settings = session, follow_settings
        self._suggesters: dict[SourceFile, Suggester] = {}
        self._focus: Suggester | None = None
        self._shown_hits: tuple[Suggester, list[CacheHit]] | None = None
        self._idle: asyncio.TimerHandle | None = None

    def opened(self, source: SourceFile) -> None:
        self._suggesters[source] = suggester = Suggester(source, self._session)
        if not self._session.speculates:
            return
        self._session.connection.begin()
        if self._idle is None or self._focus is None:  # a file being typed in comes first
            self._when_idle(suggester, None)

    def closed(self, source: SourceFile) -> None:
        suggester = self._suggesters.pop(source)
        suggester.close()
        if self._focus is suggester:
            self._focus = None
        if self._shown_hits and self._shown_hits[0] is suggester:
            self._shown_hits = None

    def edited(self, source: SourceFile, cursor: Position | None, *, is_overtaken: bool = False) -> None:
        """`cursor` is None for an edit that does not look like typing. It `is_overtaken` if the next has arrived."""
        suggester = self._suggesters[source]
        suggester.unasked_edits += 1
        is_wanted = self._session.speculates and suggester.unasked_edits <= MAX_UNASKED_EDITS
        if cursor and is_wanted:
            self._focus_on(suggester)
            self._session.connection.begin()
        elif self._focus is suggester:
            self._stop_waiting()
        suggester.moved(source.snapshot(cursor) if cursor else None, may_speculate=is_wanted and not is_overtaken)
        if cursor and is_wanted:
            self._when_idle(suggester, cursor)

    async def suggest(self, source: SourceFile, cursor: Position, *, manual: bool) -> list[CacheHit]:
        suggester = self._suggesters[source]
        suggester.unasked_edits = 0
        self._focus_on(suggester)
        self._when_idle(suggester, cursor)
        hits = await suggester.suggest(source.snapshot(cursor), manual=manual)
        if hits:
            self._shown_hits = suggester, hits
        return hits

    def accepted(self) -> None:
        """Prefetches the suggestion that follows the one that the user has just accepted."""
        if self._follow_settings() or self._shown_hits is None:
            return
        suggester, hits = self._shown_hits
        source = suggester.source
        for entry in (hit.entry for hit in hits):
            end = end_of(entry.snapshot.cursor, entry.suggestion.text)
            if source.document.clamp(end) != end:
                continue
            rest = source.snapshot(end).remainder(entry.snapshot, entry.suggestion)
            if rest is not None and not rest.text:
                entry.record.was_accepted = True
                self._focus_on(suggester)
                self._when_idle(suggester, end)
                suggester.moved(source.snapshot(end), may_speculate=self._session.speculates, accepted=True)
                return

    def _focus_on(self, suggester: Suggester) -> None:
        if self._focus not in (None, suggester):
            self._focus.lose_focus()
        self._focus = suggester

    def _stop_waiting(self) -> None:
        if self._idle:
            self._idle.cancel()
        self._idle = None

    def _when_idle(self, suggester: Suggester, cursor: Position | None) -> None:
        if not self._session.warms_up:
            return
        self._stop_waiting()
        delay_s = SLOW_IDLE_S if self._session.speed.is_slow else IDLE_S
        self._idle = asyncio.get_running_loop().call_later(delay_s, self._warm_up, suggester, cursor)

    def _warm_up(self, suggester: Suggester, cursor: Position | None) -> None:
        self._idle = None
        source, connection = suggester.source, self._session.connection
        if self._follow_settings() or source not in self._suggesters:
            return
        if suggester.is_busy or connection.status.state == "loading":
            self._when_idle(suggester, cursor)
        elif link := connection.now():
            cursor = cursor or _warm_up_position(source, link[1].context_bytes // 2)
            suggester.warm_up(source.snapshot(source.document.clamp(cursor)), link)


def _warm_up_position(source: SourceFile, characters: int) -> Position:
    """A newly opened file has no known cursor. Any prompt near its top starts with its first lines, so use those."""
    ends = list(itertools.accumulate(map(len, source.document.lines[:characters])))
    return Position(bisect.bisect(ends, characters), 0)

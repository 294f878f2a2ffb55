"""Follows the user from file to file, and decides what is worth doing before anyone asks."""

import asyncio
import bisect
import itertools
from collections.abc import Callable

from kogd_lsp.completion.cache import Offer
from kogd_lsp.completion.cursor import end_of
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.completion.suggester import Shared, Suggester
from kogd_lsp.documents.document import Position

IDLE_S = 0.75
SLOW_IDLE_S = 3.0  # a warm-up keeps a slow daemon busy for long, so it waits for a real break
MAX_UNASKED_EDITS = 32  # after so many edits with no request, a program is writing or suggestions are switched off


class Completer:
    """`follow_settings` is called before work that no edit has just caused. It may close files, and returns what is
    wrong with faulty settings, under which nothing is sent."""

    def __init__(self, shared: Shared, follow_settings: Callable[[], str | None] = lambda: None) -> None:
        self._shared, self._follow_settings = shared, follow_settings
        self._suggesters: dict[SourceFile, Suggester] = {}
        self._unasked_edits: dict[SourceFile, int] = {}
        self._focus: Suggester | None = None
        self._offers: tuple[Suggester, list[Offer]] | None = None
        self._idle: asyncio.TimerHandle | None = None

    def opened(self, source: SourceFile) -> None:
        self._suggesters[source] = suggester = Suggester(source, self._shared)
        self._unasked_edits[source] = 0
        self._shared.connection.begin()
        if self._shared.warms_up and (self._idle is None or self._focus is None):  # a file being typed in comes first
            self._when_idle(suggester, None)

    def closed(self, source: SourceFile) -> None:
        suggester = self._suggesters.pop(source)
        del self._unasked_edits[source]
        suggester.close()
        if self._focus is suggester:
            self._focus = None
        if self._offers and self._offers[0] is suggester:
            self._offers = None

    def edited(self, source: SourceFile, cursor: Position | None) -> None:
        """`cursor` is None for an edit that does not look like typing."""
        suggester = self._suggesters[source]
        self._unasked_edits[source] += 1
        is_wanted = self._unasked_edits[source] <= MAX_UNASKED_EDITS
        if cursor and is_wanted:
            self._turn_to(suggester, cursor)
            self._shared.connection.begin()
        elif self._focus is suggester:
            self._stop_waiting()
        suggester.moved(source.place(cursor) if cursor else None, may_speculate=is_wanted)

    async def suggest(self, source: SourceFile, cursor: Position, *, manual: bool) -> list[Offer]:
        suggester = self._suggesters[source]
        self._unasked_edits[source] = 0
        self._turn_to(suggester, cursor)
        offers = await suggester.suggest(source.place(cursor), manual=manual)
        if offers:
            self._offers = suggester, offers
        return offers

    def accepted(self) -> None:
        """Fetches what follows the suggestion that is now in the document."""
        if self._follow_settings() or self._offers is None:
            return
        suggester, offers = self._offers
        source = suggester.source
        for known in (offer.known for offer in offers):
            end = end_of(known.place.cursor, known.suggestion.text)
            if source.document.clamp(end) != end:
                continue
            rest = source.place(end).remainder(known.place, known.suggestion)
            if rest is not None and not rest.text:
                known.record.was_accepted = True
                self._turn_to(suggester, end)
                suggester.moved(source.place(end), may_speculate=True, accepted=True)
                return

    def _turn_to(self, suggester: Suggester, cursor: Position) -> None:
        if self._focus not in (None, suggester):
            self._focus.rest()
        self._focus = suggester
        if self._shared.warms_up:
            self._when_idle(suggester, cursor)

    def _stop_waiting(self) -> None:
        if self._idle:
            self._idle.cancel()
        self._idle = None

    def _when_idle(self, suggester: Suggester, cursor: Position | None) -> None:
        self._stop_waiting()
        delay_s = SLOW_IDLE_S if self._shared.pace.is_slow else IDLE_S
        self._idle = asyncio.get_running_loop().call_later(delay_s, self._warm_up, suggester, cursor)

    def _warm_up(self, suggester: Suggester, cursor: Position | None) -> None:
        self._idle = None
        source, connection = suggester.source, self._shared.connection
        if self._follow_settings() or source not in self._suggesters:
            return
        if suggester.is_busy or connection.status.state == "loading":
            self._when_idle(suggester, cursor)
        elif link := connection.now():
            cursor = cursor or _end_of_opening(source, link[1].context_bytes // 2)
            suggester.warm_up(source.place(source.document.clamp(cursor)), link)


def _end_of_opening(source: SourceFile, characters: int) -> Position:
    """A file that was just opened has no known cursor, but a prompt for any place near its top begins with its top."""
    ends = list(itertools.accumulate(map(len, source.document.lines[:characters])))
    return Position(bisect.bisect(ends, characters), 0)

"""Suggestions for one file, such that the user never waits twice for the same text."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from kogd_comm.wire.client import DaemonClient, DaemonError
from kogd_comm.wire.messages import Welcome
from kogd_lsp.completion.anchor import Anchor, NothingToAskError
from kogd_lsp.completion.cache import Known, Memory, Offer
from kogd_lsp.completion.cursor import Place
from kogd_lsp.completion.generation import Generation, Pace
from kogd_lsp.completion.request_log import Journal, Record
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.completion.stopping import Suggestion
from kogd_lsp.connection import Connection

MAX_ALTERNATIVES = 3
LINGER_S = 0.1  # VS Code cancels a request just before it tells of the key, which may match the text under way
SAMPLES_WAIT_S = 3.0  # how long a manual trigger's first suggestion is held back for the others
_SAMPLE_TEMPERATURES = (0.7, 0.9, 1.0, 1.2)  # more than are needed, since samples often come out alike
_SAMPLE_TOP_P = 0.95

_Link = tuple[DaemonClient, Welcome]


@dataclass
class Shared:
    """What the files of one editor have in common."""

    connection: Connection
    journal: Journal = field(default_factory=Journal)
    pace: Pace = field(default_factory=Pace)
    seeds: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))
    warms_up: bool = True
    hurries: bool = True


class Suggester:
    def __init__(self, source: SourceFile, shared: Shared) -> None:
        self.source = source
        self._shared = shared
        self._anchor = Anchor(source)
        self._memory = Memory()
        self._running: tuple[Place, Generation] | None = None
        self._warming: Generation | None = None
        self._last_sent: Record | None = None
        self._latency_ms: float | None = None  # of a suggestion that the status has not told of
        self._waiter: asyncio.Task[Any] | None = None
        self._linger: asyncio.TimerHandle | None = None

    @property
    def is_busy(self) -> bool:
        return self._running is not None or self._waiter is not None

    def moved(self, place: Place | None, *, may_speculate: bool, accepted: bool = False) -> None:
        """The text has changed, and the cursor is probably at `place`. Work for it starts ahead of the request."""
        if not accepted:
            self._supersede()
        elif self._waiter:
            return
        offer = self._memory.recall(place, whole_only=False) if place else None
        is_answered = offer is not None and not offer.is_used_up
        if place and not is_answered and self._leading_to(place):
            return
        self._cancel("the text changed", spares_warm_up=is_answered)
        if place is None or not may_speculate or is_answered:
            return
        follows_suggestion = accepted or offer is not None
        if (link := self._shared.connection.now()) and (follows_suggestion or not self._shared.pace.is_slow):
            cause = "prefetch after a suggestion" if follows_suggestion else "typing"
            with contextlib.suppress(NothingToAskError):  # the request, if one comes, is told why
                self._check_allowed()
                self._running = place, self._start(place, link, cause, priority="speculative")

    async def suggest(self, place: Place, *, manual: bool) -> list[Offer]:
        """The first is the greedy one. An edit or a newer request cancels the calling task."""
        self._supersede()
        self._waiter = task = asyncio.current_task()
        cause = "manual trigger" if manual else "typing"
        try:
            if manual or not (self._running and self._running[0] is place):  # else it was checked a moment ago
                self._check_allowed()
            offers = await (self._alternatives(place) if manual else self._only(place))
        except NothingToAskError as reason:
            self._shared.journal.unasked(self.source.path, place.cursor, cause, str(reason))
            return []
        except DaemonError as error:
            self._shared.connection.failed(error)
            return []
        finally:
            if self._waiter is task:
                self._waiter = None
                if self._running:
                    self._linger = asyncio.get_running_loop().call_later(LINGER_S, self._cancel, "by the editor")
        for offer in offers:
            offer.known.record.answers += 1
        if task and (latency_ms := self._latency_ms) is not None:
            self._latency_ms = None
            task.add_done_callback(lambda _: self._shared.connection.succeeded(latency_ms))  # after the answer
        return offers

    def warm_up(self, place: Place, link: _Link) -> None:
        """Moves the anchor to the cursor, and has the daemon read the new prompt while nobody waits."""
        if self._uses_upstream():
            return
        with contextlib.suppress(NothingToAskError):
            self._check_allowed()
            record = Record(self.source.path, place.cursor, "warm-up")
            prompt = self._anchor.prompt(place, link[1], is_idle=True)
            new, last = prompt.request, self._last_sent and self._last_sent.request
            if last and (new.files, new.prefix, new.suffix) == (last.files, last.prefix, last.suffix):
                return
            prompt = replace(prompt, request=msgspec.structs.replace(new, priority="speculative", max_tokens=0))
            self._last_sent = self._shared.journal.add(record)
            self._warming = Generation(link[0], self.source.language, prompt, record, is_patient=True)

    def rest(self) -> None:
        """The user has turned to another file, which may change what is best here."""
        self._anchor.lift()
        self._memory.clear()
        if self._waiter is None:
            self._cancel("another file is being edited")

    def close(self) -> None:
        self._supersede()
        self._cancel("the file was closed")

    async def _only(self, place: Place) -> list[Offer]:
        offer = await self._greedy(place, manual=False)
        return [offer] if offer and offer.suggestion.text else []

    async def _greedy(self, place: Place, *, manual: bool) -> Offer | None:
        if offer := self._memory.answer(place, whole_only=manual):
            return offer
        if generation := self._leading_to(place):
            generation.promote()
            generation.is_patient = self._is_patient(manual)
            await generation.ended.wait()
            if offer := self._memory.answer(place, whole_only=manual):
                return offer
            if generation.error and not (generation.was_speculative and generation.error.code == "busy"):
                raise generation.error
        generation = self._begin(place, await self._link(place, manual=manual), manual=manual)
        await generation.ended.wait()
        if generation.error:
            raise generation.error
        return self._memory.answer(place, whole_only=manual)

    async def _alternatives(self, place: Place) -> list[Offer]:
        """All are asked for at once, so that they cost one round trip, and a daemon can decode them together."""
        link = await self._link(place, manual=True)
        if not self._memory.answer(place, whole_only=True) and not self._leading_to(place):
            self._begin(place, link, manual=True)
        temperatures = _SAMPLE_TEMPERATURES[: MAX_ALTERNATIVES - 1 if self._shared.pace.is_slow else None]
        sampling = ({"temperature": each, "seed": next(self._shared.seeds)} for each in temperatures)
        samples = [
            self._start(place, link, "alternative", manual=True, top_p=_SAMPLE_TOP_P, **each) for each in sampling
        ]
        try:
            first = await self._greedy(place, manual=True)
            offers = {_gist(first.suggestion): first} if first and first.suggestion.text else {}
            deadline_s = asyncio.get_running_loop().time() + SAMPLES_WAIT_S if self._shared.hurries else None
            for sample in samples:
                if len(offers) == MAX_ALTERNATIVES:
                    break
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline_s):
                        await sample.ended.wait()
                if (suggestion := sample.suggestion) and suggestion.text:
                    known = Known(place, suggestion, sample.record, is_whole=True)
                    offers.setdefault(_gist(suggestion), Offer(suggestion, known))
        finally:
            for sample in samples:
                sample.cancel("no longer needed")
        for offer in reversed(offers.values()):  # so that the first is found first
            self._memory.add(offer.known)
        return list(offers.values())

    async def _link(self, place: Place, *, manual: bool) -> _Link:
        connection, cause = self._shared.connection, "manual trigger" if manual else "typing"
        if link := connection.now():
            return link
        try:
            return await connection.link(insists=manual)
        except DaemonError as error:
            raise NothingToAskError(str(error)) from None
        except asyncio.CancelledError:
            self._shared.journal.unasked(self.source.path, place.cursor, cause, "the daemon was not ready yet")
            raise

    def _begin(self, place: Place, link: _Link, *, manual: bool) -> Generation:
        self._cancel("the cursor moved")
        generation = self._start(place, link, "manual trigger" if manual else "typing", manual=manual)
        self._running = place, generation
        return generation

    def _start(self, place: Place, link: _Link, cause: str, *, manual: bool = False, **fields: Any) -> Generation:
        record = Record(self.source.path, place.cursor, cause)
        if self._uses_upstream():  # the prompt ends at the cursor there, so freezing would only make it stale
            self._anchor.lift()
        prompt = self._anchor.prompt(place, link[1], manual=manual)
        prompt = replace(prompt, request=msgspec.structs.replace(prompt.request, **fields))
        self._last_sent = self._shared.journal.add(record)
        is_patient = self._is_patient(manual)
        return Generation(link[0], self.source.language, prompt, record, is_patient=is_patient, on_end=self._ended)

    def _is_patient(self, manual: bool) -> bool:
        return manual or not self._shared.hurries

    def _ended(self, generation: Generation) -> None:
        self._shared.pace.note(generation.written_characters, generation.writing_s)
        if self._running and self._running[1] is generation:
            if generation.suggestion is not None:
                known = Known(self._running[0], generation.suggestion, generation.record, not generation.was_hurried)
                self._memory.add(known)
                self._latency_ms = generation.record.timings["total_ms"]
            self._running = None

    def _leading_to(self, place: Place) -> Generation | None:
        """The running generation, if it has said all that was typed since it began. To wait for text that might
        match would cost a second round trip whenever it does not."""
        if self._running is None:
            return None
        typed, generation = place.typed_since(self._running[0]), self._running[1]
        return generation if typed is not None and generation.text.startswith(typed) else None

    def _uses_upstream(self) -> bool:
        ended = (record.finished for record in reversed(self._shared.journal.records))
        return next((finished.upstream for finished in ended if finished), False)

    def _check_allowed(self) -> None:
        if reason := self.source.refusal():
            raise NothingToAskError(reason)

    def _supersede(self) -> None:
        """Neovim does not cancel a request when the user types on, so we do."""
        if self._waiter:
            self._waiter.cancel()
        if self._linger:
            self._linger.cancel()
        self._waiter = self._linger = None

    def _cancel(self, cause: str, *, spares_warm_up: bool = False) -> None:
        if self._running:
            self._running[1].cancel(cause)
        if self._warming and not spares_warm_up:
            self._warming.cancel(cause)
            self._warming = None


def _gist(suggestion: Suggestion) -> str:
    """Suggestions that differ only in blanks are the same choice."""
    return "".join(suggestion.text.split())

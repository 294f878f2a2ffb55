"""Serves one file's suggestions: from the cache, from a request already in flight, or from a new request."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass, field
from typing import Any

from kogd_comm.wire.client import DaemonClient, DaemonError
from kogd_comm.wire.link import TCP_SCHEME
from kogd_comm.wire.messages import Finished, Welcome
from kogd_lsp.completion.anchor import Anchor, Prompt, RequestSkippedError
from kogd_lsp.completion.cache import CacheEntry, CacheHit, SuggestionCache
from kogd_lsp.completion.cursor import CursorSnapshot
from kogd_lsp.completion.generation import DecodeSpeed, SuggestionGeneration
from kogd_lsp.completion.indent_limit import indent_limit
from kogd_lsp.completion.request_log import RequestLog, RequestRecord
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.completion.stopping.suggestion import Suggestion
from kogd_lsp.connection import DaemonConnection

MAX_ALTERNATIVES = 3
LINGER_S = 0.1  # VS Code cancels just before it reports a keystroke, which may match the request in flight
SAMPLES_WAIT_S = 3.0  # how long a manual trigger waits for its sampled alternatives
_SAMPLE_TEMPERATURES = (0.7, 0.9, 1.0, 1.2)  # more than are shown, since samples are often equal
_SAMPLE_TOP_P = 0.95

_Link = tuple[DaemonClient, Welcome]


@dataclass
class EditorSession:
    """The state that all files of one editor share."""

    connection: DaemonConnection
    request_log: RequestLog = field(default_factory=RequestLog)
    speed: DecodeSpeed = field(default_factory=DecodeSpeed)
    seeds: "itertools.count[int]" = field(default_factory=lambda: itertools.count(1))
    speculates: bool = True  # whether work may start before the editor asks for it
    warms_up: bool = True
    has_deadlines: bool = True
    uses_upstream: bool = False  # the daemon said that an upstream served its latest request

    def note_finished(self, finished: Finished) -> None:
        self.uses_upstream = finished.upstream


class Suggester:
    def __init__(self, source: SourceFile, session: EditorSession) -> None:
        self.source = source
        self.unasked_edits = 0  # since the editor's last request
        self._session = session
        self._anchor = Anchor(source)
        self._cache = SuggestionCache()
        self._running: tuple[CursorSnapshot, SuggestionGeneration] | None = None
        self._warming: SuggestionGeneration | None = None
        self._last_sent: RequestRecord | None = None
        self._latency_ms: float | None = None  # of the last suggestion, until the status reports it
        self._waiter: asyncio.Task[Any] | None = None
        self._linger: asyncio.TimerHandle | None = None

    @property
    def is_busy(self) -> bool:
        return self._running is not None or self._waiter is not None

    def moved(self, snapshot: CursorSnapshot | None, *, may_speculate: bool, accepted: bool = False) -> None:
        """Called after an edit, with the likely cursor. Starts a speculative request before the editor asks."""
        if not accepted:
            self._supersede()
        elif self._waiter:
            return
        hit = self._cache.lookup(snapshot, complete_only=False) if snapshot else None
        is_answered = hit is not None and not hit.is_consumed
        if snapshot and not is_answered and self._matching_generation(snapshot):
            return
        self._cancel("the text changed", spares_warm_up=is_answered)
        if snapshot is None or not may_speculate or is_answered:
            return
        follows_suggestion = accepted or hit is not None
        if (link := self._session.connection.now()) and (follows_suggestion or not self._session.speed.is_slow):
            cause = "prefetch after a suggestion" if follows_suggestion else "typing"
            with contextlib.suppress(RequestSkippedError):  # `suggest` logs the reason if the editor asks
                self._check_allowed()
                self._running = snapshot, self._start(snapshot, link, cause, priority="speculative")

    async def suggest(self, snapshot: CursorSnapshot, *, manual: bool) -> list[CacheHit]:
        """The greedy suggestion comes first. An edit or a newer request cancels the calling task."""
        self._supersede()
        self._waiter = task = asyncio.current_task()
        cause = "manual trigger" if manual else "typing"
        try:
            if manual or not (self._running and self._running[0] is snapshot):  # else `moved` checked it
                self._check_allowed()
            hits = await (self._alternatives(snapshot) if manual else self._only(snapshot))
        except RequestSkippedError as reason:
            self._session.request_log.add_skipped(self.source.path, snapshot.cursor, cause, str(reason))
            return []
        except DaemonError as error:
            self._session.connection.failed(error)
            return []
        finally:
            if self._waiter is task:
                self._waiter = None
                if self._running:
                    self._linger = asyncio.get_running_loop().call_later(LINGER_S, self._cancel, "by the editor")
        for hit in hits:
            hit.entry.record.answers += 1
        if task and (latency_ms := self._latency_ms) is not None:
            self._latency_ms = None
            task.add_done_callback(lambda _: self._session.connection.succeeded(latency_ms))  # after the answer
        return hits

    def warm_up(self, snapshot: CursorSnapshot, link: _Link) -> None:
        """Moves the anchor to the cursor, and has the daemon prefill the new prompt while the user is idle."""
        if self._session.uses_upstream:
            return
        with contextlib.suppress(RequestSkippedError):
            self._check_allowed()
            record = RequestRecord(self.source.path, snapshot.cursor, "warm-up")
            prompt = self._anchor.prompt(snapshot, link[1], is_idle=True)
            new, last = prompt.request, self._last_sent and self._last_sent.request
            if last and (new.files, new.prefix, new.suffix) == (last.files, last.prefix, last.suffix):
                return
            prompt = prompt.with_fields(priority="speculative", max_tokens=0)
            self._warming = self._send(link, prompt, record, waits_for_end=True)

    def lose_focus(self) -> None:
        """The user is editing another file, which may change this file's context and so its best suggestion."""
        self._anchor.reset()
        self._cache.clear()
        if self._waiter is None:
            self._cancel("another file is being edited")

    def close(self) -> None:
        self._supersede()
        self._cancel("the file was closed")

    async def _only(self, snapshot: CursorSnapshot) -> list[CacheHit]:
        hit = await self._greedy(snapshot, manual=False)
        return [hit] if hit and hit.suggestion.text else []

    async def _greedy(self, snapshot: CursorSnapshot, *, manual: bool) -> CacheHit | None:
        if hit := self._cache.lookup_unconsumed(snapshot, complete_only=manual):
            return hit
        if generation := self._matching_generation(snapshot):
            generation.promote()
            generation.waits_for_end = self._waits_for_end(manual)
            await generation.ended.wait()
            if hit := self._cache.lookup_unconsumed(snapshot, complete_only=manual):
                return hit
            if generation.error and not (generation.was_speculative and generation.error.code == "busy"):
                raise generation.error
        generation = self._begin(snapshot, await self._link(snapshot, manual=manual), manual=manual)
        await generation.ended.wait()
        if generation.error:
            raise generation.error
        return self._cache.lookup_unconsumed(snapshot, complete_only=manual)

    async def _alternatives(self, snapshot: CursorSnapshot) -> list[CacheHit]:
        """Requests all alternatives at once, so that they cost one round trip and the daemon can batch them."""
        link = await self._link(snapshot, manual=True)
        if not self._cache.lookup_unconsumed(snapshot, complete_only=True) and not self._matching_generation(snapshot):
            self._begin(snapshot, link, manual=True)
        temperatures = _SAMPLE_TEMPERATURES[: MAX_ALTERNATIVES - 1 if self._session.speed.is_slow else None]
        sampling = ({"temperature": each, "seed": next(self._session.seeds)} for each in temperatures)
        samples = [
            self._start(snapshot, link, "alternative", manual=True, top_p=_SAMPLE_TOP_P, **each) for each in sampling
        ]
        try:
            first = await self._greedy(snapshot, manual=True)
            hits = {_deduplication_key(first.suggestion): first} if first and first.suggestion.text else {}
            deadline_s = asyncio.get_running_loop().time() + SAMPLES_WAIT_S if self._session.has_deadlines else None
            for sample in samples:
                if len(hits) == MAX_ALTERNATIVES:
                    break
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline_s):
                        await sample.ended.wait()
                if (suggestion := sample.suggestion) and suggestion.text:
                    entry = CacheEntry(snapshot, suggestion, sample.record, is_complete=True)
                    hits.setdefault(_deduplication_key(suggestion), CacheHit(suggestion, entry))
        finally:
            for sample in samples:
                sample.cancel("no longer needed")
        for hit in reversed(hits.values()):  # the cache returns its newest entry first
            self._cache.add(hit.entry)
        return list(hits.values())

    async def _link(self, snapshot: CursorSnapshot, *, manual: bool) -> _Link:
        path, cause = self.source.path, "manual trigger" if manual else "typing"
        try:
            return await self._session.connection.link(force=manual)
        except DaemonError as error:
            raise RequestSkippedError(str(error)) from None
        except asyncio.CancelledError:
            self._session.request_log.add_skipped(path, snapshot.cursor, cause, "the daemon was not ready yet")
            raise

    def _begin(self, snapshot: CursorSnapshot, link: _Link, *, manual: bool) -> SuggestionGeneration:
        self._cancel("the cursor moved")
        generation = self._start(snapshot, link, "manual trigger" if manual else "typing", manual=manual)
        self._running = snapshot, generation
        return generation

    def _start(
        self, snapshot: CursorSnapshot, link: _Link, cause: str, *, manual: bool = False, **fields: Any
    ) -> SuggestionGeneration:
        record = RequestRecord(self.source.path, snapshot.cursor, cause)
        if self._session.uses_upstream:  # an upstream's prefix ends at the cursor, so freezing gains nothing
            self._anchor.reset()
        prompt = self._anchor.prompt(snapshot, link[1], manual=manual)
        # A cancellation reaches a local daemon before the line ends, and asking a slow one twice would cost too much.
        if link[0].address.startswith(TCP_SCHEME) and not (self._session.speed.is_slow or self._session.uses_upstream):
            fields["min_indent"] = indent_limit(prompt.context)
        prompt = prompt.with_fields(**fields)
        return self._send(link, prompt, record, waits_for_end=self._waits_for_end(manual))

    def _send(self, link: _Link, prompt: Prompt, record: RequestRecord, *, waits_for_end: bool) -> SuggestionGeneration:
        self._last_sent = self._session.request_log.add(record)
        language, on_finished = self.source.language, self._session.note_finished
        return SuggestionGeneration(
            link[0], language, prompt, record, waits_for_end=waits_for_end, on_end=self._ended, on_finished=on_finished
        )

    def _waits_for_end(self, manual: bool) -> bool:
        return manual or not self._session.has_deadlines

    def _ended(self, generation: SuggestionGeneration) -> None:
        self._session.speed.note(generation.written_characters, generation.writing_s)
        if self._running and self._running[1] is generation:
            if (suggestion := generation.suggestion) is not None:
                self._cache.add(
                    CacheEntry(self._running[0], suggestion, generation.record, not generation.hit_deadline)
                )
                self._latency_ms = generation.record.timings["total_ms"]
            self._running = None

    def _matching_generation(self, snapshot: CursorSnapshot) -> SuggestionGeneration | None:
        """The request in flight, if its text so far starts with all that was typed since it was sent. Waiting for text
        that only might match would cost a second round trip whenever it does not."""
        if self._running is None:
            return None
        typed, generation = snapshot.typed_since(self._running[0]), self._running[1]
        return generation if typed is not None and generation.text.startswith(typed) else None

    def _check_allowed(self) -> None:
        if reason := self.source.refusal():
            raise RequestSkippedError(reason)

    def _supersede(self) -> None:
        """Cancels the editor's pending request. Neovim does not do so itself when the user keeps typing."""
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


def _deduplication_key(suggestion: Suggestion) -> str:
    """Suggestions that differ only in whitespace count as one."""
    return "".join(suggestion.text.split())

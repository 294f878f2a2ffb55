"""One completion request in flight: streams the daemon's reply through the stop rule."""

import asyncio
import statistics
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

import msgspec

from kogd_comm.wire.client import DaemonClient, DaemonError
from kogd_comm.wire.messages import Chunk, Finished
from kogd_lsp.completion.anchor import Prompt
from kogd_lsp.completion.request_log import RequestRecord
from kogd_lsp.completion.stopping.rule import StopRule
from kogd_lsp.completion.stopping.suggestion import Suggestion
from kogd_lsp.languages import Language
from kogd_lsp.privacy.masking.placeholders import RestoredStream

SOFT_DEADLINE_S = 0.9
_SLOW_CHARACTERS_PER_S = 200  # a short function then takes more than a second
_MIN_SAMPLE_CHARACTERS = 8  # shorter texts are too noisy to time

_Replies = AsyncGenerator[Chunk | Finished, None]


class DecodeSpeed:
    """Tracks whether the daemon decodes slowly. Timing starts at the first chunk, to leave out network latency."""

    def __init__(self) -> None:
        self._seconds_per_character: deque[float] = deque(maxlen=3)
        self.is_slow = False

    def note(self, characters: int, elapsed_s: float) -> None:
        if characters >= _MIN_SAMPLE_CHARACTERS:
            self._seconds_per_character.append(elapsed_s / characters)
            self.is_slow = statistics.median_low(self._seconds_per_character) * _SLOW_CHARACTERS_PER_S > 1


class SuggestionGeneration:
    """Sends its request at once. When `ended` is set, it has a `suggestion` or an `error`, or was cancelled.

    Unless it `waits_for_end`, it ends after `SOFT_DEADLINE_S` with the complete statements received so far.
    """

    def __init__(
        self,
        client: DaemonClient,
        language: Language,
        prompt: Prompt,
        record: RequestRecord,
        *,
        waits_for_end: bool,
        on_end: Callable[["SuggestionGeneration"], None] = lambda generation: None,
        on_finished: Callable[[Finished], None] = lambda finished: None,
    ) -> None:
        self._client, self._on_end, self._on_finished = client, on_end, on_finished
        self._request = record.request = prompt.request
        record.stamp("context_ms")
        replies = self._send()  # first, so that the daemon works while the rest is set up
        self.record, self.waits_for_end = record, waits_for_end
        self.ended = asyncio.Event()
        self.suggestion: Suggestion | None = None
        self.error: DaemonError | None = None
        self.hit_deadline = False
        self.written_characters, self.writing_s = 0, 0.0  # after the first chunk
        self._language, self._context, self._placeholders = language, prompt.context, prompt.placeholders
        self._start_reading()
        self.task = asyncio.create_task(self._run(replies))  # runs on after `ended` until the token counts arrive

    def promote(self) -> None:
        """Raises a speculative request to interactive priority, because the editor is now waiting for it."""
        if self._request.priority == "speculative":
            self._request = msgspec.structs.replace(self._request, priority="interactive")
            if self._request_id is not None:
                self._client.promote(self._request_id)

    def cancel(self, cause: str) -> None:
        if not self.ended.is_set():
            self._stop_daemon()  # now, so that it has made room when the next request comes
            self.task.cancel()
            self._end(f"cancelled: {cause}")

    def _send(self) -> _Replies:
        self.was_speculative = self._request.priority == "speculative"  # the daemon may drop speculative work
        self._request_id: int | None = None
        return self._client.complete(self._request, on_sent=self._note_id, joins_chunks=True)

    def _stop_daemon(self) -> None:
        if self._request_id is not None:
            self._client.cancel(self._request_id)

    def _start_reading(self) -> None:
        context = self._context
        self._rule = StopRule(self._language, context.prefix, context.typed, context.suffix)
        self._stream = RestoredStream(self._placeholders, context.typed)
        self.text = ""  # the model's text so far, with masked values restored
        self._is_overdue = False
        self._timer = asyncio.get_running_loop().call_later(SOFT_DEADLINE_S, self._on_deadline)

    async def _run(self, replies: _Replies) -> None:
        await self._receive(replies)
        if not self.ended.is_set():  # The daemon stopped at a shallow line that the stop rule did not take for the end.
            self._timer.cancel()  # The text starts over, so the old deadline could keep less than had already come.
            self._request = self.record.request = msgspec.structs.replace(self._request, min_indent=0)
            self.record.model_text = ""
            self._start_reading()
            await self._receive(self._send())

    async def _receive(self, replies: _Replies) -> None:
        try:
            async with aclosing(replies):
                async for reply in replies:
                    if isinstance(reply, Finished):
                        self._finish(reply)
                    elif not self.ended.is_set():
                        self._take(reply.text)
        except DaemonError as error:
            self._fail(error)
        except Exception as error:  # a bug in a filter must not leave the editor waiting
            self._fail(DaemonError(f"unexpected {type(error).__name__} while reading a suggestion; please report it"))

    def _note_id(self, request_id: int) -> None:
        self._request_id = request_id

    def _take(self, text: str) -> None:
        record = self.record
        if record.chunks:
            self.written_characters += len(text)
            self.writing_s = time.perf_counter() - record.started_at_s - record.timings["first_token_ms"] / 1000
        else:
            record.stamp("first_token_ms")
        record.chunks += 1
        record.model_text += text
        if suggestion := self._read(self._stream.push(text)):
            self._decide(suggestion)
        elif self._is_overdue:
            self._take_partial()

    def _read(self, text: str) -> Suggestion | None:
        self.text += text
        return self._rule.feed(text) if text else None

    def _finish(self, finished: Finished) -> None:
        self.record.finished = finished
        self._on_finished(finished)
        if self.ended.is_set() or (finished.reason == "indent" and self._request.min_indent):
            return
        if finished.reason == "cancelled":
            self._fail(DaemonError("the daemon dropped the request for more urgent work; ask again", "busy"))
        else:
            self.record.daemon_ended_it = True
            suggestion = self._read(self._stream.push("", is_last=True))
            self._decide(suggestion or self._rule.finish(cut_off=finished.reason != "stop"))

    def _on_deadline(self) -> None:
        self._is_overdue = True
        if self._take_partial():
            self.task.cancel()  # do not wait for the next chunk, which may be slow to come

    def _take_partial(self) -> bool:
        if self.waits_for_end or not (ready := self._rule.ready()).text:
            return False
        self.hit_deadline = True
        self._decide(replace(ready, rule="the daemon is slow, so the whole statements so far were taken"))
        return True

    def _decide(self, suggestion: Suggestion) -> None:
        if self._placeholders.is_left_in(suggestion.text):
            suggestion = Suggestion("", rule="the model wrote a placeholder whose masked value cannot be put back")
        self.suggestion = suggestion
        self.record.suggestion = replace(suggestion, text=self._placeholders.conceal(suggestion.text))
        self._end(suggestion.rule)
        asyncio.get_running_loop().call_soon(self._stop_daemon)  # behind those who wait for the suggestion

    def _fail(self, error: DaemonError) -> None:
        if not self.ended.is_set():
            self.error = error
            self._end(f"failed: {error}")

    def _end(self, outcome: str) -> None:
        self.record.outcome = outcome
        self.record.stamp("total_ms")
        self._timer.cancel()
        self.ended.set()
        self._on_end(self)

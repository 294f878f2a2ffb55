"""Turns the model's streamed text into a suggestion, through `markers`, `preamble`, `boundary` and `copies`."""

from kogd_lsp.completion.stopping.boundary import BoundaryDetector
from kogd_lsp.completion.stopping.copies import awaits_evidence, unless_copied
from kogd_lsp.completion.stopping.markers import MarkerFilter
from kogd_lsp.completion.stopping.overlap import is_blank_string
from kogd_lsp.completion.stopping.preamble import PreambleFilter
from kogd_lsp.completion.stopping.suggestion import StopReason, Suggestion, ended
from kogd_lsp.completion.stopping.surroundings import CursorSurroundings
from kogd_lsp.languages import Language


class StopRule:
    """Call `feed` with each chunk until it returns a suggestion, or `finish` if the stream ends first.

    `after` is the text that follows the cursor now, even if the model was shown an older one. The result does not
    depend on how the model's text is cut into chunks.
    """

    def __init__(self, language: Language, prefix: tuple[str, ...], typed: str, after: str) -> None:
        self._cursor = CursorSurroundings(language, prefix, typed, after)
        self._markers = MarkerFilter(self._cursor)
        self._preamble = PreambleFilter(self._cursor)
        self._written = ""  # after the preamble
        self._boundary: BoundaryDetector | None = None  # once something visible is written
        self._suspect: Suggestion | None = None  # it has ended, and what follows will show whether it is a copy

    def feed(self, chunk: str) -> Suggestion | None:
        text = self._markers.push(chunk.replace("\r", ""))
        if self._markers.has_ended:
            return self._end(text, StopReason.MARKER)
        suggestion = self._read(self._preamble.push(text))
        if suggestion and awaits_evidence(self._cursor, suggestion, self._written):
            self._suspect = suggestion
            return None
        return suggestion and unless_copied(self._cursor, suggestion, self._written, has_stopped=False)

    def finish(self, *, cut_off: bool) -> Suggestion:
        """`cut_off` says that a limit ended the text, not the model."""
        text = self._markers.push("", is_last=True)
        return self._end(
            text, StopReason.MARKER if self._markers.has_ended else StopReason.LIMIT if cut_off else StopReason.MODEL
        )

    def ready(self) -> Suggestion:
        """The complete statements so far. Feeding may continue afterwards."""
        if self._boundary is None:
            return ended("", StopReason.TIME)
        suggestion = self._suspect or self._boundary.interrupt(StopReason.TIME)
        return unless_copied(self._cursor, suggestion, self._written, has_stopped=False)

    def _read(self, text: str) -> Suggestion | None:
        if self._preamble.only_echoed:
            return ended("", StopReason.ABOVE)
        self._written += text
        if self._boundary is None:
            if not text.strip():
                return None
            self._boundary, text = BoundaryDetector(self._cursor, self._written, is_fenced=self._preamble.is_fenced), ""
        return self._suspect or self._boundary.feed(text)

    def _end(self, text: str, reason: StopReason) -> Suggestion:
        # If a limit cut the text, whatever is still buffered as a possible echo is dropped.
        has_stopped = reason is not StopReason.LIMIT
        suggestion = self._read(self._preamble.push(text, is_last=has_stopped)) or self._rest(reason)
        return unless_copied(self._cursor, suggestion, self._written, has_stopped=has_stopped)

    def _rest(self, reason: StopReason) -> Suggestion:
        """The suggestion when the text has run out."""
        if self._boundary is None:
            if reason is StopReason.MODEL and is_blank_string(self._cursor, self._written):
                return Suggestion(self._written, rule=reason)
            return ended("", StopReason.EMPTY if reason is StopReason.MODEL else reason)
        return self._boundary.interrupt(reason) if reason is StopReason.LIMIT else self._boundary.finish(reason)

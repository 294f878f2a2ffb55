"""Turns the model's streamed text into a suggestion, through three filters: `markers`, `preamble` and `boundary`."""

from kogd_lsp.completion.stopping.boundary import BoundaryDetector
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
        self._blanks = ""  # held until something visible follows
        self._boundary: BoundaryDetector | None = None

    def feed(self, chunk: str) -> Suggestion | None:
        text = self._markers.push(chunk.replace("\r", ""))
        return self._end(text, StopReason.MARKER) if self._markers.has_ended else self._read(self._preamble.push(text))

    def finish(self, *, cut_off: bool) -> Suggestion:
        """`cut_off` says that a limit ended the text, not the model."""
        text = self._markers.push("", is_last=True)
        return self._end(
            text, StopReason.MARKER if self._markers.has_ended else StopReason.LIMIT if cut_off else StopReason.MODEL
        )

    def ready(self) -> Suggestion:
        """The complete statements so far. Feeding may continue afterwards."""
        return self._boundary.interrupt(StopReason.TIME) if self._boundary else ended("", StopReason.TIME)

    def _read(self, text: str) -> Suggestion | None:
        if self._preamble.only_echoed:
            return ended("", StopReason.ABOVE)
        if self._boundary is None:
            self._blanks += text
            if not text.strip():
                return None
            self._boundary, text = BoundaryDetector(self._cursor, self._blanks, is_fenced=self._preamble.is_fenced), ""
        return self._boundary.feed(text)

    def _end(self, text: str, reason: StopReason) -> Suggestion:
        # If a limit cut the text, whatever is still buffered as a possible echo is dropped.
        if suggestion := self._read(self._preamble.push(text, is_last=reason is not StopReason.LIMIT)):
            return suggestion
        if self._boundary is None:
            if reason is StopReason.MODEL and is_blank_string(self._cursor, self._blanks):
                return Suggestion(self._blanks, rule=reason)
            return ended("", StopReason.EMPTY if reason is StopReason.MODEL else reason)
        return self._boundary.interrupt(reason) if reason is StopReason.LIMIT else self._boundary.finish(reason)

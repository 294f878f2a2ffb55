"""From the model's text, as it streams in, to the suggestion: markers, then the opening, then the boundary."""

from kogd_lsp.completion.stopping.boundary import Boundary
from kogd_lsp.completion.stopping.markers import MarkerFilter
from kogd_lsp.completion.stopping.preamble import OpeningFilter
from kogd_lsp.completion.stopping.suggestion import Ending, Suggestion, ended
from kogd_lsp.completion.stopping.surroundings import Place
from kogd_lsp.languages import Language

__all__ = ["StopRule", "Suggestion"]


class StopRule:
    """Call `feed` with each chunk until it returns a suggestion, or `finish` if the stream ends first.

    `after` is the text that follows the cursor now, even if the model was shown an older one. The result does not
    depend on how the model's text is cut into chunks.
    """

    def __init__(self, language: Language, prefix: tuple[str, ...], typed: str, after: str) -> None:
        self._place = Place(language, prefix, typed, after)
        self._markers = MarkerFilter(self._place)
        self._opening = OpeningFilter(self._place)
        self._blanks = ""  # held until something visible follows
        self._boundary: Boundary | None = None

    def feed(self, chunk: str) -> Suggestion | None:
        text = self._markers.push(chunk.replace("\r", ""))
        return self._end(text, Ending.MARKER) if self._markers.has_ended else self._read(self._opening.push(text))

    def finish(self, *, cut_off: bool) -> Suggestion:
        """`cut_off` says that a limit ended the text, not the model."""
        text = self._markers.push("", is_last=True)
        return self._end(text, Ending.MARKER if self._markers.has_ended else Ending.LIMIT if cut_off else Ending.MODEL)

    def ready(self) -> Suggestion:
        """The whole statements so far. The rule can be fed further."""
        return self._boundary.interrupt(Ending.TIME) if self._boundary else ended("", Ending.TIME)

    def _read(self, text: str) -> Suggestion | None:
        if self._opening.only_echoed:
            return ended("", Ending.ABOVE)
        if self._boundary is None:
            self._blanks += text
            if not text.strip():
                return None
            self._boundary, text = Boundary(self._place, self._blanks, is_fenced=self._opening.is_fenced), ""
        return self._boundary.feed(text)

    def _end(self, text: str, ending: Ending) -> Suggestion:
        # What a limit leaves held, as a possible echo, is never released.
        if suggestion := self._read(self._opening.push(text, is_last=ending is not Ending.LIMIT)):
            return suggestion
        if self._boundary is None:
            return ended("", Ending.EMPTY if ending is Ending.MODEL else ending)
        return self._boundary.interrupt(ending) if ending is Ending.LIMIT else self._boundary.finish(ending)

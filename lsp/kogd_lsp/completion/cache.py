"""The latest suggestions for a file, which answer at once while the user types along them."""

from collections import deque
from dataclasses import dataclass

from kogd_lsp.completion.cursor import Place
from kogd_lsp.completion.request_log import Record
from kogd_lsp.completion.stopping import Suggestion

MAX_KNOWN = 16


@dataclass(frozen=True)
class Known:
    place: Place
    suggestion: Suggestion
    record: Record
    is_whole: bool  # it was not cut short to save time


@dataclass(frozen=True)
class Offer:
    suggestion: Suggestion  # what is left of the known one at the present cursor
    known: Known

    @property
    def is_where_it_began(self) -> bool:
        return self.suggestion is self.known.suggestion

    @property
    def is_used_up(self) -> bool:
        """Having nothing to offer is an answer too, but only at the very place where the model was asked."""
        return not self.suggestion.text and not self.is_where_it_began


class Memory:
    def __init__(self) -> None:
        self._known: deque[Known] = deque(maxlen=MAX_KNOWN)  # the latest last
        self._recalled: tuple[Place, bool, Offer | None] | None = None  # each key asks twice: its edit, its request

    def add(self, known: Known) -> None:
        self._known.append(known)
        self._recalled = None

    def clear(self) -> None:
        self._known.clear()
        self._recalled = None

    def answer(self, place: Place, *, whole_only: bool) -> Offer | None:
        offer = self.recall(place, whole_only=whole_only)
        return offer if offer and not offer.is_used_up else None

    def recall(self, place: Place, *, whole_only: bool) -> Offer | None:
        """The latest suggestion that the user is typing along, or failing that one that has been used up."""
        if self._recalled is None or self._recalled[:2] != (place, whole_only):
            self._recalled = place, whole_only, self._search(place, whole_only)
        return self._recalled[2]

    def _search(self, place: Place, whole_only: bool) -> Offer | None:
        used_up = None
        for known in reversed(self._known):
            if (whole_only and not known.is_whole) or (rest := place.remainder(known.place, known.suggestion)) is None:
                continue
            if not (offer := Offer(rest, known)).is_used_up:
                return offer
            if known.suggestion.text:
                used_up = used_up or offer
        return used_up

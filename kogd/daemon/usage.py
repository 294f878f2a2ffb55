"""Adds up the counts that editors report about their suggestions, by language and kind."""

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from kogd_comm.wire.messages import SuggestionCounts, SuggestionKind, SuggestionTotals
from kogd_lsp.languages import LANGUAGES, PLAIN, PROSE

ACTIVE_S = 24 * 3600.0  # a user counts as active for this long
_OTHER = "other"
_LANGUAGES = (*(language.name for language in (*LANGUAGES, PLAIN, PROSE)), _OTHER)
_KINDS = (*get_args(SuggestionKind), _OTHER)
_COUNTERS = {  # by the field of `SuggestionCounts`
    "shown": ("kogd_suggestions_shown", "Suggestions that editors were given to show"),
    "accepted": ("kogd_suggestions_accepted", "Suggestions accepted to their end"),
    "partly_accepted": ("kogd_suggestions_partly_accepted", "Suggestions of which a word or a line was accepted"),
    "accepted_characters": ("kogd_accepted_characters", "Characters accepted from suggestions"),
}
_OUTCOMES = ("accepted", "partly_accepted")

_Labels = tuple[str, str]  # the language and the kind


class UsageTotals:
    """A Prometheus collector. A user's reports are capped by what that user was sent, which bounds a lie."""

    def __init__(self) -> None:
        # Every series exists from the start, since one that first appears at 1 shows no increase.
        self._totals = {labels: Counter[str]() for labels in itertools.product(_LANGUAGES, _KINDS)}
        self._unreported: dict[str, Counter[str]] = defaultdict(Counter)  # by user: the most that reports may add
        self._acceptable: dict[tuple[str, _Labels], Counter[str]] = defaultdict(Counter)  # the same, for `_OUTCOMES`
        self._asked_at_s: dict[str, float] = {}  # by user
        self._shown_at_s: dict[_Labels, dict[str, float]] = {labels: {} for labels in self._totals}

    def note_request(self, user: str) -> None:
        self._asked_at_s[user] = time.monotonic()

    def note_completion(self, user: str, characters: int) -> None:
        if characters:
            self._unreported[user].update(shown=1, accepted_characters=characters)

    def add(self, user: str, reported: Iterable[SuggestionCounts]) -> None:
        unreported = self._unreported[user]
        for counts in reported:
            labels = (
                counts.language if counts.language in _LANGUAGES else _OTHER,
                counts.kind if counts.kind in _KINDS else _OTHER,
            )
            acceptable = self._acceptable[user, labels]
            for name in _COUNTERS:
                allowance = acceptable if name in _OUTCOMES else unreported
                count = min(getattr(counts, name), allowance[name])
                allowance[name] -= count
                self._totals[labels][name] += count
                if name == "shown" and count:  # only what was shown can be accepted
                    acceptable.update(dict.fromkeys(_OUTCOMES, count))
                    self._shown_at_s[labels][user] = time.monotonic()

    def active_users(self) -> int:
        return _count_recent(self._asked_at_s)

    def rows(self) -> tuple[SuggestionTotals, ...]:
        """Those with any count."""
        return tuple(
            SuggestionTotals(language, kind, **totals, users=_count_recent(self._shown_at_s[language, kind]))
            for (language, kind), totals in self._totals.items()
            if totals.total()
        )

    def collect(self) -> Iterator[Metric]:
        label_names = ("language", "kind")
        for field, (name, meaning) in _COUNTERS.items():
            counter = CounterMetricFamily(name, meaning, labels=label_names)
            for labels, totals in self._totals.items():
                counter.add_metric(labels, totals[field])
            yield counter
        users = GaugeMetricFamily("kogd_suggestion_users", "Users shown a suggestion in 24 hours", labels=label_names)
        for labels, times_s in self._shown_at_s.items():
            users.add_metric(labels, _count_recent(times_s))
        yield users


def _count_recent(times_s: dict[str, float]) -> int:
    since_s = time.monotonic() - ACTIVE_S
    return sum(time_s > since_s for time_s in times_s.values())

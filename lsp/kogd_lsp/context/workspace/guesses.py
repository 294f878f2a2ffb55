"""Guesses which names the user is about to write, among those that the edited file does not use yet.

A name is likely if the files beside the edited one use it, or if it shares rare words with the names at the cursor, as
`parse_http_date` does with `test_http_date`.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable

_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_MOST_KEYS_WITH_WORD = 60
_MOST_POPULAR = 150
_MOST_WORDS = 24


class NameGuesser:
    """Built on the index's thread. `popularity` is the share of the neighbouring files that use each key."""

    def __init__(self, keys: Iterable[str], popularity: dict[str, float], pause: Callable[[], None]) -> None:
        by_word: dict[str, list[str]] = {}
        for key in keys:
            pause()
            for word in _words([key]):
                by_word.setdefault(word, []).append(key)
        self._by_word = {word: tuple(each) for word, each in by_word.items() if len(each) <= _MOST_KEYS_WITH_WORD}
        self._popularity = popularity
        self._popular = dict(Counter(popularity).most_common(_MOST_POPULAR))

    def guesses(self, near: Iterable[str]) -> list[str]:
        """The likeliest keys first."""
        scores = dict(self._popular)
        for word in _words(near)[:_MOST_WORDS]:
            keys = self._by_word.get(word, ())
            for key in keys:
                popularity = self._popularity.get(key, 0)
                scores[key] = scores.get(key, popularity) + (0.6 + 2 * popularity) / len(keys) ** 0.5
        return sorted(scores, key=scores.__getitem__, reverse=True)


def _words(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(word.lower() for word in _WORD.findall(" ".join(names))))

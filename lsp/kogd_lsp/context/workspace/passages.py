"""Cuts any text into short passages, and finds those that share the most words with the lines at the cursor."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kogd_lsp.languages.import_rules import NAME
from kogd_lsp.privacy.masking.withheld import has_unnamed_password

MAX_TEXT_CHARACTERS = 128 * 1024
_LEAST_LINES, _MOST_LINES = 6, 16  # between them, a passage ends at a blank line
_LINE_CHARACTERS = 200
_MOST_PASSAGES_WITH_WORD = 12  # of one file; a commoner word says little


@dataclass(frozen=True, eq=False)
class PassageIndex:
    texts: tuple[str, ...]
    by_word: dict[str, tuple[int, ...]]


def index_passages(masked: str, pause: Callable[[], None]) -> PassageIndex:
    passages = tuple(_passages(masked, pause))
    by_word: dict[str, tuple[int, ...]] = {}
    for number, passage in enumerate(passages):
        pause()
        for word in set(NAME.findall(passage)):
            if len(word) > 2 and len(numbers := by_word.get(word, ())) <= _MOST_PASSAGES_WITH_WORD:
                by_word[word] = (*numbers, number)
    return PassageIndex(
        passages, {word: each for word, each in by_word.items() if len(each) <= _MOST_PASSAGES_WITH_WORD}
    )


def most_similar(indexes: Sequence[PassageIndex], words: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of an index's and a passage's number, the best first. Rare words count most, as do the first `words`."""
    scores: Counter[tuple[int, int]] = Counter()
    for rank, word in enumerate(words):
        places = [(file, number) for file, index in enumerate(indexes) for number in index.by_word.get(word, ())]
        for place in places:
            scores[place] += 10**6 // (len(places) * (10 + rank))
    return [place for place, _ in scores.most_common()]


def _passages(text: str, pause: Callable[[], None]) -> Iterator[str]:
    lines: list[str] = []
    for line in text.split("\n"):
        pause()
        is_blank = not line.strip()
        if len(line) <= _LINE_CHARACTERS and (lines or not is_blank) and not has_unnamed_password(line):
            lines.append(line)
        if len(lines) >= (_LEAST_LINES if is_blank else _MOST_LINES):
            yield "\n".join(lines).rstrip() + "\n"
            lines = []
    if lines:
        yield "\n".join(lines).rstrip() + "\n"

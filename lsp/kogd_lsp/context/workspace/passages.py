"""Cuts any text into short passages, and finds those that share the most words with the lines at the cursor."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise

from kogd_lsp.languages.import_rules import NAME
from kogd_lsp.privacy.masking.withheld import has_unnamed_password

MAX_TEXT_CHARACTERS = 128 * 1024
_LEAST_LINES, _MOST_LINES = 6, 16  # between them, a passage ends at a blank line
_LINE_CHARACTERS = 200  # a longer line is data, unless it reads as a paragraph
_PARAGRAPH_CHARACTERS = 1000
_PASSAGE_CHARACTERS = 1000  # one ends with the line that passes this
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese have no spaces between words
_UNSPACED_RUN = re.compile(f"([{_UNSPACED}]+)")
_PARAGRAPH = re.compile(rf"[^\W\d]{{2}}(?: [^\W\d]++){{5}}|[{_UNSPACED}]{{10}}")
_MOST_WORDS = 120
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
        for word in set(_words(NAME.findall(passage))):
            if len(numbers := by_word.get(word, ())) <= _MOST_PASSAGES_WITH_WORD:
                by_word[word] = (*numbers, number)
    return PassageIndex(
        passages, {word: each for word, each in by_word.items() if len(each) <= _MOST_PASSAGES_WITH_WORD}
    )


def most_similar(indexes: Sequence[PassageIndex], words: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of an index's and a passage's number, the best first. Rare words count most, as do the first `words`."""
    scores: Counter[tuple[int, int]] = Counter()
    for rank, word in enumerate(islice(dict.fromkeys(_words(words)), _MOST_WORDS)):
        places = [(file, number) for file, index in enumerate(indexes) for number in index.by_word.get(word, ())]
        for place in places:
            scores[place] += 10**6 // (len(places) * (10 + rank))
    return [place for place, _ in scores.most_common()]


def _words(names: Iterable[str]) -> Iterator[str]:
    """In a script without spaces, each pair of characters counts as a word."""
    for name in names:
        for number, part in enumerate([name] if name.isascii() else _UNSPACED_RUN.split(name)):
            if number % 2:
                yield from map("".join, pairwise(part))
            elif len(part) > 2:
                yield part


def _is_readable(line: str) -> bool:
    return len(line) <= _LINE_CHARACTERS or (
        len(line) <= _PARAGRAPH_CHARACTERS and bool(_PARAGRAPH.search(line, 0, 100))
    )


def _passages(text: str, pause: Callable[[], None]) -> Iterator[str]:
    lines: list[str] = []
    for line in text.split("\n"):
        pause()
        is_blank = not line.strip()
        if _is_readable(line) and (lines or not is_blank) and not has_unnamed_password(line):
            lines.append(line)
        if len(lines) >= (_LEAST_LINES if is_blank else _MOST_LINES) or sum(map(len, lines)) > _PASSAGE_CHARACTERS:
            yield "\n".join(lines).rstrip() + "\n"
            lines = []
    if lines:
        yield "\n".join(lines).rstrip() + "\n"

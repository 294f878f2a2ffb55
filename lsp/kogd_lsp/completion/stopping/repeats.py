"""Detects a model that is stuck in a loop, as distinct from code that legitimately repeats itself."""

import re

_LONGEST_UNIT_LINES = 32
_FEWEST_COPIES = 3
_LOOP_LINES = 9  # eight equal steps are still an unrolled loop
_LOOP_ROWS = 33  # tables of data have longer runs
_INLINE_CHARACTERS = 192  # longer than a separator line of dashes
_INLINE_UNIT_CHARACTERS = 64

_DECLARES = re.compile(
    r"(?:#\s*)?(?:import|from|use|using|require|include|define|package|export|return|const|let|var|local"
    r"|def|class|fn|func|function)\b(?![(.]|\s*[-+*/]?=)"
)
_SETS_PLAINLY = re.compile(r"([\w.: ]{1,200}?) ?:?= ?([^=(][^(]*)$")
_KEYED_ENTRY = re.compile(r"""(["']?)[\w.-]{1,200}\1 ?(?::(?!:)|=(?!=)).*,$""")
_ONLY_NAMES = re.compile(r"[\w\s*&$?<>\[\]]*,")
_NAME = re.compile(r"\b(?!(?:true|false|null|nullptr|nil|none)\b)[^\W\d]", re.IGNORECASE)
_COMMON_OPENING = re.compile(r"@.*|#\[.*|#if.*|/\*+|template\b.*>|\w* ?[:{]")


def is_data_row(line: str) -> bool:
    """Whether the line looks like a row of data, where equal lines are common."""
    return line.rstrip().endswith(",") or not any(map(str.isalpha, line))


def is_nameless(line: str) -> bool:
    """Whether the line holds only numbers and constants, as in a matrix. Such lines may well repeat."""
    return _NAME.search(line) is None


def is_positional_value(item: str) -> bool:
    """Whether it is a list's item that may well come twice. One of names alone may be a parameter or an import."""
    return item.endswith(",") and not _KEYED_ENTRY.match(item) and not _ONLY_NAMES.fullmatch(item)


def opens_many_statements(line: str) -> bool:
    """Whether the line is a decorator, attribute, `#if` or bare keyword, which neighbouring statements often share."""
    return _COMMON_OPENING.fullmatch(line.strip()) is not None


def is_redundant_twice(line: str) -> bool:
    """Whether repeating the line has no effect. True of an import or `n = 0`, but not of a call or `n += 1`."""
    line = line.strip()
    if is_data_row(line):
        return _KEYED_ENTRY.match(line) is not None
    assignment = _SETS_PLAINLY.match(line)
    return bool(_DECLARES.match(line) or (assignment and assignment[1] not in assignment[2]))


def loop_copies(unit: list[str]) -> int:
    """How many copies of these lines make a loop."""
    return max(_FEWEST_COPIES, -(-(_LOOP_ROWS if all(map(is_data_row, unit)) else _LOOP_LINES) // len(unit)))


class LoopDetector:
    """Takes one line at a time, and tracks for each period how long the lines have been repeating."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._ends: list[int] = []
        self._runs: dict[int, int] = {}
        self._inline_checked = 0

    def add(self, line: str, end: int) -> None:
        self._inline_checked = 0
        if line.strip():
            recent = enumerate(reversed(self._lines[-_LONGEST_UNIT_LINES:]), 1)
            self._runs = {period: self._runs.get(period, 0) + 1 for period, earlier in recent if earlier == line}
            self._lines.append(line)
            self._ends.append(end)

    def first_copy_end(self, *, cut_off: bool = False) -> int | None:
        """The offset after a loop's first copy, or None. Text `cut_off` by a limit needs fewer copies to count."""
        for period, run in self._runs.items():
            if run // period + 1 >= (_FEWEST_COPIES if cut_off else loop_copies(self._lines[-period:])):
                return self._ends[-run - 1]
        return None

    def loops_inline(self, written: str) -> bool:
        """Detects a loop within one line. It checks at fixed lengths, so that chunking does not affect the result."""
        while (end := self._inline_checked + _INLINE_CHARACTERS) <= len(written):
            window = written[self._inline_checked : end]
            if window.find(window[:-_INLINE_UNIT_CHARACTERS], 1) > 0:
                return True
            self._inline_checked += _INLINE_UNIT_CHARACTERS
        return False

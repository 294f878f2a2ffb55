"""Finds the files that define the names in use, where no import leads to one file: in SQL, CSS, C# or a Go package.

The nearest files are scanned by a pattern, which is much cheaper than the summary that the chosen ones then get.
"""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import NamedTuple

from kogd_lsp.context.workspace.nearby import count_keys, parts_of
from kogd_lsp.context.workspace.summary import MAX_DEFINITIONS, is_handwritten
from kogd_lsp.documents import disk
from kogd_lsp.languages import Language
from kogd_lsp.languages.import_rules import NEVER

MAX_SCANNED_FILES = 400
MAX_DEFINING_FILES = 24
_VOTING_FILES = 32  # the nearest, whose uses say what the edited file is likely to use
_MOST_PARTS = 3  # of a type that extensions or partial classes spread over several files
_MOST_USES = 300
_OWN_USE_WEIGHT = 2  # beside a popularity of at most 1
_MOST_NAMES = 50_000  # of one search
_MOST_CACHED_NAMES = 2 * _MOST_NAMES


class GlobalNames(NamedTuple):
    files: list[str]  # the most needed first
    popularity: dict[str, float]  # the share of the nearest files that take each name from another


class _Scan(NamedTuple):
    defined: tuple[str, ...] = ()
    used: tuple[str, ...] | None = None  # and not defined; None until the file gets to vote


class GlobalNameFinder:
    """Used only by the index's thread."""

    def __init__(self, saved_text: Callable[[str], str], pause: Callable[[], None]) -> None:
        self._saved_text, self._pause = saved_text, pause
        self._scans: dict[str, tuple[object, _Scan]] = {}  # the most recently used last

    def find(
        self, paths: Iterable[str], admits: Callable[[str], bool], language: Language, used: Collection[str]
    ) -> GlobalNames:
        """`paths` has the nearest first. Each name leads to the nearest of them that defines it."""
        scans = self._scan_all(paths, admits, language)
        voters = list(islice(scans.values(), _VOTING_FILES))
        votes = Counter(name for scan in voters for name in scan.used or ())
        homes: dict[str, list[str]] = {}
        for path, scan in scans.items():
            self._pause()
            for name in scan.defined:
                if name in used or name in votes:
                    homes.setdefault(name, []).append(path)
        popularity = {name: votes[name] / len(voters) for name in homes if name in votes}
        needs: Counter[str] = Counter()
        for name, defining in homes.items():
            for path in defining[: 1 if language.global_definition is not NEVER else _MOST_PARTS]:
                needs[path] += len(voters) * _OWN_USE_WEIGHT * (name in used) + votes[name]
        return GlobalNames([path for path, _ in needs.most_common(MAX_DEFINING_FILES)], popularity)

    def _scan_all(self, paths: Iterable[str], admits: Callable[[str], bool], language: Language) -> dict[str, _Scan]:
        scans, room = dict[str, _Scan](), _MOST_NAMES
        for path in islice(paths, MAX_SCANNED_FILES):
            scans[path] = self._scan(path, admits, language, votes=len(scans) < _VOTING_FILES)
            if (room := room - _weight(scans[path])) < 0:
                break
        excess = sum(_weight(scan) for _, scan in self._scans.values()) - _MOST_CACHED_NAMES
        while excess > 0:
            excess -= _weight(self._scans.pop(next(iter(self._scans)))[1])
        return scans

    def _scan(self, path: str, admits: Callable[[str], bool], language: Language, *, votes: bool) -> _Scan:
        self._pause()
        stamp, (known_stamp, scan) = disk.stamp(path), self._scans.pop(path, (None, _Scan()))
        if stamp is None or stamp != known_stamp or (votes and scan.used is None):
            if not admits(path):
                return _Scan()
            text = self._saved_text(path)
            lines = text.split("\n") if is_handwritten(text) else []
            pattern = language.import_rules.declared_name
            pattern = language.global_definition if pattern is NEVER else pattern
            matches = (match for part in parts_of(lines, self._pause) for match in pattern.finditer(part))
            names = (match[match.lastindex or 0] for match in islice(matches, MAX_DEFINITIONS))
            defined = dict.fromkeys(sys.intern(each) for name in names for each in language.spellings(name))
            scan = _Scan(tuple(defined))
            if votes:
                used = (key for key, _ in count_keys(lines, self._pause).most_common() if key not in defined)
                scan = scan._replace(used=tuple(map(sys.intern, islice(used, _MOST_USES))))
        self._scans[path] = stamp, scan
        return scan


def _weight(scan: _Scan) -> int:
    return 20 + len(scan.defined) + len(scan.used or ())

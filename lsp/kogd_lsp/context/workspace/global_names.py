"""Finds the files that define the names in use, for languages in which a name needs no import, such as SQL and CSS.

The nearest files are scanned by a pattern, which is much cheaper than the summary that the chosen ones then get.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

from kogd_lsp.context.workspace.companions import neighbours
from kogd_lsp.context.workspace.listing import FileListing, Project
from kogd_lsp.context.workspace.nearby import count_keys
from kogd_lsp.context.workspace.summary import MAX_DEFINITIONS, is_handwritten
from kogd_lsp.documents import disk
from kogd_lsp.languages import Language

MAX_SCANNED_FILES = 400
MAX_DEFINING_FILES = 24
_VOTING_FILES = 64  # the nearest, whose uses say what the edited file is likely to use
_MOST_USES = 300
_OWN_USE_WEIGHT = 2  # beside a popularity of at most 1
_MOST_CACHED_NAMES = 150_000


class GlobalNames(NamedTuple):
    files: list[str]  # the most needed first
    popularity: dict[str, float]  # the share of the nearest files that take each name from another


class _Scan(NamedTuple):
    defined: tuple[str, ...]
    used: tuple[str, ...]  # and not defined


class GlobalNameFinder:
    """Used only by the index's thread."""

    def __init__(self, listing: FileListing, saved_text: Callable[[str], str], pause: Callable[[], None]) -> None:
        self._listing, self._saved_text, self._pause = listing, saved_text, pause
        self._scans: dict[str, tuple[object, _Scan]] = {}  # the most recently used last

    def find(self, project: Project, path: str, language: Language, used: Iterable[str]) -> GlobalNames:
        """Each name leads to the nearest file that defines it. Room that is left goes to the file's own folder."""
        listed = disk.nearest_first(self._listing.with_extension(language.extensions, self._pause), path)
        nearest = (each for each in dict.fromkeys([*neighbours(path), *listed]) if each != path)
        scans = {
            each: self._scan(each, language) for each in islice(nearest, MAX_SCANNED_FILES) if project.admits(each)
        }
        self._trim()
        homes = {name: each for each in reversed(scans) for name in scans[each].defined}
        voters = list(islice(scans.values(), _VOTING_FILES))
        votes = Counter(name for scan in voters for name in scan.used if name in homes)
        popularity = {name: count / len(voters) for name, count in votes.items()}
        needs = {each: 0.0 for each, scan in scans.items() if scan.defined and disk.parent(each) == disk.parent(path)}
        for name, weight in (*popularity.items(), *((name, _OWN_USE_WEIGHT) for name in used if name in homes)):
            needs[homes[name]] = needs.get(homes[name], 0) + weight
        return GlobalNames(sorted(needs, key=lambda each: -needs[each])[:MAX_DEFINING_FILES], popularity)

    def _scan(self, path: str, language: Language) -> _Scan:
        self._pause()
        stamp, (known_stamp, scan) = disk.stamp(path), self._scans.pop(path, (None, _Scan((), ())))
        if stamp is None or stamp != known_stamp:
            text = self._saved_text(path)
            text = text if is_handwritten(text) else ""
            matches = islice(language.global_definition.finditer(text), MAX_DEFINITIONS)
            defined = dict.fromkeys(sys.intern(match["name"]) for match in matches)
            used = (key for key, _ in count_keys(text.split("\n"), self._pause).most_common() if key not in defined)
            scan = _Scan(tuple(defined), tuple(map(sys.intern, islice(used, _MOST_USES))))
        self._scans[path] = stamp, scan
        return scan

    def _trim(self) -> None:
        excess = sum(_weight(scan) for _, scan in self._scans.values()) - _MOST_CACHED_NAMES
        while excess > 0:
            excess -= _weight(self._scans.pop(next(iter(self._scans)))[1])


def _weight(scan: _Scan) -> int:
    return 20 + len(scan.defined) + len(scan.used)

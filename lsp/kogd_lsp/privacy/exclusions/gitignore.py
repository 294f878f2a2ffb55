"""Lists of patterns as in .gitignore."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Final

from pathspec import GitIgnoreSpec

from kogd_lsp.documents.disk import ancestors, read_bytes

MAX_WILDCARDS = 6  # each one multiplies the time that a match can take
_MAX_IGNORE_BYTES = 256 * 1024
_WILDCARD = re.compile(r"\*+")
_BACKEND: Final = "simple"  # pathspec would choose RE2, which cannot match a name that is not UTF-8


class GitignorePatterns:
    def __init__(self, lines: Iterable[str]) -> None:
        self.faulty: list[str] = []
        compiled = []
        for line in lines:
            try:
                if len(_WILDCARD.findall(line)) > MAX_WILDCARDS and not line.startswith("#"):
                    raise ValueError
                patterns = GitIgnoreSpec.from_lines([line], backend=_BACKEND).patterns
                compiled += [each for each in patterns if each.include is not None]
            except (ValueError, re.error):
                self.faulty.append(line)
        self._spec = GitIgnoreSpec(compiled, backend=_BACKEND)
        self.is_empty = not compiled
        self._takes_back = not all(each.include for each in compiled)

    def verdict(self, path: str) -> bool | None:
        """True if the relative path is matched, False if `!` re-includes it. A folder's path ends in a slash."""
        return self._spec.check_file(path).include

    def excludes(self, path: str) -> bool:
        """Also checks the path's folders. As in git, `!` cannot re-include anything inside an excluded folder."""
        folders = ancestors(path) if self._takes_back else ()
        return bool(self.verdict(path)) or any(self._names_folder(folder + "/") for folder in folders)

    def _names_folder(self, folder: str) -> bool:
        last = next((each for each in reversed(self._spec.patterns) if each.match_file(folder)), None)
        return bool(last and last.include)


def ignore_file(path: str) -> GitignorePatterns | None:
    try:
        return _ignore_patterns(read_bytes(path, _MAX_IGNORE_BYTES))
    except OSError:
        return None


@lru_cache(maxsize=1024)
def _ignore_patterns(data: bytes) -> GitignorePatterns:
    # Git reads the file as bytes and skips what it cannot use.
    return GitignorePatterns(re.split(r"\r?\n", data.decode("utf-8-sig", "surrogateescape")))

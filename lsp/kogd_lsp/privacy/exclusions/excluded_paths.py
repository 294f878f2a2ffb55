"""Matches paths against `exclude`, which takes .gitignore patterns and common shell spellings.

A misread pattern would silently exclude nothing, so one that cannot be understood raises an error.
"""

import contextlib
import fnmatch
import os
import posixpath
import re
import sys
import time
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice

import bracex

from kogd_lsp.documents import disk
from kogd_lsp.privacy.exclusions.gitignore import MAX_WILDCARDS, GitignorePatterns

MAX_ALTERNATIVES = 100  # the limit of one pattern's brace expansion
_MAX_ENTRIES = 200  # how many entries of an excluded folder are checked for links

_FAULTS = (
    (re.compile(r"^\^|\||\.\*\\\.|\w\$$|[@+!?]\(.*\)$"), "write it as in .gitignore, not as a regular expression"),
    (re.compile(r"\\(?![ #!\[\]{},])"), "write paths with forward slashes"),
    (re.compile(r"(?:\*\.\w+|/)[\s;,:]+\S"), "write each pattern as a string of its own"),
    (re.compile(r"""^["'\u2018\u201c].*["'\u2019\u201d]$"""), "leave out the inner quotes"),
    (re.compile(r"^\w\w+://"), "write a path, not a URL"),
    (re.compile(r"^\.\.(?:/|$)"), "write a path that does not begin with .."),
    (re.compile(r"[\0-\x1f\x7f]"), "write it on one line, with forward slashes"),
    (re.compile(r"[\u200b\u2060\ufeff\ud800-\udc7f\udd00-\udfff]"), "remove the invisible character"),
)
_HOME_OR_VARIABLE = re.compile(r"(?:~[\w.-]*|\$[A-Z_]+|\$\{\w+\}|%[A-Z_]+%)(?=/|$)")
_ABSOLUTE = re.compile(r"(?:[A-Za-z]:)?/")
_FIXED_START = re.compile(r"(?:[^*?\[\\/]*(?:/|$))*")  # the folders before the first wildcard
_SPECIAL = re.compile(r"[*?\[\]\\]")


class ExclusionError(ValueError):
    """A rule cannot be understood. The message gives the cause and the fix, and follows the name of its source."""


class Exclusions:
    """Raises `ExclusionError`. Only the user's own patterns may be absolute, as `~/clients` is."""

    def __init__(self, lines: tuple[str, ...], *, allows_absolute: bool) -> None:
        self._relative: list[tuple[str, str]] = []  # "!" or "", and the pattern
        self._places: list[tuple[str, str, str]] = []  # "!" or "", a path, and the pattern for what is below it
        for line in lines:
            try:
                self._add(line.strip(), allows_absolute)
            except ExclusionError as fix:
                raise ExclusionError(f"has a faulty pattern {line[:60]!r}; {fix}") from None
        self._patterns = _compiled(tuple(sign + pattern for sign, pattern in self._relative))
        self.is_empty = not self._relative and not self._places

    def names(self, relative_path: str) -> bool:
        """Whether a pattern matches the path, which must be `folded`. A folder's path ends in a slash."""
        return self._patterns.excludes(relative_path)

    def matches_absolute(self, path: str, tops: tuple[str, ...]) -> bool:
        """Whether a pattern matches this absolute, `folded` path, directly or through a link under one of `tops`."""
        return not self.is_empty and _places(self, tops, int(time.monotonic())).excludes(path.lstrip("/"))

    def place_patterns(self, tops: tuple[str, ...]) -> Iterator[str]:
        for sign, place, rest in self._places:
            yield from (sign + each for each in (_below(place, rest), *_through_links(_on_disk(place), rest)))
        for top in tops:
            real_top = disk.real(top)
            for sign, pattern in self._relative:
                start, rest = _split(pattern.lstrip("/"))
                if top and pattern.startswith(top + "/"):  # a path written in full
                    yield sign + _below(f"/{start}", rest)
                elif start and os.path.lexists(place := _on_disk(f"{real_top}/{start}")):
                    yield from (sign + each for each in _through_links(place, rest))

    def _add(self, line: str, allows_absolute: bool) -> None:
        sign, line = ("!", line[1:]) if line.startswith("!") else ("", line)
        if sign and not line:
            raise ExclusionError("write a pattern after the !")
        if not line or line.startswith("# "):
            return
        alternatives = _alternatives(line.replace(os.sep, "/"))
        for written in alternatives if sign else chain(alternatives, *map(_listed, alternatives)):
            pattern = _normalized(written)
            if start := _HOME_OR_VARIABLE.match(pattern):
                if not allows_absolute:
                    raise ExclusionError("write a path from the folder of this file")
                more, rest = _split(pattern[start.end() :])
                self._places.append((sign, disk.absolute(_expanded(start[0]) + more).rstrip("/"), rest))
                continue
            if allows_absolute and _ABSOLUTE.match(written) and _split(pattern)[0]:  # `/*` is not the whole disk
                self._places.append((sign, *_split(pattern)))
            self._relative.append((sign, pattern))
        if "[" in line or "{" in line:  # folders are also named so, as `app/[id]` is
            literal = re.sub(r"(?<!\\)[\[\]]", r"\\\g<0>", posixpath.normpath(line))
            self._relative.append((sign, literal))


@lru_cache(maxsize=64)
def exclusions(lines: tuple[str, ...]) -> Exclusions:
    """The compiled patterns of a repository's settings."""
    return Exclusions(lines, allows_absolute=False)


def folded(name: str) -> str:
    """Normalizes case and Unicode form, since many file systems treat such variants as one name."""
    decoded = name.encode(errors="surrogateescape").decode(errors="surrogateescape")  # if the locale could not
    return unicodedata.normalize("NFC", decoded.lower())


def _on_disk(path: str) -> str:
    """Converts a path written in UTF-8 to the form that Python's file functions need in an ASCII locale."""
    return os.fsdecode(path.encode(errors="surrogateescape")) if sys.getfilesystemencoding() == "ascii" else path


def _listed(pattern: str) -> list[str]:
    """Splits `private, drafts # mine` into its likely parts. It could be one name too, so both readings apply."""
    parts = [part.strip() for part in re.split(r"(?<!\\)[,;]", pattern.partition(" #")[0])]
    return [part for part in parts if part and part != pattern]


def _alternatives(line: str) -> list[str]:
    unescaped = re.sub(r"\\.", "", line)
    if unescaped.count("{") != unescaped.count("}") or unescaped.count("[") > unescaped.count("]"):
        raise ExclusionError("close each bracket and brace, or put a backslash before it")
    try:
        line = re.sub(r"\{[^{}]*\}", lambda group: re.sub(r"\s*([{,}])\s*", r"\1", group[0]), line)
        return [each for each in bracex.expand(line, keep_escapes=True, limit=MAX_ALTERNATIVES) if each]
    except (bracex.ExpansionLimitException, RecursionError):
        raise ExclusionError(f"let its braces stand for at most {MAX_ALTERNATIVES} patterns") from None


def _normalized(written: str) -> str:
    """Rewrites a pattern into .gitignore syntax, which has neither `./` nor doubled slashes."""
    path = re.sub(r"(?<=/)\*\*(?=[^*/])", "**/*", posixpath.normpath(written))  # `src/**.sql` means at any depth
    for fault, fix in _FAULTS:
        if fault.search(written) or fault.search(path):
            raise ExclusionError(fix)
    if path.strip("/") in ("", "."):
        return "/**"
    is_anchored = "/" in written.rstrip("/") and "/" not in path and not _HOME_OR_VARIABLE.match(path)
    pattern = ("/" if is_anchored else "") + path.replace("//", "/") + ("/" if written.endswith("/") else "")
    pattern = "\\" + pattern if pattern.startswith("#") else pattern
    if GitignorePatterns([pattern]).faulty:
        raise ExclusionError(f"write it as in .gitignore, with at most {MAX_WILDCARDS} wildcards")
    return pattern


def _expanded(start: str) -> str:
    path = os.path.expanduser(start) if start[0] == "~" else os.environ.get(start.strip("${}%"), "")  # noqa: PTH111
    if not _ABSOLUTE.match(path.replace(os.sep, "/")):
        raise ExclusionError(f"{start} names no folder here, so write the path in full")
    return path


def _split(pattern: str) -> tuple[str, str]:
    """Splits a pattern into its leading path without wildcards, and the rest."""
    fixed = _FIXED_START.match(pattern)
    assert fixed
    return fixed[0].rstrip("/"), pattern[fixed.end() :]


def _through_links(place: str, rest: str) -> Iterator[str]:
    """Variants of a pattern for the real path of `place`, and for each matching link directly inside it."""
    try:
        target = disk.real(place)
    except UnicodeEncodeError:  # no file can have that name in this locale
        return
    if target != place:
        yield _below(target, rest)
    first, _, deeper = rest.partition("/")
    with contextlib.suppress(OSError), os.scandir(target + "/") as entries:
        for entry in islice(entries, _MAX_ENTRIES):
            if entry.is_symlink() and fnmatch.fnmatchcase(folded(entry.name), folded(first) or "*"):
                yield _below(disk.real(entry.path), rest if first == "**" else deeper)


def _below(place: str, rest: str) -> str:
    return "/" + "/".join(filter(None, (_SPECIAL.sub(r"\\\g<0>", place.strip("/")), rest)))


@lru_cache(maxsize=64)
def _places(rules: Exclusions, tops: tuple[str, ...], second: int) -> GitignorePatterns:
    """`second` is only a cache key: links are resolved once a second, since doing so for each file would be slow."""
    return _compiled(tuple(rules.place_patterns(tops)))


@lru_cache(maxsize=128)
def _compiled(patterns: tuple[str, ...]) -> GitignorePatterns:
    patterns = tuple(each + "/*" if each.endswith("/**") else each for each in patterns)  # not the folder itself
    # Git excludes all that is in a folder which `private/*` matches, since it never looks inside.
    with_folders = ((each, each + "/") if each.endswith("/*") else (each,) for each in patterns)
    return GitignorePatterns(map(folded, chain.from_iterable(with_folders)))

"""A repository's own `.kogd.toml`. Anyone may have written it, so it can only narrow what is sent."""

import difflib
import re
import tomllib
from dataclasses import dataclass
from functools import lru_cache

from kogd_lsp.documents.decoding import decode_text
from kogd_lsp.documents.disk import read_bytes
from kogd_lsp.privacy.exclusions.excluded_languages import excluded_languages
from kogd_lsp.privacy.exclusions.excluded_paths import ExclusionError, exclusions

FILE_NAME = ".kogd.toml"
VERSION = 1
_MAX_BYTES = 64 * 1024
_NAMES = ("version", "exclude", "exclude_languages", "other_files")
# Settings that only the user may set. Ignoring them is safe, whereas ignoring a misspelt `exclude` could leak files.
_USERS_OWN = re.compile(r"(?:connect|listen|address|http|upstream|(?:refactor_)?model|server|command|check)(?:_\w+)?")


@dataclass(frozen=True)
class RepositorySettings:
    path: str
    exclude: tuple[str, ...] = ()
    exclude_languages: tuple[str, ...] = ()
    other_files: bool = True
    problem: str | None = None
    is_faulty: bool = False  # what it excludes is unknown, so it excludes everything


def read_settings(folder: str) -> RepositorySettings | None:
    """Reads the file each time, so that a new exclusion holds from the next keystroke."""
    path = f"{folder}/{FILE_NAME}"
    try:
        return _settings(path, read_bytes(path, _MAX_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return _faulty(path, f"cannot be read: {error.strerror}; repair or remove it")


def _faulty(path: str, fault: str) -> RepositorySettings:
    return RepositorySettings(path, problem=f"{path} {fault}", is_faulty=True)


@lru_cache(maxsize=64)
def _settings(path: str, data: bytes) -> RepositorySettings:
    try:
        table = _table(data)
        ignored = [name for name in table if _USERS_OWN.fullmatch(name)]
        for name in sorted(table.keys() - {*_NAMES, *ignored}):
            near = difflib.get_close_matches(name.lower(), _NAMES, n=1)
            fix = f"write {near[0]}" if near else f"it takes {', '.join(_NAMES)}, under no [table]"
            raise ExclusionError(f"has an unknown setting {name[:40]!r}; {fix}")
        if not isinstance(other_files := table.get("other_files", True), bool):
            raise ExclusionError("gives other_files a wrong value; write true or false, without quotes")
        exclude, languages = _strings(table, "exclude"), _strings(table, "exclude_languages")
        exclusions(exclude)  # these two raise for a rule that cannot be understood
        excluded_languages(languages)
        problem = None
        if ignored:
            problem = f"{path} sets {ignored[0][:40]}, which only you may set, so it is ignored; remove it"
        return RepositorySettings(path, exclude, languages, other_files, problem)
    except ExclusionError as fault:
        return _faulty(path, str(fault))


def _table(data: bytes) -> dict[str, object]:
    if (text := decode_text(data)) is None:
        raise ExclusionError("is not text in UTF-8; save it as UTF-8")
    try:
        written = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ExclusionError(f'is not valid TOML: {error}; write settings such as exclude = ["private/"]') from None
    if str(version := written.get("version", VERSION)) != str(VERSION):
        raise ExclusionError(
            f"has version {str(version)[:20]!r}, and this kogd reads version {VERSION}; correct it or upgrade kogd"
        )
    table = {name.replace("-", "_"): value for name, value in written.items()}
    if len(table) < len(written):
        raise ExclusionError("spells one setting in two ways; remove one")
    return table


def _strings(table: dict[str, object], name: str) -> tuple[str, ...]:
    values = table.get(name, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ExclusionError(f'gives {name} a wrong value; write a list of strings, as in {name} = ["one", "two"]')
    return tuple(value.strip() for value in values)

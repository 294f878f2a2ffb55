"""Takes out of a tool's output what the model may not see: credentials, and whatever comes from an excluded file.

A tool can quote a file without naming it, as a failed assertion does, so the output is compared with the files' text.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path

from kogd_lsp.context.workspace import Workspace
from kogd_lsp.context.workspace.listing import allows_other_files
from kogd_lsp.documents import disk
from kogd_lsp.documents.decoding import decode_source
from kogd_lsp.preferences import Preferences
from kogd_lsp.privacy.exclusions.access import find_root, is_too_wide
from kogd_lsp.privacy.exclusions.secret_files import secret_kind
from kogd_lsp.privacy.masking.masker import file_credentials, redact_source_file
from kogd_lsp.privacy.masking.placeholders import HIDDEN
from kogd_lsp.privacy.masking.withheld import fragments_of, has_fragment
from kogd_lsp.refactor.targets import TargetSelection

WITHHELD = "[withheld]"
MAX_COMPARED_BYTES = 32 * 2**20  # of excluded text; with more, all of the output is withheld
_SNIFFED_BYTES = 4096
_RUN_WORDS = 5  # so many words in a row count as a quotation of a longer line
_MIN_QUOTED_CHARACTERS = 6  # anything shorter, such as `pass` or `true`, is in every file
_MIN_CREDENTIAL_CHARACTERS = 4
_OUTPUT_NAME = "output.txt"  # in plain text, values are masked even if they have no quotes
INSTALLED_FOLDERS = {".git", ".hg", ".svn", "__pycache__", "node_modules", "site-packages"}
_WORD = re.compile(r"\w+")
_PATH = re.compile(r"""[^\s"'`:;,()<>\[\]=]*[./\\][^\s"'`:;,()<>\[\]=]*\w""")
_VALUE = re.compile(r"""(?="([^"]*)"|'([^']*)')|[=:,\t]([^=:,\t#]*)""")

_Words = tuple[str, ...]


class Screen:
    """For the output of tools that run in a folder while these targets are being rewritten."""

    def __init__(self, selection: TargetSelection, folder: Path, preferences: Preferences) -> None:
        root = find_root(folder)
        self._workspaces = {root: Workspace(root, preferences)} | selection.workspaces
        self._target_texts = [(each.file.path, each.file.text) for each in selection.files]
        self._target_paths = {each.file.path for each in selection.files}
        self._allows_others = cache(lambda folder: allows_other_files(disk.absolute(folder / "any")))

    def screened(self, lines: list[str], mentioned: Iterable[Path] = ()) -> list[str]:
        """As many lines, masked, of which some may be `WITHHELD`."""
        named = [{Path(word).absolute() for word in _PATH.findall(line) if disk.is_file(word)} for line in lines]
        files = set(mentioned).union(*named)
        excluded = set(filter(self.is_excluded, files))
        try:
            withheld = self._quoting(lines, excluded.union(self._excluded_files))
            values = _credentials([*self._target_texts, *_texts(files.union(filter(_is_secret, self._excluded_files)))])
        except disk.TooLargeError:
            return [WITHHELD] * len(lines)
        withheld.update(row for row, paths in enumerate(named) if paths & excluded)
        masked, fragments = _masked("\n".join(lines), values).split("\n"), fragments_of(values)
        return [
            WITHHELD if row in withheld or has_fragment(line, fragments) else line for row, line in enumerate(masked)
        ]

    def is_excluded(self, path: Path) -> bool:
        """With `other_files` off, so is every file but the targets'."""
        holding = [workspace for root, workspace in self._workspaces.items() if path.is_relative_to(root)]
        workspaces = holding or self._workspaces.values()
        if any(workspace.refusal(path) for workspace in workspaces):
            return True
        may_be_shown = all(each.preferences.other_files for each in workspaces) and self._allows_others(path.parent)
        return not may_be_shown and path.resolve() not in self._target_paths

    @cached_property
    def _excluded_files(self) -> list[Path]:
        """Those that git ignores count too, as `.env` usually is."""
        paths = (path for root in self._workspaces for path in _own_files(root))
        return list(filter(self.is_excluded, paths))

    def _quoting(self, lines: list[str], excluded: set[Path]) -> set[int]:
        """The rows that repeat a line or a value from an excluded file."""
        printed = {run for line in set(lines) for run in _runs(_words(line))} if excluded else set()
        quoted = {run for _, text in _texts(excluded) for run in _telling_runs(text) if run in printed}
        for _, text in self._target_texts if quoted else ():  # what they say as well, such as `import os`, is no secret
            quoted.difference_update(*(_runs(_words(line)) for line in text.splitlines()))
        return {row for row, line in enumerate(lines) if quoted and not quoted.isdisjoint(_runs(_words(line)))}


def _credentials(texts: Iterable[tuple[Path, str]]) -> set[str]:
    return {
        text[start:end]
        for path, text in texts
        for start, end in file_credentials(text, lambda: None, _OUTPUT_NAME if _is_secret(path) else path.name)
        if end - start >= _MIN_CREDENTIAL_CHARACTERS
    }


def _is_secret(path: Path) -> bool:
    return secret_kind(path.as_posix()) is not None


def _masked(text: str, values: set[str]) -> str:
    """The known values go wherever they stand, since a tool prints them away from the names that gave them away."""
    text = redact_source_file(text, lambda: None, _OUTPUT_NAME)
    for value in sorted(values, key=len, reverse=True):
        if value in text:
            text = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", HIDDEN, text)
    return text


def _own_files(root: Path) -> Iterator[Path]:
    is_project = not is_too_wide(str(root))
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = (name for name in subfolders if is_project and name not in INSTALLED_FOLDERS)
        yield from (Path(folder, name) for name in names)


def _texts(paths: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """Raises `TooLargeError` past `MAX_COMPARED_BYTES`. Binary files and those that cannot be read are left out."""
    room_bytes = MAX_COMPARED_BYTES
    for path in filter(_is_text, paths):
        data = disk.read_bytes(path, room_bytes)
        room_bytes -= len(data)
        yield path, decoded.text if (decoded := decode_source(data)) else data.decode(errors="replace")


def _is_text(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(_SNIFFED_BYTES)
            return b"\0" not in start or decode_source(start) is not None
    return False


def _words(text: str) -> _Words:
    return tuple(_WORD.findall(text))


def _runs(words: _Words) -> Iterator[_Words]:
    """Every run of up to `_RUN_WORDS` words."""
    return (words[start : start + size] for size in range(1, _RUN_WORDS + 1) for start in range(len(words) - size + 1))


def _telling_runs(text: str) -> Iterator[_Words]:
    """The runs of words that show a text to be quoted: short lines and values whole, and long ones in parts."""
    for line in text.splitlines():
        for words in map(_words, (line, *map("".join, _VALUE.findall(line)))):
            if sum(map(len, words)) >= _MIN_QUOTED_CHARACTERS:
                yield from (words[start : start + _RUN_WORDS] for start in range(max(len(words) - _RUN_WORDS, 0) + 1))

"""Unified diffs: exact bytes for `git apply`, or escaped text for a terminal."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kogd_comm.terminal import escape_controls
from kogd_lsp.documents.decoding import decode_source

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")  # git ends a line nowhere else
_NEEDS_QUOTES = re.compile(rb'["\\\x00-\x1f\x7f]')
_COLOURS = {"+": "32", "-": "31", "@": "36"}
_NO_FILE = b"/dev/null"
_LONG_STRETCH_LINES = 200


class FileChange(msgspec.Struct, frozen=True):
    location: bytes  # a file's name need not be valid Unicode
    before: bytes | None  # None if the change creates the file
    after: bytes | None  # None if it deletes the file, as undoing a creation does
    own_folders: int = 0  # how many of the folders above the file come and go with it

    @property
    def path(self) -> Path:
        return Path(os.fsdecode(self.location))


def patch(change: FileChange) -> bytes:
    return b"".join(_lines(change.path, change.before, change.after))


def readable(change: FileChange, is_coloured: bool) -> str:
    decoded = decode_source(change.before or b"")
    encoding = decoded.encoding if decoded else "utf-8"  # one for both sides, so that unchanged lines read alike
    before, after = (data and data.decode(encoding, "replace").encode() for data in (change.before, change.after))
    lines = b"".join(_lines(change.path, before, after)).decode(errors="replace").split("\n")[:-1]
    shown, is_header = [], True
    for line in lines:
        is_header = is_header and not line.startswith("@@")
        colour = "1" if is_header else _COLOURS.get(line[0])
        text = escape_controls(line.removesuffix("\r"))
        shown.append(f"\x1b[{colour}m{text}\x1b[0m\n" if is_coloured and colour else f"{text}\n")
    return "".join(shown)


def _lines(path: Path, before: bytes | None, after: bytes | None) -> Iterator[bytes]:
    name = os.fsencode(path.relative_to(_base(path)).as_posix())
    old, new = _quoted(b"a/" + name), _quoted(b"b/" + name)
    ending = b"\t\n" if b" " in name else b"\n"  # or `patch` would take the rest of the name for a date
    yield b"diff --git %s %s\n" % (old, new)
    if before is None or after is None:
        yield b"%s file mode 100644\n" % (b"new" if before is None else b"deleted")
    yield b"--- " + (_NO_FILE + b"\n" if before is None else old + ending)
    yield b"+++ " + (_NO_FILE + b"\n" if after is None else new + ending)
    for line in _hunks(_LINE.findall(before or b""), _LINE.findall(after or b"")):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for steps in _HalvingMatcher(old, new).get_grouped_opcodes():
        yield b"@@ -%s +%s @@\n" % (_range(steps[0][1], steps[-1][2]), _range(steps[0][3], steps[-1][4]))
        for step, old_start, old_stop, new_start, new_stop in steps:
            yield from ((b" " if step == "equal" else b"-") + line for line in old[old_start:old_stop])
            yield from (b"+" + line for line in new[new_start:new_stop] if step != "equal")


def _range(start: int, stop: int) -> bytes:
    return b"%d" % stop if stop - start == 1 else b"%d,%d" % (start + (stop > start), stop - start)


class _HalvingMatcher(difflib.SequenceMatcher[bytes]):
    """Splits a long stretch in its middle, at a line that the old text has only once.

    difflib splits at the longest match, which takes quadratic time in a file with hundreds of evenly spaced changes.
    """

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, old, new)
        self._old, self._new, self._counts = old, new, Counter(old)

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        if ahi is not None and bhi is not None and ahi - alo > _LONG_STRETCH_LINES:
            old, new, middle = self._old, self._new, (alo + ahi) // 2
            a, b, size = super().find_longest_match(middle, middle + _LONG_STRETCH_LINES // 2, blo, bhi)
            if size > 1 and any(self._counts[each] == 1 for each in old[a : a + size]):
                while a > alo and b > blo and old[a - 1] == new[b - 1]:
                    a, b, size = a - 1, b - 1, size + 1
                while a + size < ahi and b + size < bhi and old[a + size] == new[b + size]:
                    size += 1
                return difflib.Match(a, b, size)
        return super().find_longest_match(alo, ahi, blo, bhi)


def _base(path: Path) -> Path:
    """git reads a diff's names from the top of the repository, wherever in it the command is run."""
    here = Path.cwd()
    for base in (_repository(here) or here, _repository(path.parent)):
        if base is not None and path.is_relative_to(base):
            return base
    return path.parent


def _repository(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def _quoted(name: bytes) -> bytes:
    escaped = _NEEDS_QUOTES.sub(lambda match: b"\\%03o" % ord(match[0]), name)
    return name if escaped == name else b'"%s"' % escaped

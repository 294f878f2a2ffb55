"""The targets that `kogd refactor -` reads from its input: a linter's output, or a list of files."""

import os
import re
from pathlib import Path
from typing import BinaryIO

from kogd_lsp.documents import disk
from kogd_lsp.privacy.exclusions.access import find_root
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.feedback import diagnostics
from kogd_lsp.refactor.feedback.screening import INSTALLED_FOLDERS
from kogd_lsp.refactor.targets import Target

MAX_INPUT_BYTES = 4 * 2**20
# The tool has itself failed, or the line is the name of a file.
_NOT_WELL = re.compile(r"(?i)^\s*(?:error|fatal|usage)\b|not found|no such file|^\S*[./]\w+$")


class PipedInput:
    def __init__(self, stream: BinaryIO) -> None:
        if len(data := stream.read(MAX_INPUT_BYTES + 1)) > MAX_INPUT_BYTES:
            raise RefusalError(f"the input is over {MAX_INPUT_BYTES // 2**20} MiB; run the linter on fewer files")
        is_list = data.endswith(b"\0") and b"\n" not in data  # as from `git diff -z` or `find -print0`
        self.output, lines = data, diagnostics.plain_lines(data.replace(b"\0", b"\n") if is_list else data)
        found = (each for each in diagnostics.parse(lines) if not each.is_context)
        places = [
            Target(_located(each.path), line=each.line, column=each.column, message=each.message or "-")
            for each in found
        ]
        named = places or [Target(_located(Path(line))) for line in map(_unquoted, lines) if disk.is_file(line)]
        printed = list(filter(str.strip, lines))
        says_all_is_well = len(printed) <= 1 and not any(
            diagnostics.names_place(each) or _NOT_WELL.search(each) for each in printed
        )
        if not named and not says_all_is_well:
            raise RefusalError("the input names no file that is here; pipe in lines such as FILE:LINE:COLUMN: MESSAGE")
        # A compiler also reports on the headers and packages that it reads, which are not the user's to change.
        root = find_root(Path.cwd().resolve())
        foreign = {each.path for each in named if not _is_own(each.path.resolve(), root)}
        self.targets = list(dict.fromkeys(each for each in named if each.path not in foreign))
        self.skipped = dict.fromkeys(sorted(foreign), "it is not one of this project's own files")
        for path in filter(None, map(diagnostics.missing_file, lines)):
            self.skipped[path] = "it is not here; run kogd in the folder where the tool ran"


def _unquoted(line: str) -> str:
    """git quotes a name that is not plain ASCII, and escapes its bytes as C does."""
    if not re.fullmatch(r'"(?:[^"\\]|\\[0-3][0-7]{2}|\\["\\t])+"', line):
        return line
    return os.fsdecode(line[1:-1].encode().decode("unicode_escape").encode("latin-1"))


def _located(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _is_own(path: Path, root: Path) -> bool:
    return path.is_relative_to(root) and INSTALLED_FOLDERS.isdisjoint(path.relative_to(root).parts)

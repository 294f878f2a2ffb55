"""The targets that `kogd refactor -` reads from its input: a linter's output, or a list of files."""

from pathlib import Path
from typing import BinaryIO

from kogd_lsp.documents import disk
from kogd_lsp.privacy.exclusions.access import find_root
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.feedback import diagnostics
from kogd_lsp.refactor.feedback.screening import INSTALLED_FOLDERS
from kogd_lsp.refactor.targets import Target

MAX_INPUT_BYTES = 4 * 2**20


class PipedInput:
    def __init__(self, stream: BinaryIO) -> None:
        if len(data := stream.read(MAX_INPUT_BYTES + 1)) > MAX_INPUT_BYTES:
            raise RefusalError(f"the input is over {MAX_INPUT_BYTES // 2**20} MiB; run the linter on fewer files")
        self.output, lines = data, diagnostics.plain_lines(data)
        found = (each for each in diagnostics.parse(lines) if not each.is_context)
        places = [
            Target(_located(each.path), line=each.line, column=each.column, message=each.message or "-")
            for each in found
        ]
        named = places or [Target(_located(Path(line))) for line in lines if disk.is_file(line)]
        printed = list(filter(str.strip, lines))
        says_all_is_well = len(printed) <= 1 and not any(map(diagnostics.names_place, printed))
        if not named and not says_all_is_well:
            raise RefusalError("the input names no file that is here; pipe in lines such as FILE:LINE:COLUMN: MESSAGE")
        # A compiler also reports on the headers and packages that it reads, which are not the user's to change.
        root = find_root(Path.cwd().resolve())
        foreign = {each.path for each in named if not _is_own(each.path.resolve(), root)}
        self.targets = list(dict.fromkeys(each for each in named if each.path not in foreign))
        self.foreign_files = sorted(foreign)


def _located(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _is_own(path: Path, root: Path) -> bool:
    return path.is_relative_to(root) and INSTALLED_FOLDERS.isdisjoint(path.relative_to(root).parts)

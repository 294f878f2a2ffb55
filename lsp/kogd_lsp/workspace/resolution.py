"""From an import to the project's files."""

import posixpath
import re
from collections.abc import Callable, Container, Iterator

from kogd_lsp.workspace import disk
from kogd_lsp.workspace.imports import Import
from kogd_lsp.workspace.listing import Listing, Project

MAX_PACKAGE_FILES = 32
_SOURCE_FOLDERS = ("src", "lib", "lua", "include")
_GO_MODULE = re.compile(rb'^module\s+"?([^\s"]+)', re.MULTILINE)


class Resolver:
    """Looks on the disk first, so that a new file is found at once and a project too large to list still works."""

    def __init__(self, project: Project, listing: Listing, pause: Callable[[], None]) -> None:
        self._project, self._listing, self._pause = project, listing, pause

    def files(self, importer: str, wanted: Import, words: Container[str]) -> list[str]:
        """`words` are those of the importing file: a Java class is in the file that bears its name."""
        if wanted.where == "module":
            return self._package_files(self._go_package(importer, wanted.paths[0]), importer, words)
        if wanted.where == "package":
            folders = (place for tail in wanted.paths for place in self._package_folders(importer, tail))
            return [path for folder in dict.fromkeys(folders) for path in self._package_files(folder, importer, words)]
        for path in self._candidates(importer, wanted):
            self._pause()
            if path != importer and disk.is_file(path):
                return [path]
        return []

    def _candidates(self, importer: str, wanted: Import) -> Iterator[str]:
        bases = [disk.parent(importer)] if wanted.where == "beside" else self._bases(importer)
        yield from (posixpath.normpath(f"{base}/{tail}") for tail in wanted.paths for base in bases)
        # Only then the rest of the project, so that a stray `tests/util.py` does not win over `util/__init__.py`.
        for tail in wanted.paths if wanted.where == "above" else ():
            listed = (path for path in self._listing.ending_in(tail) if _is_base(path[: -len(tail) - 1], importer))
            yield from sorted(listed, key=lambda path: (-_shared_folders(path, importer), len(path), path))

    def _bases(self, importer: str) -> list[str]:
        root = self._project.root
        # The root may itself be a package, named from the folder above it.
        folders = [folder for folder in disk.ancestors(importer) if len(folder) >= len(disk.parent(root))]
        own = [importer.removesuffix(".rs")] if importer.endswith(".rs") else []
        bases = [*own, *folders, *(f"{root}/{name}" for name in _SOURCE_FOLDERS)]
        return [base for base in bases if disk.is_folder(base) and _is_base(base, importer)]

    def _package_folders(self, importer: str, tail: str) -> list[str]:
        if not tail:
            return [disk.parent(importer)]
        bases = self._bases(importer)
        return [f"{each}/{tail}" for base in bases for each in (base, base.replace("/src/test/", "/src/main/"))]

    def _go_package(self, importer: str, name: str) -> str | None:
        for folder in disk.ancestors(importer):
            try:
                module = _GO_MODULE.search(disk.read_bytes(f"{folder}/go.mod", 2**20))
            except OSError:
                continue
            inside = disk.relative(f"{name}/", module[1].decode(errors="replace")) if module else None
            return None if inside is None else posixpath.normpath(f"{folder}/{inside}")
        return None

    def _package_files(self, folder: str | None, importer: str, words: Container[str]) -> list[str]:
        names = [] if folder is None else disk.names_in(folder)
        if importer.endswith(".java"):
            names = [name for name in names if name.endswith(".java") and name.removesuffix(".java") in words]
        else:
            names = [name for name in names if name.endswith(".go") and not name.endswith("_test.go")]
        return [f"{folder}/{name}" for name in names[:MAX_PACKAGE_FILES]]


def _shared_folders(one: str, other: str) -> int:
    return len({*disk.ancestors(one)} & {*disk.ancestors(other)})


def _is_base(folder: str, importer: str) -> bool:
    """Inside a Python package, `import types` does not mean the `types.py` beside it."""
    return not (importer.endswith((".py", ".pyi", ".pyw")) and disk.exists(f"{folder}/__init__.py"))

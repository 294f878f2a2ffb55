"""Resolves an import to files of the project."""

import posixpath
from collections.abc import Callable, Container, Iterator

from kogd_lsp.context.workspace.listing import FileListing, Project
from kogd_lsp.documents import disk
from kogd_lsp.languages.import_rules import Import, ImportRules

MAX_PACKAGE_FILES = 32


class ImportResolver:
    """Looks on the disk first, so that a new file is found at once and a project too large to list still works."""

    def __init__(self, project: Project, listing: FileListing, pause: Callable[[], None]) -> None:
        self._project, self._listing, self._pause = project, listing, pause

    def files(self, rules: ImportRules, importer: str, wanted: Import, words: Container[str]) -> list[str]:
        """`words` are the words in the importing file, for languages whose files are named after their class."""
        if wanted.where == "module":
            return _package_files(rules, _module_folder(rules, importer, wanted.paths[0]), words)
        if wanted.where == "package":
            folders = (place for tail in wanted.paths for place in self._package_folders(rules, importer, tail))
            return [path for folder in dict.fromkeys(folders) for path in _package_files(rules, folder, words)]
        for path in self._candidates(rules, importer, wanted):
            self._pause()
            if path != importer and disk.is_file(path):
                return [path]
        return []

    def _candidates(self, rules: ImportRules, importer: str, wanted: Import) -> Iterator[str]:
        bases = [disk.parent(importer)] if wanted.where == "beside" else self._bases(rules, importer)
        yield from (posixpath.normpath(f"{base}/{tail}") for tail in wanted.paths for base in bases)
        # Only then the rest of the project, so that a stray `tests/util.py` does not win over `util/__init__.py`.
        for tail in wanted.paths if wanted.where == "above" else ():
            listed = (path for path in self._listing.ending_in(tail) if _is_base(rules, path[: -len(tail) - 1]))
            yield from sorted(listed, key=lambda path: (-_shared_folders(path, importer), len(path), path))

    def _bases(self, rules: ImportRules, importer: str) -> list[str]:
        root = self._project.root
        # The root may itself be a package, named from the folder above it.
        folders = [folder for folder in disk.ancestors(importer) if len(folder) >= len(disk.parent(root))]
        own = [posixpath.splitext(importer)[0]] if rules.has_own_folder else []
        bases = [*own, *folders, *(f"{root}/{name}" for name in rules.source_folders)]
        return [base for base in bases if disk.is_folder(base) and _is_base(rules, base)]

    def _package_folders(self, rules: ImportRules, importer: str, tail: str) -> list[str]:
        if not tail:
            return [disk.parent(importer)]
        bases = self._bases(rules, importer)
        roots = ((base, *(base.replace(*pair) for pair in rules.sibling_roots)) for base in bases)
        return [f"{root}/{tail}" for siblings in roots for root in siblings]


def _module_folder(rules: ImportRules, importer: str, name: str) -> str | None:
    for folder in disk.ancestors(importer):
        try:
            manifest = disk.read_bytes(f"{folder}/{rules.manifest}", 2**20).decode(errors="replace")
        except OSError:
            continue
        module = rules.module_name.search(manifest)
        inside = disk.relative(f"{name}/", module[1]) if module else None
        return None if inside is None else posixpath.normpath(f"{folder}/{inside}")
    return None


def _package_files(rules: ImportRules, folder: str | None, words: Container[str]) -> list[str]:
    names = [name for name in ([] if folder is None else disk.names_in(folder)) if rules.package_file.fullmatch(name)]
    if rules.is_named_after_use:
        names = [name for name in names if posixpath.splitext(name)[0] in words]
    return [f"{folder}/{name}" for name in names[:MAX_PACKAGE_FILES]]


def _shared_folders(one: str, other: str) -> int:
    return len({*disk.ancestors(one)} & {*disk.ancestors(other)})


def _is_base(rules: ImportRules, folder: str) -> bool:
    return not (rules.package_marker and disk.exists(f"{folder}/{rules.package_marker}"))

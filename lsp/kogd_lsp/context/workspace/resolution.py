"""Resolves an import to files of the project or of an installed library."""

import posixpath
import re
from collections.abc import Callable, Collection, Container, Iterable, Iterator

from kogd_lsp.context.workspace.listing import FileListing, Project
from kogd_lsp.documents import disk
from kogd_lsp.languages.import_rules import Import, ImportRules, read_manifest

_MOST_PACKAGE_FILES = 400
_TYPE_NAME = re.compile(r"[A-Z]\w*")


class ImportResolver:
    """Looks on the disk first, so that a new file is found at once and a project too large to list still works.

    It remembers what it has looked up, so make a new one to see changes.
    """

    def __init__(self, project: Project, listing: FileListing, pause: Callable[[], None]) -> None:
        self.listing = listing
        self._project, self._pause = project, pause
        self._library_tops: dict[str, None] = {}
        self._found: dict[tuple[object, ...], list[str]] = {}

    def files(self, rules: ImportRules, importer: str, wanted: Import, words: Collection[str]) -> list[str]:
        """`words` are the words in the importing file, for languages whose files are named after their class."""
        if wanted.where == "types":
            return list(self._type_files(rules, importer, words))
        if wanted.where == "module":
            return _package_files(rules, _module_folder(rules, importer, wanted.paths[0]), words)
        if wanted.where == "package":
            folders = (place for tail in wanted.paths for place in self._package_folders(rules, importer, tail))
            return [path for folder in dict.fromkeys(folders) for path in _package_files(rules, folder, words)]
        # The files of a folder import much the same things.
        place = importer if rules.has_own_folder else disk.parent(importer)
        key = (rules, place, wanted.where, wanted.paths, wanted.specifier)
        if key not in self._found:
            self._found[key] = self._first_file(self._candidates(rules, importer, wanted))
        if self._found[key] == [importer]:
            return self._first_file(path for path in self._candidates(rules, importer, wanted) if path != importer)
        return self._found[key]

    def _first_file(self, paths: Iterable[str]) -> list[str]:
        for path in paths:
            self._pause()
            if disk.exists(path) and disk.is_file(path):  # the first is much faster where there is none
                return [path]
        return []

    def library_files(self, rules: ImportRules, edited: str, wanted: Import) -> list[str]:
        """The edited file's place decides which environment is meant."""
        key = (rules, edited, "library", wanted.where, wanted.paths, wanted.specifier)
        if key not in self._found:
            self._found[key] = self._installed(rules, edited, wanted)
        return self._found[key]

    def _installed(self, rules: ImportRules, edited: str, wanted: Import) -> list[str]:
        for top, path in rules.installed(self._folders_of(edited), wanted) if wanted.where != "beside" else ():
            self._pause()
            found = _package_files(rules, path, ()) if wanted.where == "module" else [path] * disk.is_file(path)
            if found:
                self._library_tops[top] = None
                return found
        return []

    def library_top(self, path: str) -> str | None:
        """The folder of installed packages that holds the file, among those that imports have led to."""
        return next((top for top in self._library_tops if disk.relative(path, top)), None)

    def _type_files(self, rules: ImportRules, importer: str, words: Collection[str]) -> Iterator[str]:
        """For each capitalized word, the nearest file that is named after it."""
        for name in map(rules.type_file, sorted(filter(_TYPE_NAME.fullmatch, words))) if rules.type_file else ():
            self._pause()
            listed = (path for path in self.listing.ending_in(name) if path != importer)
            yield from disk.nearest_first(listed, importer)[:1]

    def _candidates(self, rules: ImportRules, importer: str, wanted: Import) -> Iterator[str]:
        is_searched = wanted.where == "above" and self.library_top(importer) is None
        if is_searched:
            yield from rules.mapped(self._folders_of(importer), wanted)
        if not wanted.paths or (wanted.where == "above" and not is_searched and not rules.libraries_have_roots):
            return
        bases = [disk.parent(importer)] if wanted.where == "beside" else self._bases(rules, importer)
        yield from (posixpath.normpath(f"{base}/{tail}") for tail in wanted.paths for base in bases)
        # Only then the rest of the project, so that a stray `tests/util.py` does not win over `util/__init__.py`.
        for tail in wanted.paths if is_searched else ():
            listed = (path for path in self.listing.ending_in(tail) if _is_base(rules, path[: -len(tail) - 1]))
            yield from disk.nearest_first(listed, importer)

    def _folders_of(self, path: str) -> list[str]:
        return [folder for folder in disk.ancestors(path) if len(folder) >= len(self._project.top)]

    def _bases(self, rules: ImportRules, importer: str) -> list[str]:
        key = (rules, importer if rules.has_own_folder else disk.parent(importer), "bases")
        if key not in self._found:
            self._found[key] = self._find_bases(rules, importer)
        return self._found[key]

    def _find_bases(self, rules: ImportRules, importer: str) -> list[str]:
        root, library = self._project.root, self.library_top(importer)
        # The root may itself be a package, named from the folder above it.
        folders = [folder for folder in disk.ancestors(importer) if len(folder) >= len(library or disk.parent(root))]
        own = [posixpath.splitext(importer)[0]] if rules.has_own_folder else []
        bases = [*own, *folders, *(f"{root}/{name}" for name in rules.source_folders if library is None)]
        return [base for base in bases if disk.is_folder(base) and _is_base(rules, base)]

    def _package_folders(self, rules: ImportRules, importer: str, tail: str) -> list[str]:
        if not tail:
            return [disk.parent(importer)]
        bases = self._bases(rules, importer)
        roots = ((base, *(base.replace(*pair) for pair in rules.sibling_roots)) for base in bases)
        return [f"{root}/{tail}" for siblings in roots for root in siblings]


def _module_folder(rules: ImportRules, importer: str, name: str) -> str | None:
    for folder in disk.ancestors(importer):
        if manifest := read_manifest(f"{folder}/{rules.manifest}"):
            module = rules.module_name.search(manifest)
            inside = disk.relative(f"{name}/", module[1]) if module else None
            return None if inside is None else posixpath.normpath(f"{folder}/{inside}")
    return None


def _package_files(rules: ImportRules, folder: str | None, words: Container[str]) -> list[str]:
    names = [name for name in ([] if folder is None else disk.names_in(folder)) if rules.package_file.fullmatch(name)]
    if rules.is_named_after_use:
        names = [name for name in names if posixpath.splitext(name)[0] in words]
    return [f"{folder}/{name}" for name in names[:_MOST_PACKAGE_FILES]]


def _is_base(rules: ImportRules, folder: str) -> bool:
    return not (rules.package_marker and disk.exists(f"{folder}/{rules.package_marker}"))

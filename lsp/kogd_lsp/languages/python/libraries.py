"""Finds installed packages in the project's virtual environment, or in the active one."""

import os
from collections.abc import Iterator

from kogd_lsp.documents import disk
from kogd_lsp.languages.import_rules import Import, LibraryPath

_USUAL_NAMES = (".venv", "venv", "env", ".env")


def installed(folders: list[str], wanted: Import) -> Iterator[LibraryPath]:
    """A package of stubs, such as `yaml-stubs`, serves where the package itself has no source."""
    stubs = [path.replace("/", "-stubs/", 1) for path in wanted.paths if "/" in path]
    paths = [*wanted.paths, *stubs]
    paths += [f"{path}i" for path in paths if path.endswith("/__init__.py")]
    for top in next(filter(None, map(_package_folders, _environments(folders))), ()):
        yield from (LibraryPath(top, f"{top}/{path}") for path in paths)


def _environments(folders: list[str]) -> Iterator[str]:
    yield from (f"{folder}/{name}" for folder in folders for name in _USUAL_NAMES)
    if active := os.environ.get("VIRTUAL_ENV"):
        yield disk.absolute(active)
    for folder in folders[-1:]:
        yield from (f"{folder}/{name}" for name in disk.names_in(folder) if "env" in name)


def _package_folders(environment: str) -> list[str]:
    """Empty if it is no environment, or a damaged one."""
    if not disk.exists(f"{environment}/pyvenv.cfg"):
        return []
    versions = (f"{lib}/{name}" for lib in ("lib", "lib64") for name in disk.names_in(f"{environment}/{lib}"))
    return [top for each in (*versions, "Lib") if disk.exists(top := f"{environment}/{each}/site-packages")]

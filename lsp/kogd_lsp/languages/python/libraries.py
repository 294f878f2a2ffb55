"""Finds installed packages in the project's virtual environment, or in the active one."""

import os
from collections.abc import Iterator

from kogd_lsp.documents import disk
from kogd_lsp.languages.import_rules import Import, LibraryPath

_ENVIRONMENT_NAMES = (".venv", "venv", "env", ".env")


def installed(folders: list[str], wanted: Import) -> Iterator[LibraryPath]:
    environments = [f"{folder}/{name}" for folder in folders for name in _ENVIRONMENT_NAMES]
    if active := os.environ.get("VIRTUAL_ENV"):
        environments.append(disk.absolute(active))
    environment = next((each for each in environments if disk.exists(f"{each}/pyvenv.cfg")), None)
    if environment is None:
        return
    versions = (f"lib/{name}" for name in disk.names_in(f"{environment}/lib") if name.startswith(("python", "pypy")))
    for top in (f"{environment}/{each}/site-packages" for each in (*versions, "Lib")):
        yield from (LibraryPath(top, f"{top}/{path}") for path in wanted.paths)

"""Finds a crate among the sources that Cargo has unpacked, at the version that `Cargo.lock` names."""

import os
import re
from collections.abc import Iterator

from kogd_lsp.documents import disk
from kogd_lsp.languages.import_rules import Import, LibraryPath, read_manifest


def installed(folders: list[str], wanted: Import) -> Iterator[LibraryPath]:
    lock = next((path for folder in folders if disk.exists(path := f"{folder}/Cargo.lock")), None)
    if lock is None or not wanted.specifier:
        return
    locked = re.findall(
        rf'\nname = "({wanted.specifier.replace("_", "[_-]")})"\s+version = "([\w.+-]+)"', read_manifest(lock)
    )
    registries = disk.from_home(os.environ.get("CARGO_HOME") or "~/.cargo") + "/registry/src"
    start = f"{wanted.specifier}/src/"
    tails = [path.removeprefix(start) for path in wanted.paths if path.startswith(start)]
    for name, version in reversed(locked):
        for top in (f"{registries}/{registry}" for registry in disk.names_in(registries)):
            yield from (LibraryPath(top, f"{top}/{name}-{version}/src/{tail}") for tail in tails)

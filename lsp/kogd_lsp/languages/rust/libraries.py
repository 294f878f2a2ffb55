"""Finds a crate: where `Cargo.toml` gives its path, or among Cargo's sources at the version in `Cargo.lock`."""

import os
import posixpath
import re
import tomllib
from collections.abc import Iterator
from functools import lru_cache

from kogd_lsp.documents import disk
from kogd_lsp.languages.import_rules import Import, LibraryPath, read_manifest


def mapped(folders: list[str], wanted: Import) -> Iterator[str]:
    for folder in folders if wanted.specifier else ():
        if path := _dependency_paths(read_manifest(f"{folder}/Cargo.toml")).get(wanted.specifier):
            yield from (posixpath.normpath(f"{folder}/{path}/src/{tail}") for tail in _inside_crate(wanted))


def installed(folders: list[str], wanted: Import) -> Iterator[LibraryPath]:
    lock = next((path for folder in folders if disk.exists(path := f"{folder}/Cargo.lock")), None)
    if lock is None or not wanted.specifier:
        return
    locked = re.findall(
        rf'\nname = "({wanted.specifier.replace("_", "[_-]")})"\s+version = "([\w.+-]+)"', read_manifest(lock)
    )
    registries = disk.from_home(os.environ.get("CARGO_HOME") or "~/.cargo") + "/registry/src"
    for name, version in reversed(locked):
        for top in (f"{registries}/{registry}" for registry in disk.names_in(registries)):
            yield from (LibraryPath(top, f"{top}/{name}-{version}/src/{tail}") for tail in _inside_crate(wanted))


def _inside_crate(wanted: Import) -> list[str]:
    start = f"{wanted.specifier}/src/"
    return [path.removeprefix(start) for path in wanted.paths if path.startswith(start)]


@lru_cache(maxsize=8)
def _dependency_paths(manifest: str) -> dict[str, str]:
    """By the name that code uses. A damaged manifest has none."""
    try:
        top = tomllib.loads(manifest)
        tables = (top.get("dependencies"), top.get("dev-dependencies"), top.get("workspace", {}).get("dependencies"))
        entries = (entry for table in tables if table for entry in table.items())
        return {name.replace("-", "_"): str(each.get("path", "")) for name, each in entries if isinstance(each, dict)}
    except (ValueError, RecursionError, AttributeError):
        return {}

"""Finds a package in the module's `vendor` folder, or in Go's module cache at the version that `go.mod` requires."""

import os
import re
from collections.abc import Iterator

from kogd_lsp.documents import disk
from kogd_lsp.languages.import_rules import Import, LibraryPath, read_manifest

_REQUIREMENT = re.compile(r"^(?:require)?[ \t]+([\w./~-]+) (v[\w.+-]+)", re.MULTILINE)


def installed(folders: list[str], wanted: Import) -> Iterator[LibraryPath]:
    module = next((folder for folder in folders if disk.exists(f"{folder}/go.mod")), None)
    package = wanted.paths[0]
    if module is None or "." not in package.partition("/")[0]:  # the standard library's paths have no host name
        return
    yield LibraryPath(f"{module}/vendor", f"{module}/vendor/{package}")
    go_path = os.environ.get("GOPATH", "").partition(os.pathsep)[0] or "~/go"
    cache = disk.from_home(os.environ.get("GOMODCACHE") or f"{go_path}/pkg/mod")
    for name, version in sorted(_REQUIREMENT.findall(read_manifest(f"{module}/go.mod")), reverse=True):
        if f"{package}/".startswith(f"{name}/"):
            # The cache writes a capital as `!` and its small letter, for file systems that ignore case.
            escaped = re.sub("[A-Z]", lambda capital: f"!{capital[0].lower()}", f"{name}@{version}")
            yield LibraryPath(cache, f"{cache}/{escaped}{package[len(name) :]}")

"""Finds the names that other files take from a module. In Python, those may be the module's own imports."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from kogd_lsp.context.workspace import Workspace
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.files import SavedFile

# `from client import session`, `client.session`, `patch("client.session")` or `patch.object(client, "session")`
_TAKEN = re.compile(r"""\b(\w+)(?=\.(\w+)|, ?["'](\w+)["']|[ \t]+import[ \t]*(\([^)]*|(?:\\\r?\n|.)*))""")


class BorrowedNames:
    """The project is read once, and only if a change leaves an import unused."""

    def __init__(self, workspace: Workspace, root: Path) -> None:
        self._workspace, self._root = workspace, root
        self._modules: set[Path] = set()

    def of(self, module: Path) -> Callable[[str], bool]:
        """Tells whether a name is taken from the module. Every module must be given before any name is asked about."""
        self._modules.add(module)
        return lambda name: (module.stem, name) in self._pairs

    @cached_property
    def _pairs(self) -> set[tuple[str, str]]:
        stems, suffixes = {each.stem for each in self._modules}, {each.suffix for each in self._modules}
        pairs: set[tuple[str, str]] = set()
        for path in self._workspace.files(self._root):
            for stem, *names in _TAKEN.findall(_text(path)) if path.suffix in suffixes else ():
                if stem in stems:
                    pairs.update((stem, name) for name in re.findall(r"\w+", " ".join(names)))
        return pairs


def _text(path: Path) -> str:
    try:
        return SavedFile.read(path).text
    except RefusalError:
        return ""

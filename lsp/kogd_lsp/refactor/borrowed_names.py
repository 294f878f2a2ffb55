"""Finds the names that other files take from a module. In Python, those may be the module's own imports."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from kogd_lsp.documents import disk
from kogd_lsp.languages import Language
from kogd_lsp.uses.files import ProjectFiles

IsBorrowed = Callable[[str], bool]


def borrowed_from(module: Path, language: Language, files: ProjectFiles) -> IsBorrowed:
    """The project is read only once a name is asked about. In doubt, a name counts as taken."""
    own, stem = disk.absolute(module), module.parent.name if module.stem == "__init__" else module.stem

    @cache
    def is_borrowed(name: str) -> bool:
        others = files.containing(language, name) if language.refactor_rules.exports_imports else ()
        return any(_takes((files.text(path) or b"").decode(), stem, name) for path in others if path != own)

    return is_borrowed


def _takes(text: str, stem: str, name: str) -> bool:
    """As `from client import session`, `client.session`, `patch.object(client, "session")` and the like do."""
    if stem not in text:
        return False
    stem, name = re.escape(stem), re.escape(name)
    module = "|".join([stem, *re.findall(rf"\b{stem} +as +(\w+)", text)])
    forms = (
        rf"\b{stem}[ \t]+import[ \t]*(?:\*|(?:\([^)]*?|(?:\\\n|.)*?)\b{name}\b)",
        rf"""\b(?:{module})(?:\.|,\s*["']){name}\b""",
        rf"""["'}}]\.{name}["'.]""",  # as in `patch(f"{MODULE}.session")`
    )
    return any(re.search(each, text) for each in forms)

"""Which files kogd may touch at all. Any thread may ask, and a change on the disk holds at once."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from kogd_lsp.languages import language_for
from kogd_lsp.preferences import Preferences
from kogd_lsp.privacy.secret_files import secret_kind
from kogd_lsp.workspace import disk
from kogd_lsp.workspace.patterns import exclusions, folded
from kogd_lsp.workspace.repository_settings import FILE_NAME, RepositorySettings, pattern_fault, read_settings

# Editors and file extensions have several names for one language. Excluding one excludes them all.
_SYNONYMS = (
    {"markdown", "md", "mdx"},
    {"plaintext", "text", "txt"},
    {"restructuredtext", "rst"},
    {"yaml", "yml"},
    {"json", "jsonc"},
    {"shellscript", "shell", "sh", "bash", "zsh"},
    {"powershell", "ps1"},
    {"ruby", "rb"},
    {"perl", "pl"},
    {"kotlin", "kt"},
    {"csharp", "cs", "c#"},
    {"cpp", "c++"},
    {"c", "h"},
    {"terraform", "tf"},
    {"latex", "tex"},
    {"html", "htm"},
    {"ini", "dosini"},
    {"git-commit", "gitcommit", "commit_editmsg"},
    {"typescript", "tsx"},
)

Settings = list[tuple[str, RepositorySettings]]  # with the folder of each


def find_root(path: Path) -> Path:
    """The top of the repository that holds a file or folder; failing that, the folder itself or the file's."""
    place = disk.absolute(path)
    folder = place.rstrip("/") if disk.is_folder(place) else disk.parent(place)
    return Path((repository_top(folder) or _nearest_with(folder, FILE_NAME) or folder) + "/")


def repository_top(folder: str) -> str | None:
    return _nearest_with(folder, ".git")


def is_too_wide(folder: str) -> bool:
    """Whether it is a home folder or holds one. Those are not projects, even with their settings kept in git."""
    return disk.relative(disk.real(disk.from_home("~")) + "/", disk.real(folder)) is not None


def _nearest_with(folder: str, name: str) -> str | None:
    found = next((each for each in disk.ancestors(folder + "/") if disk.exists(f"{each}/{name}")), None)
    return None if found is None or is_too_wide(found) else found


def settings_above(path: str) -> Settings:
    """Every `.kogd.toml` above a path counts, so that opening a subfolder does not lift a repository's exclusions."""
    folders = (folder for folder in disk.ancestors(path) if disk.exists(f"{folder}/{FILE_NAME}"))
    return [(folder, settings) for folder in folders if (settings := read_settings(folder))]


class Access:
    def __init__(self, root: str | None, preferences: Preferences) -> None:
        self._languages = preferences.exclude_languages
        patterns = [line.replace(os.sep, "/") for line in preferences.exclude]
        self._excluded = exclusions(tuple(patterns))
        places = (disk.from_home(line) for line in patterns if line.startswith(("~/", "/")) or ":/" in line)
        self._excluded_places = exclusions(tuple("/" + place.lstrip("/") for place in places))
        roots = [] if root is None else [root, disk.real(root)]
        self._roots = {folded(each) for each in roots}
        self._tops = {folded(top) for each in roots for top in _pattern_tops(each)}
        self._identifiers: dict[str, str] = {}  # the editor's word for a file still counts when another imports it
        faulty = self._excluded.faulty
        self.problem = f"your `exclude` setting {pattern_fault(faulty[0])}" if faulty else None

    def refusal(self, path: str, language_identifier: str = "") -> str | None:
        """A link is judged by its own name and by what it leads to."""
        if language_identifier:
            self._identifiers[path] = language_identifier
        language_identifier = self._identifiers.get(path, "")
        target = disk.real(path)
        if reason := self.named_refusal(path, settings_above(path), language_identifier):
            return reason
        return self.named_refusal(target, settings_above(target)) if target != path else None

    def named_refusal(self, path: str, above: Settings, language_identifier: str = "") -> str | None:
        """Judges by the name alone. A folder's path ends in a slash."""
        name = repr(path.rpartition("/")[2])
        if kind := secret_kind(path, language_identifier):
            return f"{name} is {kind}, and kogd never reads those"
        if self.problem:
            return self.problem
        if self._is_excluded_by_user(folded(path)):
            return f"{name} is excluded by your `exclude` setting"
        if language := _excluded_language(self._languages, path, language_identifier):
            return f"{language} is excluded by your `exclude_languages` setting"
        for folder, settings in above:
            if settings.is_faulty:
                return settings.problem
            if exclusions(settings.exclude).verdict(folded(path[len(folder) + 1 :])):
                return f"{name} is excluded by {settings.path}"
            if language := _excluded_language(settings.exclude_languages, path, language_identifier):
                return f"{language} is excluded by {settings.path}"
        return None

    def _is_excluded_by_user(self, path: str) -> bool:
        if self._excluded.is_empty:
            return False
        if not any(disk.relative(path, root) for root in self._roots):
            names = list(_tails(path))  # outside the workspace, any folder above could be the top
        else:
            names = [name for top in self._tops if (name := disk.relative(path, top))]
        return bool(self._excluded_places.verdict(path.lstrip("/"))) or any(map(self._excluded.verdict, names))


def _pattern_tops(root: str) -> list[str]:
    """Where the user's patterns start from. With no repository to mark a project's top, any folder above may be it."""
    folders = list(disk.ancestors(root + "/"))
    repositories = [folder for folder in folders if disk.exists(f"{folder}/.git") and not is_too_wide(folder)]
    if repositories:
        return [root, *repositories]
    home = disk.from_home("~")
    return folders[: folders.index(home) + 1] if home in folders else folders


def _tails(path: str) -> Iterator[str]:
    return (path[len(folder) + 1 :] for folder in disk.ancestors(path))


def _excluded_language(excluded: Iterable[str], path: str, identifier: str) -> str | None:
    """The editor's word for the language and the file's extension both count."""
    if not excluded:
        return None
    names = {identifier.lower(), path.rpartition("/")[2].rpartition(".")[2].lower()}
    for language in (language_for(path), language_for("", identifier)):
        if language.grammar:
            names |= {language.name, language.identifiers[0]}
    names.update(*(synonyms for synonyms in _SYNONYMS if synonyms & names))
    return next((repr(name) for name in excluded if name and name.lower() in names), None)

"""Matches files against `exclude_languages`, which takes language names, editors' identifiers and extensions."""

import difflib
import fnmatch
import re
from functools import cache, lru_cache

from kogd_lsp.languages import language_for
from kogd_lsp.languages.aliases import COMMON_NAMES, SYNONYMS
from kogd_lsp.privacy.exclusions.excluded_paths import ExclusionError

_NAME = re.compile(r"(\*?\.)?([\w+#-]+(?:\.[\w+#-]+)*)")
_MISSPELLING_SIMILARITY = 0.82


class ExcludedLanguages:
    """Raises `ExclusionError`."""

    def __init__(self, written: tuple[str, ...]) -> None:
        self._languages = [(each, *_understood(each)) for each in written if each.strip()]

    def match(self, path: str, identifier: str) -> str | None:
        """The entry that excludes a file, in quotes, or None. Its language identifier and its extension both count."""
        if not self._languages:
            return None
        file_name = path.rpartition("/")[2].lower()
        names = {identifier.lower(), file_name.rpartition(".")[2]}
        for language in (language_for(path), language_for("", identifier)):
            if language.grammar:
                names |= {language.name, language.identifiers[0]}
        names.update(*(synonyms for synonyms in SYNONYMS if synonyms & names))
        matches = (each for each, aliases, files in self._languages if aliases & names or files.match(file_name))
        return next(map(repr, matches), None)


@lru_cache(maxsize=64)
def excluded_languages(written: tuple[str, ...]) -> ExcludedLanguages:
    return ExcludedLanguages(written)


def _understood(written: str) -> tuple[set[str], re.Pattern[str]]:
    """Parses one entry into the language's aliases and a pattern for its file names."""
    text = written.strip().lower()
    known = _known_languages()
    joined = "".join(text.split())  # editors show `Shell Script` and `Plain Text`
    if text not in known and (joined in known or joined in COMMON_NAMES or language_for("", joined).grammar):
        text = joined
    parts = _NAME.fullmatch(text)
    if parts is None and text not in known:
        fix = 'write one name or extension in each string, as in ["sql", ".csv"], and put paths under exclude'
        raise ExclusionError(f"has a faulty language {written[:60]!r}; {fix}")
    name, is_extension = (parts[2], bool(parts[1])) if parts else (text, False)
    aliases, files = ((), ()) if is_extension else known.get(name, ((), ()))
    # Editors know languages that no list does, so an unknown name is a fault only if it is nearly a common one.
    is_known = is_extension or aliases or name in COMMON_NAMES or language_for("", name).grammar
    near = (
        [] if is_known or len(name) < 5 else difflib.get_close_matches(name, COMMON_NAMES, 1, _MISSPELLING_SIMILARITY)
    )
    if near:
        fix = f"write {near[0]}, or .{name} if it is an extension"
        raise ExclusionError(f"has an unknown language {written[:60]!r}; {fix}")
    return {name, *aliases}, re.compile("|".join(fnmatch.translate(each.lower()) for each in (f"*.{name}", *files)))


@cache
def _known_languages() -> dict[str, tuple[tuple[str, ...], tuple[str, ...]]]:
    """Pygments' aliases and file patterns for each language name. They are needed where no editor names one."""
    from pygments.lexers import get_all_lexers  # here, since most users exclude no language

    return {
        name: (tuple(aliases), tuple(files))
        for title, aliases, files, _ in get_all_lexers(plugins=False)
        for name in (title.lower(), *aliases)
    }

"""Finds, by their names, the files that go with the edited one: its neighbours, and for a test, the code under test."""

import posixpath
import re

from kogd_lsp.context.workspace.listing import FileListing
from kogd_lsp.documents import disk
from kogd_lsp.languages import LANGUAGES, Language

_MOST_NAMES = 1000  # of one folder
# As in test_cart.py, test-cart.c, cart_test.go, cart.spec.ts and CartTest.java.
_TEST_NAME = re.compile(r"test[_-](.+)|(.+?)(?:[._-](?:tests?|spec)|Tests?|Spec)")


def subjects(path: str, language: Language, listing: FileListing) -> list[str]:
    """The files that this one may be a test of, the nearest first."""
    if not (stem := _subject_name(path)):
        return []
    extensions = (
        each for other in LANGUAGES if other.import_rules is language.import_rules for each in other.extensions
    )
    return disk.nearest_first((found for each in extensions for found in listing.ending_in(stem + each)), path)


def neighbours(path: str) -> list[str]:
    """The other files of its type in a file's folder. Tests come first for a test, and then the most similar names."""
    folder, _, own = path.rpartition("/")
    extension, is_test = posixpath.splitext(own)[1], bool(_subject_name(own))
    names = [name for name in disk.names_in(folder)[:_MOST_NAMES] if name != own and name.endswith(extension)]
    names.sort(key=lambda name: (bool(_subject_name(name)) != is_test, -len(posixpath.commonprefix([name, own]))))
    return [f"{folder}/{name}" for name in names]


def sibling_tests(path: str) -> list[str]:
    return [each for each in neighbours(path) if _subject_name(each)] if _subject_name(path) else []


def _subject_name(path: str) -> str:
    match = _TEST_NAME.fullmatch(path[path.rfind("/") + 1 :].rpartition(".")[0])
    return match[1] or match[2] if match else ""

"""Describes how a language's imports map to paths. `context.workspace.resolution` then finds the files."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec

from kogd_lsp.documents import disk

NAME = re.compile(r"[^\W\d]\w*")
NEVER = re.compile(r"(?!)")
DEFAULT_EXPORT = "default"  # stands for what a module gives to an import that chooses its own name
RENAMED = re.compile(r"\b(\w+) as (\w+)")

# "beside": relative to the importing file's folder. "above": to any folder that may be a root for sources.
# "package": all files of such a folder. "module": all files of a folder, named as in the nearest manifest.
# "types": the files, anywhere in the project, that are named after the types that the importing file mentions.
Where = Literal["beside", "above", "package", "module", "types"]


class Import(msgspec.Struct, frozen=True, gc=False):
    where: Where
    paths: tuple[str, ...]  # the first that exists is meant
    names: tuple[str, ...] = ()  # the words of the statement
    renamed: tuple[tuple[str, str], ...] = ()
    takes_all: bool = False
    specifier: str = ""  # the name of a package, as it is written, where `paths` do not tell it


class LibraryPath(NamedTuple):
    top: str  # the folder of installed packages, such as `node_modules`. Nothing outside it is read.
    path: str  # of a file, or of a folder if the import is of a whole one


def importing(where: Where, paths: Sequence[str], names: str, specifier: str = "") -> Import:
    """`names` is the part of the statement that says what it brings in, such as `a, b as c` or `*`."""
    words, renamed = tuple(word for word in NAME.findall(names) if word != "as"), tuple(RENAMED.findall(names))
    return Import(where, tuple(paths), words, renamed, "*" in names, specifier)


def component_name(path: str) -> str:
    """The name that by custom stands for a whole file: `UserCard` for `user-card.vue` and `UserCard/index.vue`."""
    folder, _, name = path.rpartition("/")
    stem = folder.rpartition("/")[2] if name.startswith("index.") else name.partition(".")[0]
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", stem))


def read_manifest(path: str) -> str:
    """The text of a file such as `go.mod`, or nothing if it cannot be read."""
    try:
        return disk.read_bytes(path, 2**20).decode("utf-8-sig", "replace")
    except (OSError, ValueError):
        return ""


OWN_FOLDER = Import("package", ("",))
NAMED_TYPES = Import("types", ())
# A type at any depth, or a function or constant at the top level, in the languages that start each with a keyword.
KEYWORD_DECLARATION = re.compile(
    r"^[ \t]*+(?:[@a-z]\w*+ ){0,5}?"
    r"(?:class|interface|struct|enum|record|trait|object|protocol|extension|typealias|type) "
    r"([A-Z]\w*)|^(?:[a-z]++ ){0,4}?(?:func?|def|va[lr]|let|const) (?:<[^>\n]{0,80}> )?(?:[\w<>?]++\.)?(\w+)",
    re.MULTILINE,
)


@dataclass(frozen=True, eq=False)
class ImportRules:
    """Languages that share one of these can import each other's files."""

    # Both patterns are matched after a line's indentation.
    first_line: re.Pattern[str] = NEVER  # a cheap test that the first line of every import passes
    statement: re.Pattern[str] = NEVER  # may run on over the lines below
    read: Callable[[re.Match[str]], Iterable[Import]] = lambda _: ()  # is given a match of `statement`
    passes_on: re.Pattern[str] = NEVER  # matches the path of a file that re-exports, so its imports are followed too
    redundant: re.Pattern[str] = NEVER  # the parts of an imported path that make no difference
    works_unnamed: re.Pattern[str] = NEVER  # matches `origin::name` of an import that code needs without naming it
    foreign_extensions: tuple[str, ...] = ()  # of files in other languages that can be imported
    exported_as: Callable[[str], Iterable[tuple[str, str]]] = lambda _: ()  # in a text, names with their exported ones
    unnamed_export: re.Pattern[str] = NEVER  # matches the start of a nameless definition that is the default export

    # For what a file sees without a statement that leads to it.
    implicit: tuple[Import, ...] = ()
    qualified_name: re.Pattern[str] = NEVER  # finds paths in code that need no import. `read` is given the matches.
    declared_name: re.Pattern[str] = NEVER  # where imports name no file, finds what one defines, as its last group
    type_file: Callable[[str], str] | None = None  # given a type's name, the name of the file that by custom defines it

    # The roots for sources, beside the folders that hold the importing file.
    source_folders: tuple[str, ...] = ("src", "lib", "include")  # in the project's root
    has_own_folder: bool = False  # a folder named after the importing file is a root too
    libraries_have_roots: bool = True  # otherwise, what a library imports by an absolute name is another library
    package_marker: str = ""  # a folder that holds this file is not a root

    # Both are given the project's folders that hold the importing file, nearest first, and yield paths to try.
    mapped: Callable[[list[str], Import], Iterable[str]] = lambda _folders, _wanted: ()  # by the project's settings
    installed: Callable[[list[str], Import], Iterable[LibraryPath]] = lambda _folders, _wanted: ()

    # For imports of a whole folder.
    package_file: re.Pattern[str] = NEVER  # matches the whole name of each of its files
    is_named_after_use: bool = False  # a file counts only if the importing file has its name as a word
    sibling_roots: tuple[tuple[str, str], ...] = ()  # pairs of roots that share their packages
    manifest: str = ""  # the file at the top of a module
    module_name: re.Pattern[str] = NEVER  # its first group is the module's name in that file

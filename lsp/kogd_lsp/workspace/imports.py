"""What a file imports, and where each language would look for it.

Patterns find the imports, not a parser: the edited file is half typed, and may be too long to parse after each key.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from kogd_lsp import languages
from kogd_lsp.document import plain
from kogd_lsp.languages import Language

MAX_IMPORTS = 200
NAME = re.compile(r"[^\W\d]\w*")
_STATEMENT_LINES = 100
_LINE_CHARACTERS = 400
_SCRIPT_EXTENSIONS = (".ts", ".tsx", ".d.ts", ".js", ".jsx", ".mjs", ".cjs", ".mts", ".cts")
_RENAMED = re.compile(r"\b(\w+) as (\w+)")


class Import(msgspec.Struct, frozen=True, gc=False):
    # "beside": relative to the importing file's folder. "above": to any folder that may be a root for sources.
    # "package": all files of such a folder. "module": all files of a folder in a Go module.
    where: Literal["beside", "above", "package", "module"]
    paths: tuple[str, ...]  # the first that exists is meant
    names: tuple[str, ...] = ()  # the words of the statement
    renamed: tuple[tuple[str, str], ...] = ()
    takes_all: bool = False


Reader = Callable[[re.Match[str]], Iterator[Import]]


def _import(where: Literal["beside", "above", "package", "module"], paths: Sequence[str], statement: str) -> Import:
    return Import(
        where, tuple(paths), tuple(NAME.findall(statement)), tuple(_RENAMED.findall(statement)), "*" in statement
    )


def _python(match: re.Match[str]) -> Iterator[Import]:
    listed = re.sub(r"#.*", "", match["names"])
    entries = [entry for entry in listed.strip("() ").replace("\\", " ").split(",") if entry.strip()]
    dots, module = match["dots"] or "", (match["module"] or "").replace(".", "/")
    base = posixpath.join("../" * (len(dots) - 1), module)
    # A name after `from` may be a module itself.
    stems = [(posixpath.join(base, entry.split()[0].replace(".", "/")), entry) for entry in entries]
    for stem, words in [(base, listed), *stems] if dots or module else stems:
        paths = [f"{stem}.py", f"{stem}.pyi"] if stem.rpartition("/")[2] else []
        yield _import("beside" if dots else "above", [*paths, posixpath.join(stem, "__init__.py")], words)


def _script(match: re.Match[str]) -> Iterator[Import]:
    specifier = match["from"] or match["required"]
    stem = re.sub(r"\.[cm]?[jt]sx?$", "", specifier).rstrip("/")
    words = match["names"] or match["bound"] or "*"
    if specifier.startswith("."):
        stems = [stem, f"{stem}/index"]
    elif "/" in stem:  # an alias such as `@/lib/api`, or a package of the same repository
        stem = re.sub(r"^[@~#$][\w-]*/", "", stem)
        stems = [stem, f"{stem}/index", f"{stem}/src/index"]
    else:
        return
    paths = [each + extension for each in stems for extension in _SCRIPT_EXTENSIONS]
    yield _import("beside" if specifier.startswith(".") else "above", paths, words)


def _go(match: re.Match[str]) -> Iterator[Import]:
    if match["package"]:
        yield Import("package", ("",))
    for alias, path in re.findall(r'(\w*)[ \t]*"([^"\n]+)"', match["imports"] or ""):
        yield Import("module", (path,), (alias or path.rpartition("/")[2],))


def _rust(match: re.Match[str]) -> Iterator[Import]:
    if match["mod"]:
        yield _import("above", [f"{match['mod']}.rs", f"{match['mod']}/mod.rs"], match["mod"])
        return
    head, _, group = match["use"].partition("{")
    first, *rest = NAME.findall(head.split(" as ")[0]) or ["std"]
    if first in ("std", "core", "alloc"):
        return
    is_own = first in ("crate", "self", "super")
    crates = [""] if is_own else [f"{first}/", f"{first}/src/", f"{first.replace('_', '-')}/src/"]
    entries = [NAME.findall(entry.split(" as ")[0]) for entry in group.split(",")]
    for entry in entries:
        parts = [part for part in (*rest, *entry) if part not in ("self", "super")]
        stems = ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]
        paths = [f"{crate}{stem}{end}" for stem in stems for crate in crates for end in (".rs", "/mod.rs")]
        tops = ["mod.rs", "lib.rs", "main.rs"][first == "crate" :] if is_own else [f"{first}.rs", f"{first}/mod.rs"]
        yield _import("above", [*paths, *tops, *(f"{crate}lib.rs" for crate in crates[1:])], match["use"])


def _c(match: re.Match[str]) -> Iterator[Import]:
    if match["quote"] == '"' or "/" in match["path"]:
        yield Import("above", (match["path"],), takes_all=True)


def _java(match: re.Match[str]) -> Iterator[Import]:
    parts = match["path"].split(".")
    if match["keyword"] == "package":
        yield Import("package", ("", "/".join(parts)))
    elif parts[-1] == "*" and parts[-2:-1] and parts[-2][:1].islower():
        yield Import("package", ("/".join(parts[:-1]),))
    else:  # the last parts may name a member or an inner class
        paths = ["/".join(parts[:count]) + ".java" for count in range(len(parts), 1, -1)][:3]
        yield _import("above", paths, " ".join(parts[-2:]))


def _lua(match: re.Match[str]) -> Iterator[Import]:
    stem = match["module"].replace(".", "/")
    yield _import("above", [f"{stem}.lua", f"{stem}/init.lua"], match["bound"] or "")


@dataclass(frozen=True)
class _Syntax:
    hint: re.Pattern[str]  # is in the first line of a statement
    statement: re.Pattern[str]  # matches from that line's start
    read: Reader


def _syntax(hint: str, statement: str, read: Reader) -> _Syntax:
    return _Syntax(re.compile(hint), re.compile(rf"[ \t]*+(?:{statement})"), read)


_SCRIPT = _syntax(
    r"import|export [*{]|require\(",
    r"""(?:import|export)\b(?P<names>[\w\s{},*$]*?)(?:\bfrom\s*+)?["'](?P<from>[^"'\n]+)["']"""
    r"""|(?P<bound>[^=\n]*+=)?[^\n]*?\b(?:require|import)\(["'](?P<required>[^"'\n]+)["']""",
    _script,
)
_C = _syntax("include", r'#\s*include\s*(?P<quote>["<])(?P<path>[^">\n]+)[">]', _c)
_SYNTAXES = {
    languages.PYTHON: _syntax(
        "import",
        r"(?:from[ \t]+(?P<dots>\.*+)(?P<module>[\w.]*+)[ \t]+)?import\b[ \t]*+(?P<names>\([^)]*+|(?:\\\n|[^\n;])*+)",
        _python,
    ),
    languages.JAVASCRIPT: _SCRIPT,
    languages.TYPESCRIPT: _SCRIPT,
    languages.TSX: _SCRIPT,
    languages.GO: _syntax("import|package", r"(?P<package>package) |import\b *(?P<imports>\([^)]*+|[^\n]*+)", _go),
    languages.RUST: _syntax(
        r"use |mod ", r"(?:pub(?:\(\w+\))? )?(?:use (?P<use>[\w\s:{},*]++)|mod (?P<mod>\w+);)", _rust
    ),
    languages.C: _C,
    languages.CPP: _C,
    languages.JAVA: _syntax("import|package", r"(?P<keyword>import|package) +(?:static +)?(?P<path>[\w.*]+)", _java),
    languages.LUA: _syntax(
        "require", r"""(?P<bound>[^=\n]*=)?[^\n]*?\brequire[ (,]*["'](?P<module>[\w./-]+)["']""", _lua
    ),
}


def are_akin(one: Language, other: Language) -> bool:
    """Whether files in the two languages can import each other."""
    return one in _SYNTAXES and _SYNTAXES[one] is _SYNTAXES.get(other)


def read_imports(language: Language, lines: Sequence[str], pause: Callable[[], None]) -> tuple[Import, ...]:
    syntax = _SYNTAXES[language]
    found: dict[Import, None] = {}
    for number, line in enumerate(lines):
        if number % 64 == 0:
            pause()
        if not syntax.hint.search(line, 0, _LINE_CHARACTERS):
            continue
        pause()
        text = plain("".join(each[:_LINE_CHARACTERS] for each in lines[number : number + _STATEMENT_LINES]))
        if match := syntax.statement.match(text):
            found |= dict.fromkeys(syntax.read(match))
        if len(found) >= MAX_IMPORTS:
            break
    return tuple(found)[:MAX_IMPORTS]

"""Finds what a bare specifier means: a path that `tsconfig.json` maps, or a package's declarations."""

import json
import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from kogd_lsp.documents import disk
from kogd_lsp.languages.import_rules import Import, LibraryPath, read_manifest

_COMPONENT_EXTENSIONS = (".vue", ".svelte")
_SCRIPT_EXTENSIONS = (".ts", ".tsx", ".d.ts", ".js", ".jsx", ".mts", ".cts", ".d.mts", ".d.cts", ".mjs", ".cjs")
_IMPORTED_EXTENSIONS = (*_SCRIPT_EXTENSIONS, *_COMPONENT_EXTENSIONS)
EXTENSION = re.compile(r"\.[cm]?[jt]sx?$")
_DECLARATIONS = (".d.ts", ".d.mts", ".d.cts", "/index.d.ts")
_DECLARED_EXTENSION = re.compile(r"(?:\.d)?\.[cm]?[jt]s$")
_PACKAGE = re.compile(r"((?:@[\w.-]+/)?\w[\w.-]*)(?:/(.+))?")
_STRING = r'("(?:\\.|[^"\\\n])*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//.*|/\*(?s:.*?)(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_CONFIGURATIONS = ("tsconfig.json", "tsconfig.app.json", "jsconfig.json")
_MOST_TARGETS = 16
_MOST_CONFIGURATIONS = 8  # with those that they extend


def module_files(stem: str) -> list[str]:
    """The files that a path with no `EXTENSION` may mean. `Card.svelte` may also be `Card.svelte.ts`."""
    itself = [stem] if stem.endswith((*_COMPONENT_EXTENSIONS, ".css")) else []
    return [*itself, *(stem + extension for extension in _IMPORTED_EXTENSIONS)]


def mapped(folders: list[str], wanted: Import) -> Iterator[str]:
    if not wanted.specifier:
        return
    nearest = ([path for name in _CONFIGURATIONS if disk.exists(path := f"{each}/{name}")] for each in folders)
    base, patterns_folder, patterns = _path_options(next(filter(None, nearest), []))
    stems = [f"{base or patterns_folder}/{each}" for each in _targets(patterns, wanted.specifier)]
    for stem in [*stems, *([f"{base}/{wanted.specifier}"] if base else [])]:
        bare = EXTENSION.sub("", posixpath.normpath(stem))
        yield from (*module_files(bare), *module_files(f"{bare}/index"))


def installed(folders: list[str], wanted: Import) -> Iterator[LibraryPath]:
    if (match := _PACKAGE.fullmatch(wanted.specifier.replace("node:", "node/"))) is None:
        return
    name, inner = match[1], match[2] or ""
    for top in (f"{folder}/node_modules" for folder in folders):
        for package in (f"{top}/{name}", f"{top}/@types/{name.removeprefix('@').replace('/', '__')}"):
            if not disk.exists(package):
                continue
            manifest = _read_json(f"{package}/package.json")
            exports = manifest.get("exports")
            exported = _targets(_table(exports), f"./{inner}") if inner else _table(exports).get(".", exports)
            named = [inner] if inner else [*map(manifest.get, ("types", "typings", "main")), "index"]
            for entry in _strings([exported, *named]):
                stem = _DECLARED_EXTENSION.sub("", posixpath.normpath(f"{package}/{entry}"))
                yield from (LibraryPath(top, stem + extension) for extension in _DECLARATIONS)
    for top in (f"{folder}/node_modules" for folder in folders):  # Node's own modules need no `node:`
        yield LibraryPath(top, f"{top}/@types/node/{match[0]}.d.ts")


def _targets(patterns: dict[str, Any], specifier: str) -> list[str]:
    """What a table such as `{"./*": "./dist/*.js"}` makes of a specifier, from the most specific pattern on."""
    targets = list(_strings(patterns.get(specifier)))
    starred = (each.partition("*") for each in patterns if "*" in each)
    matching = [(start, end) for start, _, end in starred if specifier.startswith(start) and specifier.endswith(end)]
    for start, end in sorted(matching, key=lambda each: -len(each[0])):
        middle = specifier.removeprefix(start).removesuffix(end)
        targets += (each.replace("*", middle) for each in _strings(patterns[f"{start}*{end}"]))
    return targets[:_MOST_TARGETS]


def _path_options(configurations: list[str]) -> tuple[str, str, dict[str, Any]]:
    """The folder that `baseUrl` names, the folder of the file that sets `paths`, and its value."""
    base = patterns_folder = ""
    patterns: dict[str, Any] = {}
    for _ in range(_MOST_CONFIGURATIONS):
        if not configurations:
            break
        path = configurations.pop(0)
        folder, configuration = disk.parent(path), _read_json(path)
        options = _table(configuration.get("compilerOptions"))
        if not base and isinstance(options.get("baseUrl"), str):
            base = f"{folder}/{options['baseUrl']}"
        if not patterns:
            patterns_folder, patterns = folder, _table(options.get("paths"))
        extended = (each.removesuffix(".json") for each in _strings(configuration.get("extends")))
        configurations[:0] = reversed([posixpath.normpath(f"{folder}/{each}.json") for each in extended])
    return base, patterns_folder, patterns


def _read_json(path: str) -> dict[str, Any]:
    return _parse_json(read_manifest(path))


@lru_cache(maxsize=16)
def _parse_json(text: str) -> dict[str, Any]:
    """TypeScript allows comments and trailing commas. A damaged file counts as empty."""
    try:
        return _table(json.loads(_TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text))))
    except (ValueError, RecursionError):
        return {}


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _strings(value: object, depth: int = 5) -> Iterator[str]:
    """The strings in a JSON value, such as the nested conditions of `exports`."""
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each, depth - 1)

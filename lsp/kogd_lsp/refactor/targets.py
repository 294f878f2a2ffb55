"""Resolves the command's targets (a folder, FILE, FILE::NAME or FILE:LINE) to files and their definitions."""

import difflib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kogd_lsp.context.workspace import Workspace
from kogd_lsp.languages import LANGUAGES, Language, language_for
from kogd_lsp.preferences import Preferences
from kogd_lsp.privacy.exclusions.access import find_root
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.files import SavedFile, shown
from kogd_lsp.refactor.identifiers import name_parts
from kogd_lsp.refactor.rewrite.draft import Draft
from kogd_lsp.refactor.source import Definition, Source, outermost

_SHOWN_CANDIDATES = 20


@dataclass(frozen=True)
class Target:
    path: Path  # absolute, with any links still in it
    name: str = ""
    line: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Target":
        match = None if os.path.lexists(text) else re.fullmatch(r"(.+?)(?:::(.*)|:(-?\d{1,12}))", text, re.DOTALL)
        path = Path(match[1] if match else text)
        if not text or not path.exists():
            raise RefusalError(
                f"{path if text else repr(text)} does not exist; check the path, and put the instruction in quotes"
            )
        if match and (path.is_dir() or match[2] == ""):
            raise RefusalError(f"{text} is not a target; name a folder, FILE, FILE::NAME or FILE:LINE")
        path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        return cls(path, match[2] or "", int(match[3]) if match[3] else None) if match else cls(path)


@dataclass
class TargetFile:
    """A file and the spans of its targets. It keeps no syntax tree, so that a large folder needs little memory."""

    file: SavedFile
    language: Language
    workspace: Workspace
    spans: set[tuple[int, int]] = field(default_factory=set)

    def definitions(self, source: Source) -> list[Definition]:
        """Where targets overlap, only the outer one is returned."""
        return outermost([each for each in source.definitions if (each.start, each.end) in self.spans])


@dataclass
class TargetSelection:
    files: list[TargetFile]
    refusals: list[str]  # of files that a folder holds
    workspaces: dict[Path, Workspace]  # by their roots

    @property
    def count(self) -> int:
        return sum(len(each.spans) for each in self.files)


def select(targets: list[Target], preferences: Preferences) -> TargetSelection:
    """Raises `RefusalError` for a named file that cannot be used. Such a file in a folder is reported and skipped."""
    workspaces: dict[Path, Workspace] = {}
    files: dict[tuple[int, int], TargetFile] = {}
    refusals = []
    for target in targets:
        root = find_root(target.path)
        workspace = workspaces[root] = workspaces.get(root) or Workspace(root, preferences)
        if workspace.problem and workspace.refusal(root / "any.py") == workspace.problem:  # not a mere warning
            raise RefusalError(workspace.problem)
        is_folder = target.path.is_dir()
        for path in _sources(workspace, target.path) if is_folder else [target.path]:
            try:
                _choose(files, workspace, path, target)
            except RefusalError as error:
                if not is_folder:
                    raise RefusalError(f"{shown(path)}: {error}") from None
                refusals.append(f"{shown(path)}: {error}")
    chosen = [each for each in files.values() if each.spans]
    if not chosen and not refusals:
        names = ", ".join(shown(target.path) for target in targets)
        raise RefusalError(f"there is no function or class in {names}, or all are ignored or excluded; name other code")
    return TargetSelection(chosen, list(dict.fromkeys(refusals)), workspaces)


def _sources(workspace: Workspace, folder: Path) -> Iterator[Path]:
    return (path for path in workspace.files(folder) if language_for(path.name).can_refactor_definitions)


def _choose(files: dict[tuple[int, int], TargetFile], workspace: Workspace, path: Path, target: Target) -> None:
    real = path.resolve()
    if reason := workspace.refusal(path):
        raise RefusalError(reason)
    file = SavedFile.read(real)
    language = language_for(path.name)
    if not language.can_refactor_definitions:
        known = ", ".join(each.name for each in LANGUAGES if each.can_refactor_definitions)
        raise RefusalError(f"kogd does not refactor this kind of file; it refactors {known}")
    details = real.stat()  # links of either kind may name one file twice
    chosen = files.get((details.st_dev, details.st_ino)) or TargetFile(file, language, workspace)
    source = Draft(chosen.language, chosen.file.text).source
    if target.name or target.line is not None:
        found = [_named(source, target.name) if target.line is None else _on_line(source, target.line)]
    else:
        found = source.units()
    chosen.spans = {(each.start, each.end) for each in outermost([*chosen.definitions(source), *found])}
    files[details.st_dev, details.st_ino] = chosen


def _named(source: Source, name: str) -> Definition:
    parts = name_parts(name)
    known = [each for each in source.definitions if each.kind != "namespace"]
    found = [each for each in known if each.path == parts] or [
        each for each in known if each.path[-len(parts) :] == parts
    ]
    if len(found) == 1:
        return found[0]
    if found:
        raise RefusalError(f"{name} is ambiguous; give the full name or FILE:LINE of one of {_listed(found)}")
    known.sort(key=lambda each: -difflib.SequenceMatcher(None, parts[-1].lower(), each.name.lower()).ratio())
    raise RefusalError(f"there is no definition of {name}; {_candidates(known)}")


def _on_line(source: Source, line: int) -> Definition:
    lines = source.text.removesuffix(b"\n").split(b"\n")
    if not 1 <= line <= len(lines):
        raise RefusalError(f"there is no line {line}; give one from 1 to {len(lines)}")
    start = sum(len(each) + 1 for each in lines[: line - 1])
    if (found := source.definition_at(start + len(source.indent_at(start)))) is None:
        near = sorted(source.units(), key=lambda each: abs(each.start - start))
        raise RefusalError(f"line {line} is in no function or class; {_candidates(near)}")
    return found


def _candidates(definitions: list[Definition]) -> str:
    return f"choose from {_listed(definitions)}" if definitions else "the file has none"


def _listed(definitions: list[Definition]) -> str:
    named = (f"{each.full_name} (line {each.line})" for each in definitions[:_SHOWN_CANDIDATES])
    rest = len(definitions) - _SHOWN_CANDIDATES
    return ", ".join(named) + (f" and {rest} more" if rest > 0 else "")

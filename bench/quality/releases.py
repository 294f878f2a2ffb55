"""Pinned pairs of releases of real packages, and the changes between them."""

import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from bench.harness import BenchmarkError
from kogd_lsp.context.workspace import Workspace
from kogd_lsp.context.workspace.open_file import text_of
from kogd_lsp.documents.document import Document
from kogd_lsp.languages import language_for
from kogd_lsp.preferences import Preferences


class ReleasePair(NamedTuple):
    client: str  # pip or npm
    name: str
    old: str
    new: str


def _pairs(client: str, listed: str) -> list[ReleasePair]:
    return [ReleasePair(client, *each.split()) for each in listed.split(",")]


PINNED = {
    # The rules' thresholds were chosen on these.
    "tuning": [
        *_pairs("pip", "click 8.0.4 8.1.0, flask 2.1.3 2.2.0, requests 2.27.1 2.28.0, httpx 0.22.0 0.23.0"),
        *_pairs("pip", "rich 12.0.0 12.6.0, werkzeug 2.2.3 2.3.0, jinja2 3.0.3 3.1.0, pytest 7.4.0 8.0.0"),
        *_pairs("pip", "sphinx 7.1.0 7.2.0, pylint 2.16.0 2.17.0, black 23.1.0 24.1.0, celery 5.2.7 5.3.0"),
        *_pairs("npm", "express 4.17.1 4.18.0, eslint 8.40.0 8.50.0, fastify 4.10.0 4.20.0, mongoose 7.0.0 7.4.0"),
        *_pairs("pip", "urllib3 2.0.2 2.2.0, starlette 0.27.0 0.36.0, jedi 0.18.2 0.19.0, tornado 6.2 6.4"),
        *_pairs("pip", "django 4.2 5.0, networkx 3.1 3.2, scrapy 2.9.0 2.11.0, astroid 2.15.0 3.0.0"),
        *_pairs("pip", "pyparsing 3.0.9 3.1.0, redis 4.5.0 5.0.0, tox 4.4.0 4.11.0, alembic 1.10.0 1.13.0"),
        *_pairs("npm", "ws 8.5.0 8.16.0, commander 9.0.0 11.0.0, webpack 5.80.0 5.88.0, undici 5.20.0 5.28.0"),
    ],
    # These are only measured.
    "held-out": [
        *_pairs("pip", "attrs 22.2.0 23.2.0, marshmallow 3.14.0 3.21.0, uvicorn 0.20.0 0.27.0, anyio 3.7.0 4.2.0"),
        *_pairs("pip", "paramiko 2.12.0 3.4.0, sqlparse 0.4.2 0.5.0, isort 5.10.1 5.13.2, kombu 5.2.4 5.3.0"),
        *_pairs("pip", "prompt_toolkit 3.0.36 3.0.43, ipython 8.10.0 8.18.0, dask 2023.5.0 2023.9.0, nltk 3.7 3.8.1"),
        *_pairs("npm", "axios 1.3.0 1.6.0, mocha 9.0.0 10.2.0, pino 8.0.0 8.17.0, sequelize 6.20.0 6.35.0"),
    ],
}


def fetched(client: str, name: str, version: str, cache: Path) -> Path:
    """The folder of one release's files, which is downloaded if the cache lacks it. None of its code is run."""
    folder = cache / f"{name}-{version}"
    if folder.exists():
        return folder
    partial = cache / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-compile",
        "--only-binary=:all:",
        "--target",
        "package",
    ]
    command = [*pip, f"{name}=={version}"] if client == "pip" else ["npm", "pack", f"{name}@{version}"]
    result = subprocess.run(command, cwd=partial, capture_output=True, text=True, check=False)
    if result.returncode:
        raise BenchmarkError(f"{client} could not fetch {name} {version}: {result.stderr.strip()[-300:]}")
    for path in partial.glob("*.tgz"):
        with tarfile.open(path) as archive:
            archive.extractall(partial, filter="data")
    return (partial / "package").rename(folder)


class LineHunk(NamedTuple):
    """The old release's lines from `first` up to `stop` become `new`."""

    first: int
    stop: int
    new: list[str]


@dataclass(frozen=True)
class FileChange:
    path: Path  # in the old release
    old: list[str]
    new: list[str]

    def hunks(self) -> Iterator[LineHunk]:
        """Where a run of lines keeps its length, each line is a hunk of its own, as it is an edit of its own."""
        for kind, first, stop, new_first, new_stop in SequenceMatcher(None, self.old, self.new, False).get_opcodes():
            new = self.new[new_first:new_stop]
            if kind == "replace" and len(new) == stop - first:
                yield from (LineHunk(number, number + 1, [line]) for number, line in enumerate(new, first))
            elif kind != "equal":
                yield LineHunk(first, stop, new)


def changed_files(old_root: Path, new_root: Path) -> Iterator[FileChange]:
    """The source files that both releases have, and that differ."""
    for path in Workspace(old_root, Preferences()).files(old_root):
        old, new = (text_of(str(each), None) for each in (path, new_root / path.relative_to(old_root)))
        if language_for(path.name).grammar and old and new and old != new:
            yield FileChange(path, *(Document(text.removesuffix("\n") + "\n").lines for text in (old, new)))

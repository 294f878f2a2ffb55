"""Workspaces made of Python's standard library, which every machine that runs this has, or of the user's code."""

import ast
import contextlib
import itertools
import os
import shutil
import sysconfig
from pathlib import Path

from bench.harness import BenchmarkError
from kogd_lsp.context.workspace import Workspace
from kogd_lsp.context.workspace.index import MAX_ACTIVE_FILES
from kogd_lsp.preferences import Preferences

_LIBRARY = Path(sysconfig.get_path("stdlib"))
_LEFT_OUT = {"site-packages", "test", "tests", "lib2to3", "idle_test"}
# Modules that import others, and whose functions are of ordinary length.
_EDITED_MODULES = (
    *("tarfile", "inspect", "mailbox", "doctest", "argparse", "pydoc", "subprocess", "pdb", "difflib", "imaplib"),
    *("pickle", "threading", "shutil", "configparser"),
)


def write_project(root: Path, lines: int, files: int) -> Path:
    """The library's modules, repeated in further packages until there are enough. Returns the file to edit, which
    is modules joined together, up to the end of the definition that reaches `lines`."""
    sources = (path.relative_to(_LIBRARY) for path in _library_files())
    listed = sorted(sources, key=lambda path: (len(path.parts), path))
    for number, name in zip(range(files - 1), itertools.cycle(listed)):
        copy = number // len(listed)
        path = root / f"package_{copy}" / name if copy else root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if copy:
            path.hardlink_to(root / name)
        else:
            shutil.copyfile(_LIBRARY / name, path)
    joined = "".join((_LIBRARY / f"{name}.py").read_text(encoding="utf-8") for name in _EDITED_MODULES).split("\n")
    starts = (n for n in range(lines, len(joined)) if joined[n].lstrip().startswith("def ") and not joined[n - 1])
    edited = root / "edited.py"
    root.mkdir(exist_ok=True)
    edited.write_text("\n".join(joined[: next(starts)]), encoding="utf-8")
    return edited


def write_library_users(root: Path, node_modules: Path) -> list[Path]:
    """Links the packages into the project. Returns TypeScript files that share out the importing of all of them."""
    (root / "node_modules").symlink_to(node_modules.resolve())
    manifests = (*node_modules.glob("*/package.json"), *node_modules.glob("@*/*/package.json"))
    names = sorted({path.parent.relative_to(node_modules).as_posix().removeprefix("@types/") for path in manifests})
    if not names:
        raise BenchmarkError(f"{node_modules} holds no packages; name a node_modules folder")
    paths = [root / f"user_{number}.ts" for number in range(MAX_ACTIVE_FILES - 1)]
    for number, path in enumerate(paths):
        own = enumerate(names[number :: len(paths)])
        path.write_text("".join(f'import * as package{index} from "{name}";\n' for index, name in own))
    return paths


def longest_module(root: Path) -> Path:
    """Of those that parse, and that kogd would complete in."""
    modules = (path for path in Workspace(root, Preferences()).files(root) if path.suffix == ".py")
    for path in sorted(modules, key=lambda path: path.read_bytes().count(b"\n"), reverse=True):
        with contextlib.suppress(SyntaxError, ValueError):
            ast.parse(path.read_bytes())
            return path
    raise BenchmarkError(f"{root} holds no Python file; name a folder that does")


def _library_files() -> list[Path]:
    found: list[Path] = []
    for folder, folders, names in os.walk(_LIBRARY):
        folders[:] = [name for name in folders if name not in _LEFT_OUT]
        found += (Path(folder, name) for name in names if name.endswith(".py"))
    return found

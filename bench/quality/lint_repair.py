"""How often `ruff check | kogd refactor -` mends a real package, at the first attempt and with `--retries`.

A task is one rule's findings in one file of toolz. It passes if that rule and the one for undefined names then find
nothing in the file, whatever `noqa` comments say, and the package's own tests pass. It downloads the package with pip,
uses the daemon that `kogd` finds or starts, and runs code that a model wrote.
"""

import argparse
import ast
import json
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from bench.quality.refactor_success import refactor_with_retries, summary

_RELEASE = "toolz==1.0.0"
_RULES = "B,C4,E7,EM,FURB,PERF,PIE,PLW,RET,RUF,SIM,UP"
_MAX_FINDINGS = 2  # in one task
_MAX_FUNCTION_LINES = 40
_RUFF = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--ignore-noqa"]
_TESTS = ["timeout", "120", sys.executable, "-B", "-m", "pytest", "-qx", "--tb=short", "-pno:cacheprovider", "toolz"]


class Task(NamedTuple):
    file: str
    rule: str


def find_tasks(project: Path) -> list[Task]:
    """Those with few findings, all of them in short functions."""
    command = [*_RUFF, "--select", _RULES, "--exclude", "tests,_version.py", "--output-format", "json", "toolz"]
    rows = defaultdict(list)
    for finding in json.loads(subprocess.run(command, cwd=project, capture_output=True).stdout):
        file = Path(finding["filename"]).relative_to(project).as_posix()
        rows[Task(file, finding["code"])].append(finding["location"]["row"])
    return sorted(
        task
        for task, found in rows.items()
        if len(found) <= _MAX_FINDINGS and _lines_of_short_functions(project / task.file).issuperset(found)
    )


def _lines_of_short_functions(path: Path) -> set[int]:
    functions = (node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.FunctionDef))
    spans = (range(node.lineno, (node.end_lineno or 0) + 1) for node in functions)
    return {line for span in spans if len(span) <= _MAX_FUNCTION_LINES for line in span}


def attempt(task: Task, project: Path, retries: int) -> dict[str, object]:
    lint = [*_RUFF, "--select", f"{task.rule},F821", task.file]
    findings = subprocess.run(lint, cwd=project, capture_output=True, text=True).stdout
    check = f"{shlex.join(lint)} && {shlex.join(_TESTS)}"
    result = refactor_with_retries(project, "-", "Fix these findings.", check, retries, findings)
    print(f"{task.file} {task.rule}: {result['outcome']}", file=sys.stderr)
    return {"task": f"{task.file} {task.rule}", **result}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=20, help="how many to draw")
    parser.add_argument("--retries", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        release, project = Path(name, "release").resolve(), Path(name, "project")
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", release, _RELEASE], check=True)
        subprocess.run(_TESTS, cwd=release, stdout=sys.stderr, check=True)
        tasks, results = find_tasks(release), []
        for task in random.Random(0).sample(tasks, min(arguments.tasks, len(tasks))):
            shutil.copytree(release, project)
            (project / ".git").mkdir()  # which marks the top of the project
            results.append(attempt(task, project, arguments.retries))
            shutil.rmtree(project)
    print(json.dumps(summary(results)))


if __name__ == "__main__":
    main()

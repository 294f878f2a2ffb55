"""How often `kogd refactor --write` follows its instruction, judged by running each result.

It uses the daemon that `kogd` finds or starts, and so your settings. It runs code that a model wrote.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from bench.quality.refactor_tasks import PYTHON_PRELUDE, TASKS, Task

_KOGD = [sys.executable, "-m", "kogd"]
_CHECK_TIMEOUT_S = 30
_RUNNERS = {
    ".py": (PYTHON_PRELUDE, f"{shlex.quote(sys.executable)} checked.py"),
    ".js": ("const assert = require('assert');", "node checked.js"),
    ".c": ("", "cc checked.c -o checked && ./checked"),
}


def passes(task: Task, text: str, folder: Path) -> bool:
    suffix = Path(task.file_name).suffix
    prelude, command = _RUNNERS[suffix]
    (folder / f"checked{suffix}").write_text(f"{text}\n{prelude}\n{task.check}\n")
    try:
        run = subprocess.run(command, shell=True, cwd=folder, capture_output=True, timeout=_CHECK_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return False
    if run.returncode == 127:
        sys.exit(f"cannot run `{command}`; the tasks need node and a C compiler")
    return run.returncode == 0


def attempt(task: Task, folder: Path) -> dict[str, object]:
    if passes(task, task.text, folder):
        sys.exit(f"the check of {task.target} passes on the unchanged code, so it proves nothing")
    path = folder / task.file_name
    path.write_text(task.text)
    started_s = time.monotonic()
    command = [*_KOGD, "refactor", task.target, task.instruction, "--write"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    seconds = round(time.monotonic() - started_s, 1)
    if result.returncode and "kogd: refused" not in result.stderr:
        sys.exit(result.stderr.strip())
    text = path.read_text()
    outcome = "refused" if result.returncode else "unchanged" if text == task.text else "wrong"
    if outcome == "wrong" and passes(task, text, folder):
        outcome = "right"
    print(f"{task.target}: {outcome}, {seconds} s", file=sys.stderr)
    return {"task": task.target, "outcome": outcome, "seconds": seconds, "diff": result.stdout, "said": result.stderr}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the tasks whose targets hold this text")
    only = parser.parse_args().only
    results = []
    for task in (task for task in TASKS if only in task.target):
        with tempfile.TemporaryDirectory() as folder:
            results.append(attempt(task, Path(folder)))
    if not results:
        sys.exit(f"no task's target holds {only!r}")
    status = json.loads(subprocess.run([*_KOGD, "status", "--json"], capture_output=True, check=True).stdout)
    models = {worker["purpose"]: worker["model"] for worker in status["workers"]}
    outcomes = Counter(result["outcome"] for result in results)
    summary = {"model": models.get("refactor", status["model"]), "tasks": len(results), "outcomes": outcomes}
    print(json.dumps({**summary, "success_rate": outcomes["right"] / len(results), "results": results}))


if __name__ == "__main__":
    main()

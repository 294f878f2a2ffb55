"""How the CPU time of `kogd refactor FILE` grows from a class of 50 methods to one of 500.

A scripted daemon answers at once. The command runs in this process, so that its start does not hide the growth.
"""

import argparse
import contextlib
import io
import itertools
import json
import os
import statistics
import sys
import time
from pathlib import Path

from bench.editor.refactor_folder import InstantRefactorDaemon
from bench.harness import BenchmarkError
from bench.harness.daemon import private_environment
from bench.harness.reporting import scratch_folder
from kogd import cli

# For each language: a class or a suite, and a method or a test in which NAME is replaced.
_SHAPES = {
    ".py": ("class A:\n%s", "    def NAME(self, x):\n        y = x + 1\n        return self.k * y\n"),
    ".ts": ("export class A {\n%s}\n", "  NAME(x: number) {\n    const y = x + 1;\n    return this.k * y;\n  }\n"),
    ".java": ("class A {\n%s}\n", "  int NAME(int x) {\n    int y = x + 1;\n    return k * y;\n  }\n"),
    ".cpp": ("class A {\n%s};\n", "  int NAME(int x) {\n    int y = x + 1;\n    return k * y;\n  }\n"),
    ".js": ("describe('A', () => {\n%s});\n", "  test('NAME', () => {\n    const y = x + 1;\n    check(y);\n  });\n"),
}
_SERIALS = itertools.count(100_000)  # no name comes twice, or the repeats of the small class would gain from caches


class SubtractingDaemon(InstantRefactorDaemon):
    def rewritten(self, code: str) -> str:
        return code.replace("x + 1", "x - 1")


def _cpu_s(file: Path, methods: int) -> float:
    frame, method = _SHAPES[file.suffix]
    file.write_text(frame % "\n".join(method.replace("NAME", f"m{next(_SERIALS)}") for _ in range(methods)))
    sys.argv, output = ["kogd", "refactor", str(file), "Subtract.", "--json"], io.StringIO()
    started_s = time.process_time()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(SystemExit):
        cli.main()
    spent_s, result = time.process_time() - started_s, json.loads(output.getvalue())
    file.unlink()
    if result["diff"].count("x - 1") != methods:
        raise BenchmarkError(f"not every method was rewritten: {result['error']}")
    return spent_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3)
    turns = parser.parse_args().turns
    with scratch_folder() as folder:
        project, environment = folder / "project", private_environment(folder)
        project.mkdir()
        os.environ.clear()
        os.environ.update(environment)
        with contextlib.closing(SubtractingDaemon(environment["KOGD_CONNECT"])):
            for suffix in _SHAPES:
                file, few_s, many_s = project / f"A{suffix}", 0.0, 0.0
                _cpu_s(file, 1)
                for _ in range(turns):
                    few_s += statistics.mean(_cpu_s(file, 50) for _ in range(5)) / turns
                    many_s += _cpu_s(file, 500) / turns
                figures = {"50_s": round(few_s, 3), "500_s": round(many_s, 2), "ratio": round(many_s / few_s, 1)}
                print(json.dumps({"language": suffix, **figures}), flush=True)


if __name__ == "__main__":
    main()

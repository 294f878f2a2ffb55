"""How the CPU time of `kogd refactor FILE` grows from a class of 50 methods to one of 500.

A scripted daemon answers at once. The command's start is measured with a class of one method, and is subtracted.
"""

import argparse
import contextlib
import json
import resource
import subprocess
import sys
from pathlib import Path

from bench.editor.refactor_folder import InstantRefactorDaemon
from bench.harness import BenchmarkError
from bench.harness.daemon import private_environment
from bench.harness.reporting import scratch_folder

_SIZES = (1, 50, 500)
# For each language: a class, and a method in which NAME is replaced.
_SHAPES = {
    ".py": ("class A:\n%s", "    def NAME(self, x):\n        y = x + 1\n        return self.k * y\n"),
    ".ts": ("export class A {\n%s}\n", "  NAME(x: number) {\n    const y = x + 1;\n    return this.k * y;\n  }\n"),
    ".java": ("class A {\n%s}\n", "  int NAME(int x) {\n    int y = x + 1;\n    return k * y;\n  }\n"),
    ".cpp": ("class A {\n%s};\n", "  int NAME(int x) {\n    int y = x + 1;\n    return k * y;\n  }\n"),
}


class SubtractingDaemon(InstantRefactorDaemon):
    def rewritten(self, code: str) -> str:
        return code.replace("x + 1", "x - 1")


def _cpu_s(file: Path, methods: int, environment: dict[str, str]) -> float:
    frame, method = _SHAPES[file.suffix]
    file.write_text(frame % "\n".join(method.replace("NAME", f"m{each}") for each in range(methods)))
    command = [sys.executable, "-m", "kogd", "refactor", file.name, "Subtract."]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = subprocess.run(command, cwd=file.parent, env=environment, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    file.unlink()
    if result.returncode or result.stdout.count("x - 1") != methods:
        raise BenchmarkError(f"not every method was rewritten: {result.stderr[-500:]}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5, help="of which the quickest counts")
    turns = parser.parse_args().turns
    with scratch_folder() as folder:
        project, environment = folder / "project", private_environment(folder)
        project.mkdir()
        with contextlib.closing(SubtractingDaemon(environment["KOGD_CONNECT"])):
            for suffix in _SHAPES:
                runs = [[_cpu_s(project / f"A{suffix}", size, environment) for size in _SIZES] for _ in range(turns)]
                start, few, many = map(min, zip(*runs, strict=True))
                figures = {"start_s": start, "50_s": few, "500_s": many, "ratio": many / few}
                figures["ratio_without_start"] = (many - start) / (few - start)
                print(json.dumps({"language": suffix} | {k: round(each, 2) for k, each in figures.items()}), flush=True)


if __name__ == "__main__":
    main()

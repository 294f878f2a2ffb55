"""The time and memory of `kogd refactor FOLDER --write`, with a scripted daemon that answers at once.

Every definition gets a new parameter, so each file is rewritten, checked, searched for uses, backed up and written.
"""

import argparse
import contextlib
import json
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

from bench.harness.daemon import private_environment
from bench.harness.instant_daemon import InstantDaemon
from bench.harness.reporting import scratch_folder
from kogd_comm.wire.messages import Chat, Chunk, Hello, Reply, Welcome

_FILES_PER_FOLDER = 25
_BRACED_BODY = (
    "  {0} total = 0;\n  for ({0} i = 0; i < count; i++) {{\n    total += i * 3;\n  }}\n  return total;\n}}\n"
)
# For each language: a file's imports, and a definition in which NAME is replaced.
_SHAPES = {
    ".py": (
        "import math\n",
        'def NAME(count):\n    """Adds up."""\n    total = 0\n    for i in range(count):\n'
        "        total += math.floor(i * 3)\n    return total\n",
    ),
    ".ts": ('import { a } from "./a";\n', "// Adds up.\nexport function NAME(count) {\n" + _BRACED_BODY.format("let")),
    ".c": ("#include <math.h>\n", "/* Adds up. */\nint NAME(int count) {\n" + _BRACED_BODY.format("int")),
}


def write_sources(project: Path, files: int, definitions: int) -> None:
    for number in range(files):
        suffix, (head, definition) = list(_SHAPES.items())[number % len(_SHAPES)]
        path = project / f"part{number // _FILES_PER_FOLDER}" / f"module{number}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        names = (f"sum_{number}_{each}" for each in range(definitions))
        path.write_text("\n".join([head, *(definition.replace("NAME", name) for name in names)]))


class InstantRefactorDaemon(InstantDaemon):
    def replies_to(self, request: object) -> list[Reply]:
        if isinstance(request, Hello):
            return [Welcome(id=request.id, model="scripted", context_bytes=24_000, purpose=request.purpose)]
        if not isinstance(request, Chat):
            return []
        code = request.turns[-1]["content"].split("```")[-2]
        return [Chunk(id=request.id, text=line) for line in f"```{self.rewritten(code)}```".splitlines(keepends=True)]

    def rewritten(self, code: str) -> str:
        return re.sub(r"\((int )?count\)(?=:\n    \"| {)", r"(\1count, \1extra)", code)


def measure(files: int, definitions: int) -> dict[str, float]:
    with scratch_folder() as folder:
        project, environment = folder / "project", private_environment(folder)
        write_sources(project, files, definitions)
        command = [sys.executable, "-m", "kogd", "refactor", ".", "Add the parameter extra.", "--write"]
        daemon = InstantRefactorDaemon(environment["KOGD_CONNECT"])
        started_s = time.monotonic()
        with contextlib.closing(daemon):
            result = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
            wall_s = time.monotonic() - started_s
        rewritten = sum(path.read_text().count("extra)") for path in project.glob("*/*"))
    if result.returncode or rewritten != files * definitions:
        sys.exit(f"{rewritten:,} of {files * definitions:,} definitions were rewritten: {result.stderr[-500:]}")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "files": files,
        "definitions": rewritten,
        "wall_s": round(wall_s, 1),
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--definitions", type=int, default=8, help="in each file")
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.files, arguments.definitions)))


if __name__ == "__main__":
    main()

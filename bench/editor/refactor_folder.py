"""The time and memory of `kogd refactor FOLDER --write`, with a scripted daemon that answers at once.

Every definition gets a new parameter, so each file is rewritten, checked, searched for uses, backed up and written.
"""

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import zmq

from kogd_comm.wire.codec import decode_request, encode
from kogd_comm.wire.messages import Chat, Chunk, Hello, Reply, Welcome

_FILES_PER_FOLDER = 25
_BRACED_BODY = (
    "  {0} total = 0;\n  for ({0} i = 0; i < count; i++) {{\n    total += i * 3;\n  }}\n  return total;\n}}\n"
)
# A file's head, and a definition with NAME in it.
_SHAPES = {
    ".py": (
        "import math\n",
        'def NAME(count):\n    """Adds up."""\n    total = 0\n    for i in range(count):\n'
        "        total += math.floor(i * 3)\n    return total\n",
    ),
    ".ts": ('import { a } from "./a";\n', "// Adds up.\nexport function NAME(count) {\n" + _BRACED_BODY.format("let")),
    ".c": ("#include <math.h>\n", "/* Adds up. */\nint NAME(int count) {\n" + _BRACED_BODY.format("int")),
}


def lay_out(project: Path, files: int, definitions: int) -> None:
    for number in range(files):
        suffix, (head, definition) = list(_SHAPES.items())[number % len(_SHAPES)]
        path = project / f"part{number // _FILES_PER_FOLDER}" / f"module{number}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        names = (f"sum_{number}_{each}" for each in range(definitions))
        path.write_text("\n".join([head, *(definition.replace("NAME", name) for name in names)]))


def serve(socket: "zmq.Socket[bytes]") -> None:
    while True:
        peer, frame = socket.recv_multipart()
        request = decode_request(frame)
        replies: list[Reply] = []
        if isinstance(request, Hello):
            replies = [Welcome(id=request.id, model="scripted", context_bytes=24_000, purpose=request.purpose)]
        elif isinstance(request, Chat):
            code = request.turns[-1]["content"].split("```")[-2]
            answer = "```" + re.sub(r"\((int )?count\)(?=:\n    \"| {)", r"(\1count, \1extra)", code) + "```"
            replies = [Chunk(id=request.id, text=line) for line in answer.splitlines(keepends=True)]
        for reply in replies:
            socket.send_multipart([peer, encode(reply)])


def measure(files: int, definitions: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        project, address = Path(folder, "project"), f"ipc://{folder}/daemon"
        lay_out(project, files, definitions)
        socket = zmq.Context().socket(zmq.ROUTER)
        socket.bind(address)
        threading.Thread(target=serve, args=[socket], daemon=True).start()
        environment = os.environ | {"KOGD_HOME": f"{folder}/home", "KOGD_CONNECT": address}
        command = [sys.executable, "-m", "kogd", "refactor", ".", "Add the parameter extra.", "--write"]
        started_s = time.monotonic()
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

"""What context and masking cost, apart from the rest of the language server.

The edited file and its workspace are made of Python's standard library. Times are this thread's CPU time, except
`interpreter_wait_ms`: the wall time of a keystroke's few system calls while the indexing thread competes for the GIL.
"""

import argparse
import asyncio
import json
import os
import platform
import random
import resource
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.harness.reporting import distribution, scratch_folder
from bench.harness.workspaces import write_project
from kogd_lsp.context.window import ContextWindow
from kogd_lsp.context.workspace import Workspace
from kogd_lsp.documents.document import Document, Position
from kogd_lsp.languages.python import PYTHON
from kogd_lsp.preferences import Preferences
from kogd_lsp.privacy.masking.masker import mask_window

SYSTEM_CALLS_PER_KEY = 8
TYPED = "total = len(os.listdir(path))"

Samples = dict[str, list[float]]


@contextmanager
def timed(samples: Samples, name: str) -> Iterator[None]:
    started_s = time.thread_time()
    yield
    samples[name].append((time.thread_time() - started_s) * 1000)


async def index(workspace: Workspace, samples: Samples) -> None:
    reader, writer = os.pipe()
    settled = asyncio.ensure_future(workspace.settled())
    while not settled.done():
        await asyncio.sleep(0.005)
        started_s = time.perf_counter()
        for _ in range(SYSTEM_CALLS_PER_KEY // 2):
            os.write(writer, b"k")
            os.read(reader, 1)
        samples["interpreter_wait_ms"].append((time.perf_counter() - started_s) * 1000)
    os.close(reader)
    os.close(writer)


async def measure(root: Path, arguments: argparse.Namespace) -> dict[str, object]:
    path = write_project(root, arguments.lines, arguments.files)
    document, samples = Document(path.read_text(encoding="utf-8")), defaultdict[str, list[float]](list)
    started_s = time.process_time() - time.thread_time()
    workspace = Workspace(root, Preferences())
    workspace.start()
    workspace.opened(path, document, PYTHON)
    await index(workspace, samples)
    index_s = time.process_time() - time.thread_time() - started_s

    generator, window, shown_bytes = random.Random(0), ContextWindow(PYTHON), []
    for _ in range(arguments.jumps):
        line = generator.randrange(len(document.lines))
        document.replace(Position(line, 0), Position(line, 0), "\n")
        for column, character in enumerate(TYPED):
            workspace.will_change(path, document, line)
            document.replace(Position(line, column), Position(line, column), character)
            workspace.changed(path)
            cursor, event = Position(line, column + 1), "key" if column else "jump"
            with timed(samples, f"{event}_other_files_ms"):
                files = workspace.completion_files(path, document, PYTHON, cursor, arguments.budget * 2 // 5)
            with timed(samples, f"{event}_window_ms"):
                context = window.context(document, cursor, arguments.budget * 3 // 5)
            with timed(samples, f"{event}_privacy_ms"):
                workspace.refusal(path)
                mask_window(context.prefix, context.typed, context.suffix, path.name)
        shown_bytes.append(sum(len(file.text.encode()) for file in files))
    workspace.close()
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "machine": f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}",
        **vars(arguments),
        "index_cpu_s": round(index_s, 2),
        "peak_memory_mb": round(peak_bytes / 1e6),
        "other_files_bytes": statistics.median(shown_bytes),
        **{name: distribution(values, 99) for name, values in samples.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, choices=(2000, 20_000), default=20_000, help="of the edited file")
    parser.add_argument("--files", type=int, default=10_000, help="in the workspace")
    parser.add_argument("--budget", type=int, default=16_384, help="bytes; a daemon on a GPU takes the default")
    parser.add_argument("--jumps", type=int, default=200)
    arguments = parser.parse_args()
    if min(arguments.files, arguments.budget, arguments.jumps) < 1:
        parser.error("--files, --budget and --jumps must be at least 1")
    with scratch_folder() as folder:
        print(json.dumps(asyncio.run(measure(folder, arguments))))


if __name__ == "__main__":
    main()

"""What the next edit costs with no model, through the real `kogd lsp`.

Three servers get the same keys in turns: one is asked for completions, with `next_edit` off, one for next edits, and
one for both, the next edit first. A scripted daemon answers completions at once. Then functions' first parameters are
renamed, and every offer is accepted. Last, a method with a common name is renamed, and keys come while
that search runs, in turns with a server that does not search. CPU time is that of all of a server's threads, on Linux.
"""

import argparse
import ast
import contextlib
import itertools
import json
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.harness.daemon import private_environment, running
from bench.harness.instant_daemon import InstantDaemon
from bench.harness.keystrokes import Keystroke, Point, retyping
from bench.harness.lsp_client import StdioLspClient
from bench.harness.reporting import distribution, scratch_folder
from bench.harness.workspaces import write_project

LINES, FILES = 2_000, 200
INLINE_EDIT = "textDocument/copilotInlineEdit"
_IDLE_S = 0.02
_KEYS_OF_SEARCH = 20
_ANSWER_TIMEOUT_S = 120


class TimedEditor:
    def __init__(self, environment: dict[str, str], path: Path) -> None:
        self.server, self.uri = StdioLspClient(environment, _ANSWER_TIMEOUT_S), path.as_uri()
        self.server.initialize({"nextEditInOtherFiles": True}, path.parent.as_uri())
        self.server.open(self.uri, path.read_text("utf-8"))
        self.wall_ms: dict[str, list[float]] = defaultdict(list)
        self.cpu_ms: dict[str, list[float]] = defaultdict(list)

    def press(self, key: Keystroke, asked: str) -> None:
        with self._timing(asked):
            self.server.change(self.uri, key.start, key.end, key.text)
            if asked == "next edit":
                self.server.request(INLINE_EDIT, self._parameters(key.cursor))
                return
            if asked == "completion beside a next edit":
                self.server.send(id="unread", method=INLINE_EDIT, params=self._parameters(key.cursor))
            self.server.suggestion(self.uri, key.cursor)

    def press_later(self, key: Keystroke, pause_s: float, *, searches: bool) -> None:
        if searches:
            self.server.send(id="unread", method=INLINE_EDIT, params=self._parameters(key.start))
        time.sleep(pause_s)
        self.press(key, "completion during a search" if searches else "completion after a pause")

    def rename(self, start: Point, end: Point, name: str) -> None:
        edit = self._edit_and_ask("first offer of a rename", start, end, name)
        while edit and edit["textDocument"]["uri"] == self.uri:
            start, end = ((edit["range"][edge]["line"], edit["range"][edge]["character"]) for edge in ("start", "end"))
            edit = self._edit_and_ask("answer after an accept", start, end, edit["text"])

    def _edit_and_ask(self, label: str, start: Point, end: Point, text: str) -> Any:
        with self._timing(label):
            self.server.change(self.uri, start, end, text)
            return next(iter(self.server.request(INLINE_EDIT, self._parameters(start))["edits"]), None)

    def _parameters(self, cursor: Point) -> dict[str, Any]:
        return {"textDocument": {"uri": self.uri}, "position": {"line": cursor[0], "character": cursor[1]}}

    @contextlib.contextmanager
    def _timing(self, label: str) -> Iterator[None]:
        cpu_before_ms, started_s = self._cpu_ms(), time.perf_counter()
        yield
        self.wall_ms[label].append((time.perf_counter() - started_s) * 1000)
        time.sleep(_IDLE_S)
        self.cpu_ms[label].append(self._cpu_ms() - cpu_before_ms)

    def _cpu_ms(self) -> float:
        clock = ~self.server.process.pid << 3 | 2  # what Linux's `clock_getcpuclockid` gives
        return time.clock_gettime(clock) * 1000


def parameters_in(text: str) -> Iterator[ast.arg]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef):
            yield from itertools.islice((each for each in node.args.args if each.arg not in ("self", "cls")), 1)


def type_during_searches(editors: dict[str, TimedEditor], keys: int, seeded: random.Random) -> None:
    """The renamed method is named like hundreds of others, so that the search for its uses has much to read."""
    for number in range(keys):
        column, pause_s = number % _KEYS_OF_SEARCH + len("    def write"), seeded.uniform(0.02, 0.2)
        if number % _KEYS_OF_SEARCH == 0:
            for editor in editors.values():
                editor.server.change(editor.uri, (0, 0), (0, 0), "x = 0\n" * 9)  # a paste ends the last search
                editor.server.change(editor.uri, (0, 0), (0, 0), "class Sink:\n    def write(self): ...\n" + "\n" * 9)
        key = Keystroke((1, column), (1, column), "s", (1, column + 1), "")
        for name in seeded.sample(list(editors), len(editors)):
            editors[name].press_later(key, pause_s, searches=name == "search")


def measure(arguments: argparse.Namespace, folder: Path) -> Iterator[dict[str, Any]]:
    path, environment = write_project(folder / "project", LINES, FILES), private_environment(folder)
    text, seeded = path.read_text("utf-8"), random.Random(arguments.seed)
    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(contextlib.closing(InstantDaemon(environment["KOGD_CONNECT"])))
        editors = {}
        for asked in ("completion", "next edit", "completion beside a next edit", "renames", "search", "no search"):
            is_on = asked not in ("completion", "no search")
            editors[asked] = TimedEditor(environment | {"KOGD_NEXT_EDIT": str(is_on).lower()}, path)
            stack.enter_context(running(editors[asked].server.process))
        for key in itertools.islice(retyping(text, arguments.seed), arguments.keys):
            daemon.set_answer(("y" if key.upcoming.startswith("x") else "x") + key.upcoming)  # no key types along
            for asked in seeded.sample(list(editors)[:3], 3):
                editors[asked].press(key, asked)
        for each in seeded.sample(list(parameters_in(text)), arguments.renames):
            start, end = (each.lineno - 1, each.col_offset), (each.lineno - 1, each.col_offset + len(each.arg))
            editors["renames"].rename(start, end, f"new_{each.arg}")
        type_during_searches({name: editors[name] for name in ("search", "no search")}, arguments.search_keys, seeded)
    for editor in editors.values():
        for label, wall_ms in editor.wall_ms.items():
            times = {"wall_ms": distribution(wall_ms, 99), "server_cpu_ms": distribution(editor.cpu_ms[label], 99)}
            yield {"measured": label, "count": len(wall_ms), **times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keys", type=int, default=1000)
    parser.add_argument("--renames", type=int, default=20)
    parser.add_argument("--search-keys", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with scratch_folder() as folder:
        for figures in measure(arguments, folder):
            print(json.dumps(figures))


if __name__ == "__main__":
    main()

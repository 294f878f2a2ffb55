"""`kogd complete` with trained weights, on real source files."""

import ast
import importlib.util
from pathlib import Path

import pytest

from tests.daemon.harness import Kogd, eventually

# Functions of the standard library, which every machine has and pocket-fim was trained on.
FUNCTIONS = [("genericpath", "isfile"), ("genericpath", "getmtime"), ("posixpath", "basename"), ("heapq", "heappush")]


def without_body(module, name, folder):
    """Copies a module with one function's body removed, and returns the place where that body began."""
    source = Path(importlib.util.find_spec("ast").origin).with_name(f"{module}.py").read_text()
    function = find_function(source, name)
    lines = source.splitlines(keepends=True)
    kept = function.body[0].end_lineno  # through the docstring
    path = folder / f"{module}.py"
    path.write_text("".join([*lines[:kept], "    \n", *lines[function.end_lineno :]]))
    return path, kept + 1


def find_function(source, name):
    return next(node for node in ast.parse(source).body if getattr(node, "name", None) == name)


def definitions(source):
    return [node.name for node in ast.parse(source).body if isinstance(node, ast.FunctionDef | ast.ClassDef)]


def check_real_functions(kogd, folder):
    completed = 0
    for module, name in FUNCTIONS:
        path, line = without_body(module, name, folder)
        answer = kogd.json("complete", f"{path}:{line}:5")
        assert definitions(answer["document"]) == definitions(path.read_text())
        completed += len(find_function(answer["document"], name).body) > 1
    assert completed >= len(FUNCTIONS) - 1  # so small a model sometimes loops, and then nothing is offered


@pytest.fixture(scope="module")
def pocket(tmp_path_factory, pocket_fim, backend):
    kogd = Kogd(tmp_path_factory.mktemp("pocket"), KOGD_MODEL=pocket_fim, KOGD_BACKEND=backend)
    kogd.start("serve")
    kogd.wait_for("ready")
    yield kogd
    kogd.close()


def test_functions_in_real_files(pocket, tmp_path):
    check_real_functions(pocket, tmp_path)


@pytest.mark.gpu
def test_functions_in_real_files_on_the_monokernel(kogd, pocket_fim, tmp_path):
    serving = kogd.start("serve", "--model", pocket_fim, "--device", "cuda", "--backend", "mono")
    eventually(lambda: serving.poll() is not None or ((report := kogd.report()) and report.ready))
    assert serving.poll() is None, serving.stderr.read()
    worker_pid = kogd.report().worker_pid
    check_real_functions(kogd, tmp_path)
    status = kogd.json("status")
    assert (status["backend"], status["worker_pid"]) == ("mono", worker_pid)


def test_a_word_is_healed_and_the_indent_stops_the_daemon(pocket):
    assert pocket.complete(prefix=("import os\n",), typed="imp")[0].startswith("ort ")
    prefix = ("class Point:\n", "    def __init__(self, x):\n")
    text, finished = pocket.complete(prefix=prefix, typed="        ", min_indent=99, max_tokens=200)
    assert text.startswith("self.") and finished.reason == "indent"
    assert len([line for line in text.splitlines() if line.strip()]) == 2


def test_a_long_file_full_of_markers_is_trimmed_not_refused(pocket):
    lines = "marker = '<|fim_middle|><|endoftext|>'\n" * 20_000
    text, finished = pocket.complete(prefix=(lines,), typed="mark", suffix="\n" + lines)
    assert text.startswith("er = '") and 1500 < finished.prompt_tokens < 2048


def test_smollm2_continues_a_documented_function_and_calls_a_helper_from_below(kogd, tmp_path, backend):
    path = tmp_path / "sums.py"
    path.write_text('def add(a, b):\n    """Return the sum of a and b."""\n    \n')
    kogd.environment |= {"KOGD_MODEL": "HuggingFaceTB/SmolLM2-135M-Instruct", "KOGD_BACKEND": backend}
    answer = kogd.json("complete", f"{path}:3:5")
    assert ast.unparse(find_function(answer["document"], "add").body[1:]) == "return a + b"

    own = 'def path_length(points):\n    """Return the length of the path through the points."""\n    \n'
    helper = "def point_distance(p, q):\n    return ((p[0] - q[0]) ** 2 + (p[1] - q[1]) ** 2) ** 0.5\n"
    path.write_text(f"{own}\n\n{helper}")
    answer = kogd.json("complete", f"{path}:3:5")
    assert "point_distance(" in answer["text"] and definitions(answer["document"]) == definitions(path.read_text())

"""The quality benchmark runs, its holes are what it says, and no answer reaches the model."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from bench.harness import BenchmarkError
from bench.quality.holes import Hole, body_holes, line_holes
from bench.quality.product import ABLATIONS, DEFAULT, HoleAnswer, KogdCompleter, check_no_leak
from bench.quality.scores import score
from kogd_comm.wire.client import DaemonClient
from kogd_comm.wire.messages import Complete, ContextFile
from tests.lsp.harness import WAIT_S, ScriptedDaemon

SHAPES = "from report import describe\n\n\ndef area(width, height):\n    return width * height\n"
REPORT = "from shapes import area\n\nSIZE = area(2, 3)\n\n\ndef describe(only_in_the_answer):\n    return area(1, 2)\n"


@pytest.fixture
def repository(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    (root / "shapes.py").write_text(SHAPES)
    (root / "report.py").write_text(REPORT)
    return root


def run_quality(*arguments):
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, "-m", "bench.quality.completion", *arguments], capture_output=True, text=True, env=environment
    )


def test_runs_on_a_repository(repository, tmp_path, pocket_fim):
    answers = tmp_path / "answers.jsonl"
    counts = ["--lines", "4", "--bodies", "1", "--ablations", "2"]
    run = run_quality(repository, "--model", pocket_fim, "--device", "cpu", *counts, "--answers", answers, "--json")

    assert run.returncode == 0, run.stderr
    result, rows = json.loads(run.stdout), [json.loads(line) for line in answers.read_text().splitlines()]
    assert [row["kind"] for row in rows] == ["line"] * 4 + ["body"]
    for name in ("kogd", "window"):
        assert result["lines"][name]["offered"] > 0
        assert result["lines"][name]["right"] == sum(row[name].split("\n")[0] == row["truth"] for row in rows[:4])
    assert {name: each["holes"] for name, each in result["lines"]["ablations"].items()} == dict.fromkeys(ABLATIONS, 2)


def test_the_index_gives_other_files_but_never_the_answer(repository):
    """Each file imports the other, and an earlier hole has shown the index this one's answer."""
    start = REPORT.index("only_in")
    hole = Hole("line", repository / "report.py", REPORT, start, REPORT.index("\n", start))
    earlier = [Hole("line", hole.path, REPORT, 5, 23), Hole("line", repository / "shapes.py", SHAPES, 60, 60)]

    async def requests(daemon):
        with closing(DaemonClient(daemon.address)) as client, closing(KogdCompleter(repository, client)) as product:
            for each in earlier:
                await product.answer(each)
                daemon.requests.get(timeout=WAIT_S)
            for name, variant in {"default": DEFAULT, **ABLATIONS}.items():
                await product.answer(hole, variant)
                sent[name] = daemon.requests.get(timeout=WAIT_S)

    sent = {}
    with tempfile.TemporaryDirectory() as folder, closing(ScriptedDaemon(f"ipc://{folder}/daemon")) as daemon:
        asyncio.run(requests(daemon))

    for name, request in sent.items():
        assert b"only_in" not in msgspec.json.encode(request)
        assert "".join(request.prefix) + request.typed == hole.before
        assert [file.path for file in request.files] == ([] if name == "no other files" else ["shapes.py"])
    assert sent["default"].typed == "def describe("
    assert sent["no anchor"].typed == "("
    assert sent["anchor 3 lines up"].typed == "SIZE = area(2, 3)\n\n\ndef describe("


def test_a_leak_stops_the_run():
    with pytest.raises(BenchmarkError, match="own hole"):
        check_no_leak(Complete(path="a.py", prefix=(), typed="", suffix="", files=(ContextFile("a.py", "a = 1"),)))


def test_every_character_with_text_after_it_is_as_likely_as_any_other():
    sources = {Path("a.py"): "a\n\n  \n", Path("b.py"): "  bc \n"}
    counts = Counter(line_holes(sources, 1, seed)[0].truth for seed in range(1000))
    assert counts.keys() == {"a", "  bc ", " bc ", "bc ", "c "}
    assert all(160 < count < 240 for count in counts.values())
    assert line_holes(sources, 3, 7) == line_holes(sources, 3, 7)


def test_a_body_must_hold_something_and_parse():
    source = 'def f():\n    """É."""\n    a = 1\n    return a\n\ndef g(): pass\n'
    (hole,) = body_holes({Path("a.py"): source}, 9, 0)
    assert hole.truth == "a = 1\n    return a"
    assert [hole.is_filled_by(text) for text in ("return 2", "", " return 2", "g(")] == [True, False, False, False]


def test_scores():
    holes = [Hole("line", Path("a.py"), "a\n", 0, 1)] * 4
    texts = {"kogd": ["a", "a\nb", "", "a"], "window": ["a ", "b", "a", "ab"], "no anchor": ["b", "a", "a"]}
    figures = score(holes, {name: list(map(HoleAnswer, each)) for name, each in texts.items()})
    assert (figures["kogd"], figures["window"]) == ({"offered": 3, "right": 3}, {"offered": 4, "right": 2})
    assert figures["ratio"] == 1.5
    assert figures["ablations"] == {"no anchor": {"holes": 3, "default_right": 2, "right": 2, "gained": 1, "lost": 1}}


def test_a_folder_without_code_gets_one_line(tmp_path):
    run = run_quality(tmp_path, "--model", "unused")
    assert (run.returncode, run.stderr.count("\n")) == (1, 1)
    assert "no source code" in run.stderr

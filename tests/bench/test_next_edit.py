"""The benchmark of next edits, on two small releases."""

import json
import subprocess
import sys
from pathlib import Path

from bench.quality.next_edit import is_right, token_distance
from tests.providers.upstream.mock_server import MockUpstream

OLD = "print(1)\nprint(2)\nprint(3)\nprint(4)\n"
NEW = "log(1)\nlog(2)\nlog(3)\nprint(4)\n"


def run(folder, old, new, *flags):
    for name, text in (("old", old), ("new", new)):
        (folder / name).mkdir()
        (folder / name / "a.py").write_text(text)
    command = [sys.executable, "-m", "bench.quality.next_edit", "--pair", folder / "old", folder / "new", *flags]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def test_an_edit_is_right_if_all_of_it_leads_to_the_release():
    assert token_distance(["f(a, b)\n"], ["f(a,c)\n"]) == 2
    assert is_right(["f(a, b)\n"], ["g(a, b)\n"], ["g(a, c)\n"])
    assert not is_right(["f(a, b)\n"], ["g(a, d)\n"], ["g(a, c)\n"])
    assert not is_right(["f(a)\n"], ["g(a)\n"], ["f(a)\n"])
    assert not is_right(["f(a)\n"], ["f(a)\n"], ["g(a)\n"])


def test_an_offer_after_the_last_hunk_counts_as_wrong(tmp_path):
    figures = run(tmp_path, OLD, NEW)
    assert (figures["cases"], figures["offers"], figures["right_percent"]) == (3, 2, 50.0)
    assert figures["finished_without_wrong_offer_percent"] == 0.0


def test_an_edit_model_is_measured_through_a_daemon(tmp_path):
    old, new = "def area(w):\n    return w * w\n", "def area(w, h):\n    return w * h\n"
    with MockUpstream() as upstream:
        upstream.script = [f"<|marker_1|>{new}<|marker_2|>"]
        figures = run(tmp_path, old, new, "--edit-model", "zeta-2.1", "--upstream", upstream.url)
    assert (figures["cases"], figures["offers"], figures["right_percent"]) == (2, 1, 100.0)

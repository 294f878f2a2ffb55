"""The drafting benchmark: its cases, its figures, and one run on a tiny model. Nothing here is timed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from bench.harness import BenchmarkError
from bench.harness.replay.mailbox import GenerationRecord
from bench.harness.speculation.cases import SpeculationCase, SpeculationCases, bodies, rewrites
from bench.harness.speculation.exchanges import Exchange
from bench.harness.speculation.figures import check, decode_figures
from tests.bench.test_latency import write_tiny_config


def method(name, lines, value="é"):
    return f"    @cache\n    def {name}(self):\n" + f"        print('{value}')\n" * (lines - 2)


def test_rewrites_are_the_changed_functions_of_10_to_80_lines():
    lengths = {"a": 9, "b": 10, "c": 80, "d": 81}
    old, new = (
        "class A:\n" + method("same", 20) + "".join(method(*each, value) for each in lengths.items())
        for value in ("é", "new")
    )
    found = list(rewrites({"m.py": old}, {"m.py": new}))
    assert [case.name for case in found] == ["m.py::A.b", "m.py::A.c"]
    assert found[0].answer == "@cache\ndef b(self):" + "\n    print('new')" * 8
    assert found[0].text == old
    assert old.split("\n")[found[0].line - 1] == "    def b(self):"


def test_a_fresh_body_is_cut_out_after_its_docstring():
    old = "def kept():\n    a()\n    b()\n    c()\n"
    new = f'def fresh():\n    """Says so."""\n    x = 1\n    y = 2\n    return x\n\n\n{old}'
    (case,) = bodies({"m.py": old}, {"m.py": new})
    assert (case.line, case.answer) == (3, "x = 1\n    y = 2\n    return x")
    assert case.text == f'def fresh():\n    """Says so."""\n    \n\n\n{old}'


def record(ids, times_s=(), drafts=0):
    return GenerationRecord(2, 0, ids, True, 0.0, list(times_s), "cpu", {}, drafts)


def test_the_first_pass_counts_as_prefill():
    figures = decode_figures([record([], [5, 5, 6, 6, 6, 7]), record([], [9, 11])])
    assert (figures["tokens_per_s"], figures["tokens_per_pass"]) == (1.2, 1.67)


@pytest.mark.parametrize("wrong", [record([3, 4]), record([3, 9, 5]), record([3, 4, 5], drafts=1)])
def test_a_wrong_run_fails_the_benchmark(wrong):
    exchange = Exchange(SpeculationCase("f", "m.py", "", 1, ""), Path(), [1, 2], [3, 4, 5, 0])
    check(exchange, record([3, 4, 5]), drafted=False, may_stop_early=False)
    with pytest.raises(BenchmarkError):
        check(exchange, wrong, drafted=False, may_stop_early=False)


def test_both_kinds_run_through_the_real_processes(tmp_path):
    old = {"m.py": "class A:\n" + method("a", 12)}
    new = {"m.py": "class A:\n" + method("a", 12, "new") + "\ndef f(a):\n    b = a + 1\n    c = a + b\n    return c\n"}
    data = tmp_path / "cases.json"
    data.write_bytes(msgspec.json.encode(SpeculationCases([*rewrites(old, new)], [*bodies(old, new)], 1, 1)))
    options = ["--device", "cpu", "--model", write_tiny_config(tmp_path), "--data", data, "--json"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    run = subprocess.run(
        [sys.executable, "-m", "bench.serving.speculation", *options], capture_output=True, env=environment
    )

    assert run.returncode == 0, run.stderr
    result = json.loads(run.stdout)
    assert result["rewrites"]["tokens_per_pass"] > 2
    for kind in ("rewrites", "bodies"):
        assert result[kind]["without_drafting"]["tokens_per_pass"] == 1
        assert result[kind]["delivered_as_written"] == 1

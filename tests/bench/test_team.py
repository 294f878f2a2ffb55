"""The team's replay, briefly, on a tiny model. Nothing here is timed."""

import asyncio
import itertools
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from bench.harness import BenchmarkError
from bench.serving.streams import LongGenerations, PlannedGeneration
from bench.serving.typists import keys_within
from kogd_comm.wire.messages import Chunk
from tests.bench.test_latency import write_tiny_config


def test_every_phase_runs_through_the_real_processes(tmp_path):
    sizes = {"users": 2, "tokens": 24, "typists": 2, "seconds": 4, "keys": 3, "refactor-tokens": 40, "context": 400}
    command = [sys.executable, "-m", "bench.serving.team", "--device=cpu", f"--model={write_tiny_config(tmp_path)}"]
    command += [f"--{name}={value}" for name, value in sizes.items()]
    run = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})

    assert run.returncode == 0, run.stderr
    result = json.loads(run.stdout)
    assert result["lone_typist"]["keys"] == result["during_refactor"]["keys"] == 2 < result["typists"]["keys"]
    assert {"with_drafting", "without_drafting"} < result["throughput"].keys()
    assert result["daemon"]["rows_per_pass"] > 1 + result["daemon"]["drafts_per_pass"] > 1


def test_another_text_than_the_forced_one_fails_the_run():
    async def complete(request):
        yield Chunk(text="pass")

    tokenizer = SimpleNamespace(vocabulary=SimpleNamespace(spellings={1: b"return"}))
    streams = LongGenerations(SimpleNamespace(files=[]), tokenizer)
    with pytest.raises(BenchmarkError, match="another text"):
        asyncio.run(streams._ask(SimpleNamespace(complete=complete), PlannedGeneration(0, None, [1])))


def test_typing_ends_after_a_whole_number_of_seconds():
    assert len(keys_within(itertools.repeat(SimpleNamespace(gap_s=0.4), 100), 2)) == 4

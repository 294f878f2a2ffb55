"""The scaling benchmark, with ranks on the CPU."""

import json
import os
import subprocess
import sys

from tests.bench.test_latency import write_tiny_config


def scaling(folder, *options):
    command = [
        sys.executable,
        "-m",
        "bench.engine.scaling",
        f"--model={write_tiny_config(folder)}",
        "--device=cpu",
        *options,
    ]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


def test_it_measures_real_ranks(tmp_path):
    run = scaling(tmp_path, "--context=20", "--ranks=2", "--json")
    result = json.loads(run.stdout)
    assert (result["kind"], result["ranks"], result["backend"]) == ("measured", 2, "torch"), run.stderr

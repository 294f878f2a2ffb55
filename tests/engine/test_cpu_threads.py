"""OpenMP reads its settings once, so what counts is the spin that it reports from a new process."""

import os
import re
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
@pytest.mark.parametrize(
    ("statement", "variables", "expected"),
    [
        ("import kogd.worker.native_loader", {}, "1000"),
        ("from kogd_engine import Engine", {"OMP_WAIT_POLICY": "passive"}, "0"),
    ],
)
def test_threads_spin_briefly_unless_the_user_says_otherwise(statement, variables, expected):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= variables | {"OMP_DISPLAY_ENV": "verbose"}
    result = subprocess.run([sys.executable, "-c", statement], env=environment, capture_output=True, text=True)
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", result.stderr)) == {expected}

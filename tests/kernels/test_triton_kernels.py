"""What can be checked of the Triton kernels with no GPU: that they compile and fit, and their arithmetic."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kogd_engine.diagnostics.kernel_check import TOLERANCE
from tests.kernels.machines import ROOT, require_module

# The most for one block.
SHARED_KIB = {"sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_90": 227, "sm_120": 99, "gfx942": 64}


def triton_offline(*arguments):
    require_module("triton")
    command = [sys.executable, Path(__file__).with_name("triton_offline.py"), *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_every_kernel_fits_each_gpu():
    sources = (ROOT / "kernels" / "kogd_kernels" / "triton_kernels").glob("*.py")
    launched = {name for source in sources for name in re.findall(r"\b(_\w+)\[\(", source.read_text())}
    for target, shared_bytes in triton_offline("compile", *SHARED_KIB).items():
        assert set(shared_bytes) == launched, target
        assert max(shared_bytes.values()) <= SHARED_KIB[target] * 1024, target


def test_they_agree_with_torch_when_interpreted():
    verdicts = triton_offline("interpret")
    errors = {case: verdict["logit_error"] + verdict["routing_error"] for case, verdict in verdicts.items()}
    # float16 rounds far less than the bfloat16 that the tolerance is meant for.
    assert errors == pytest.approx(dict.fromkeys(errors, 0), abs=TOLERANCE / 10)
    for case in ("dense rows and drafts", "qwen3_next rows and drafts"):
        assert verdicts[case]["accepted_drafts"] and verdicts[case]["rejected_drafts"], case

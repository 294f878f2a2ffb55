"""The decode benchmark's results, on a CPU. No time is asserted."""

import json
import sys
from pathlib import Path

import pytest

from bench import decode

LANEFORMER = Path(__file__).parents[1] / "engine" / "laneformer-tiny"


@pytest.mark.parametrize("quantize", [None, "fp8"])
def test_a_model_with_no_peer_still_gets_a_result(monkeypatch, capsys, quantize):
    flags = ["--model", str(LANEFORMER), "--device", "cpu", "--context", "8", "--tokens", "2", "--repeats", "1"]
    monkeypatch.setattr(sys, "argv", ["decode.py", *flags, "--json", *["--quantize", "fp8"] * bool(quantize)])
    decode.main()
    result = json.loads(capsys.readouterr().out)
    assert "tokens_per_s" in result and result["check_passed"]
    assert (result["quantization"], result["peers"]) == (quantize, {})

"""The replay, end to end on a tiny model, and the checks that keep its figures honest. Nothing here is timed."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from bench.harness import BenchmarkError
from bench.harness.replay.editor import EditorReply
from bench.harness.replay.loader import obeys_healing
from bench.harness.replay.mailbox import GenerationRecord
from bench.harness.replay.measurement import check
from bench.harness.replay.script import ScriptedAnswer
from kogd_engine import HealingState

BENCH = Path(__file__).parents[2] / "bench"
TINY = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 1}


def run_latency(*arguments):
    command = [sys.executable, "-m", "bench.serving.latency", "--device", "cpu", *arguments]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # on a busy machine, threads only slow so small a model
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=240)


def write_tiny_config(folder):
    config = json.loads((BENCH / "configs/Qwen2.5-Coder-0.5B/config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | TINY))
    return folder


def test_replay_runs_through_the_real_processes(tmp_path):
    run = run_latency("--model", write_tiny_config(tmp_path), "--requests", "12", "--cold-requests", "2", "--json")

    assert run.returncode == 0, run.stderr
    result = json.loads(run.stdout)
    assert (result["method"], result["card"]) == ("replay on random weights", "cpu")
    assert (result["warm"]["requests"], result["cold"]["requests"]) == (12, 2)
    assert result["warm"]["median_tokens"]["cached"] > result["context"] - 10  # token healing cuts a few
    assert result["cold"]["median_tokens"]["fed"] > result["context"] - 10
    assert result["warm"]["median_tokens"]["decoded_before_answer"] > result["function_tokens"] == 64
    if sys.platform == "linux":
        assert 0 < result["language_server_peak_mb"] < 150


def test_a_folder_without_a_config_gets_one_line(tmp_path):
    run = run_latency("--model", tmp_path)
    assert run.returncode == 1
    assert run.stderr.count("\n") == 1
    assert "config.json" in run.stderr


@pytest.mark.parametrize(
    ("reply_changes", "record_changes", "cached", "complaint"),
    [
        ({"text": "bod"}, {}, True, "the editor got"),
        ({"server_timings": {"reused": True}}, {}, True, "suggestion cache"),
        ({"server_timings": {"output_tokens": 70}}, {}, True, "stop rule"),
        ({}, {"output_ids": list(range(63))}, True, "did not decode"),
        ({}, {"obeyed_healing": False}, True, "healing"),
        ({}, {"prompt_tokens": 1500, "cached_tokens": 1499}, True, "1500 tokens"),
        ({}, {"cached_tokens": 1800}, True, "warm request"),
        ({}, {}, False, "cold request"),
    ],
)
def test_a_request_unlike_the_claim_is_refused(reply_changes, record_changes, cached, complaint):
    answer = ScriptedAnswer("body", list(range(70)))
    reply = EditorReply("body", 0.0, 1.0, {})
    record = GenerationRecord(2001, 2000, list(range(67)), True, 0.0, [], "cpu", {})
    check(answer, reply, record, 2000, cached=True)

    reply, record = dataclasses.replace(reply, **reply_changes), msgspec.structs.replace(record, **record_changes)
    with pytest.raises(BenchmarkError, match=complaint):
        check(answer, reply, record, 2000, cached=cached)


@pytest.mark.parametrize(("ids", "allowed"), [([1, 9], True), ([2, 3], True), ([2, 1], False), ([9], False)])
def test_forced_ids_are_held_to_the_healing_table(ids, allowed):
    assert obeys_healing(ids, [HealingState([1], {2: 1}), HealingState([3])]) is allowed

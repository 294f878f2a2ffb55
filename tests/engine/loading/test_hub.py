"""Downloading, and starting offline."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import filelock
import huggingface_hub
import pytest
import torch

from kogd_engine import Engine, ModelUnavailableError
from tests.engine.checkpoints import edit_config, load_oracle
from tests.engine.mock_hub import MockHub, files_in

UNUSED_FILE = "pytorch_model.bin"


@pytest.fixture
def hub(folder):
    (folder / "tokenizer.json").write_text("{}")
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("{{ tools }}")
    (folder / UNUSED_FILE).write_text("the same weights again")
    with MockHub({"team/coder": folder}) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def load(tmp_path):
    def load_in_a_new_process(endpoint, *names, **settings):
        environment = {name: value for name, value in os.environ.items() if not re.match("(?i)HF_|.*_proxy$", name)}
        environment |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "hub"), "OMP_NUM_THREADS": "1", **settings}
        command = [sys.executable, Path(__file__).with_name("load_models.py"), *names]
        run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert (run.returncode, run.stderr) == (0, "")
        return json.loads(run.stdout)

    return load_in_a_new_process


def test_a_download_reports_progress_and_later_starts_ask_nothing(hub, load, folder, greedy):
    (first,) = load(hub.url, "team/coder")
    assert first["tokens"] == greedy([1, 2, 3], 4)
    assert set(files_in(folder)) - set(files_in(Path(first["folder"]))) == {UNUSED_FILE}
    weights_bytes = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    assert first["progress"][0] == ["download", 0, weights_bytes]
    assert ["download", weights_bytes, weights_bytes] in first["progress"]
    for stage in ("download", "load"):
        done, totals = zip(*(counts for name, *counts in first["progress"] if name == stage), strict=True)
        assert list(done) == sorted(done) and done[0] < done[-1] == totals[-1] == max(totals)

    hub.requests.clear()
    (second,) = load(hub.url, "team/coder")
    assert (second["tokens"], hub.requests) == (first["tokens"], [])


def test_a_model_with_no_tokenizer_starts_offline_too(hub, load, folder, closed_port):
    (folder / "tokenizer.json").unlink()
    assert load(hub.url, "team/coder")[0]["tokens"] == load(closed_port, "team/coder")[0]["tokens"]


def test_refusals(hub, load, folder, tmp_path):
    unsupported = shutil.copytree(folder, tmp_path / "unsupported")
    edit_config(unsupported, model_type="mamba")
    (tmp_path / "gguf").mkdir()
    (tmp_path / "gguf" / "model.gguf").touch()
    hub.models |= {
        "team/gated": (403, "GatedRepo"),
        "team/down": (500, ""),
        "team/barred": (403, ""),
        "team/mamba": unsupported,
        "team/gguf": tmp_path / "gguf",
    }
    expected = {
        "team/typo": ("ModelUnavailableError", "Hugging Face has no such model"),
        "team/gated": ("ModelUnavailableError", "team/gated is gated"),
        "team/down": ("ModelUnavailableError", "team/down (the hub answered 500 Internal Server Error). Check"),
        "team/barred": ("ModelUnavailableError", "(the hub answered 403 Forbidden). Check the name, and that HF_TOKEN"),
        "team/mamba": ("EngineError", "architecture 'mamba' is not supported"),
        "team/gguf": ("EngineError", "model.gguf is cut off or damaged"),
    }
    outcomes = load(hub.url, *expected, HF_HUB_VERBOSITY="error")
    for outcome, (error, words) in zip(outcomes, expected.values(), strict=True):
        assert outcome["error"] == error and words in outcome["message"]
    assert not any(request.endswith(".safetensors") for request in hub.requests)


def test_an_unreachable_hub(load, closed_port):
    (outcome,) = load(closed_port, "team/coder")
    assert outcome["error"] == "ModelUnavailableError"
    assert re.match(r"Cannot download team/coder \(.*refused.*\)\. Check", outcome["message"])


def test_a_broken_download_is_finished_and_a_damaged_file_is_replaced(hub, load, folder, greedy):
    shard = max(folder.glob("*.safetensors")).name
    hub.refused_once.add(shard)
    broken, finished = load(hub.url, "team/coder", "team/coder")
    assert "Cannot download team/coder (the hub answered 403 Forbidden)" in broken["message"]
    Path(finished["folder"], shard).write_bytes(b"cut off")
    Path(re.search("Delete (.*) and download it again", load(hub.url, "team/coder")[0]["message"])[1]).unlink()
    assert load(hub.url, "team/coder")[0]["tokens"] == greedy([1, 2, 3], 4)


def test_a_download_deletes_what_killed_ones_left_and_spares_a_live_one(hub, load, tmp_path):
    cache, repository = tmp_path / "hub/hub", "models--team--coder"
    (blobs := cache / repository / "blobs").mkdir(parents=True)
    for name in ("killed", "live"):
        (blobs / f"{name}.0123abcd.incomplete").write_bytes(b"part")
    with filelock.FileLock(cache / ".locks" / repository / "live.lock"):
        assert load(hub.url, "team/coder")[0]["tokens"]
    assert [path.name for path in blobs.glob("*.incomplete")] == ["live.0123abcd.incomplete"]


def test_a_real_model_matches_transformers_and_then_starts_offline(hub, load):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        folder = Engine.load(name).folder
    except ModelUnavailableError as error:
        pytest.skip(f"needs a download: {error}")
    expected = load_oracle(folder).generate(torch.tensor([[1, 2, 3]]), max_new_tokens=4, eos_token_id=[0])
    (outcome,) = load(hub.url, name, HF_HUB_CACHE=huggingface_hub.constants.HF_HUB_CACHE)
    assert (outcome["tokens"], hub.requests) == (expected[0, 3:].tolist(), [])

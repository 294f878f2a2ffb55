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
from kogd_engine.loading.sources import fetch_description, is_downloaded
from tests.engine.checkpoints import edit_config, load_oracle, refusal
from tests.engine.gguf_files import write_gguf
from tests.engine.mock_hub import COMMIT, MockHub, files_in

pytestmark = pytest.mark.slow  # downloads run in new processes, which import torch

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
    (tmp_path / "part").mkdir()
    (tmp_path / "part" / "model-00001-of-00002.gguf").touch()
    hub.models |= {
        "team/gated": (403, "GatedRepo"),
        "team/down": (500, ""),
        "team/barred": (403, ""),
        "team/mamba": unsupported,
        "team/gguf": tmp_path / "gguf",
        "team/part": tmp_path / "part",
    }
    expected = {
        "team/typo": ("ModelUnavailableError", "Hugging Face has no such model"),
        "team/gated": ("ModelUnavailableError", "team/gated is gated"),
        "team/down": ("ModelUnavailableError", "team/down (the hub answered 500 Internal Server Error). Check"),
        "team/barred": ("ModelUnavailableError", "(the hub answered 403 Forbidden). Check the name, and that HF_TOKEN"),
        "team/mamba": ("EngineError", "architecture 'mamba' is not supported"),
        "team/gguf": ("ModelUnavailableError", "model.gguf is cut off or damaged"),  # so `auto` tries another form
        "team/part": ("ModelUnavailableError", "lacks model-00002-of-00002.gguf"),
        f"{hub.url}/team/coder": ("ModelUnavailableError", "is a web address. Name the model as OWNER/REPO"),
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


@pytest.fixture
def release(hub, tmp_path, pocket_fim):
    """A repository of GGUF files, with the config.json that some keep."""
    (folder := tmp_path / "release").mkdir()
    shutil.copy(pocket_fim / "config.json", folder)
    for kind in ("Q4_0", "Q8_0", "MXFP4"):
        write_gguf(pocket_fim, folder / f"coder-{kind.lower()}.gguf", pre="qwen2", types=lambda name, kind=kind: kind)
    hub.models["team/coder-GGUF"] = folder
    return folder


def test_a_gguf_type_fetches_only_its_file_and_later_starts_ask_nothing(hub, load, release, tmp_path):
    names = [f"team/coder-GGUF{choice}" for choice in (":Q8_0", "", ":Q5_K_M", ":MXFP4")]
    chosen, unchosen, absent, unread = load(hub.url, *names)
    assert chosen["tokens"] == list(Engine.load(release / "coder-q8_0.gguf").generate([1, 2, 3], 4))
    assert chosen["progress"][0] == ["download", 0, (release / "coder-q8_0.gguf").stat().st_size]
    assert "has 3 GGUF models. Choose one of MXFP4, Q4_0, Q8_0, as in team/coder-GGUF:" in unchosen["message"]
    assert "has no Q5_K_M file" in absent["message"] and "holds MXFP4 tensors" in unread["message"]
    assert [path.name for path in (tmp_path / "hub").rglob("*.gguf")] == ["coder-q8_0.gguf"]

    hub.requests.clear()
    shutil.rmtree(tmp_path / "cache")  # so the file looks like another program's download
    assert (load(hub.url, names[0])[0]["tokens"], hub.requests) == (chosen["tokens"], [])


def test_a_lone_split_model_needs_no_type_and_a_revision_pins_any_model(hub, load, release, require_program, greedy):
    (release / "Q4_0").mkdir()
    command = [require_program("llama-gguf-split"), "--split-max-tensors", "30", release / "coder-q4_0.gguf"]
    subprocess.run([*command, release / "Q4_0/coder-Q4_0"], check=True, capture_output=True)
    expected = list(Engine.load(release / "coder-q4_0.gguf").generate([1, 2, 3], 4))
    for path in release.glob("*.gguf"):
        path.unlink()
    names = ["team/coder-GGUF", "team/coder-GGUF:Q4_0@v1", f"team/coder-GGUF@{COMMIT}:Q4_0", "team/coder@v1"]
    *loaded, unknown = load(hub.url, *names, "team/coder@v2")
    assert [each["tokens"] for each in loaded] == [*[expected] * 3, greedy([1, 2, 3], 4)]
    assert "team/coder@v2 names no branch, tag or commit" in unknown["message"]
    assert "/api/models/team/coder/revision/v1" in hub.requests
    hub.requests.clear()
    assert all(each["tokens"] for each in load(hub.url, *names)) and not hub.requests


def test_a_damaged_release_in_the_cache_does_not_count_as_downloaded(pocket_fim, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    (snapshot := tmp_path / "models--team--coder/snapshots" / COMMIT).mkdir(parents=True)
    name, path = f"team/coder:F32@{COMMIT}", write_gguf(pocket_fim, snapshot / "coder-f32.gguf")
    assert is_downloaded(name)
    os.truncate(path, path.stat().st_size // 2)
    assert not is_downloaded(name)
    assert "cut off or damaged" in refusal(fetch_description, name, kind=ModelUnavailableError)

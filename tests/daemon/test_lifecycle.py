"""Starting, replacing, unloading and stopping daemons, and models that cannot load."""

import asyncio
import json
import os
import shutil
import signal
import socket
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest

from kogd.config.settings import load_command, load_settings
from kogd.worker.loading import load_engine
from kogd.worker.serving import serve
from kogd_comm.wire.client import DaemonError
from tests.daemon.harness import SCRIPTED, Kogd, collect, error_line, eventually, finish, has_ended, request
from tests.daemon.loaders import FAULTY_SEED, HANGING_SEED, HUNGRY_SEED, SLOW_SEED
from tests.daemon.scripted_worker import NEVER_LOADS
from tests.daemon.small_models import edit_json


def test_racing_clients_share_one_daemon_which_gives_way_to_new_settings(tmp_path, tiny_model, place):
    kogd = Kogd(tmp_path / ("long-" * 30), **SCRIPTED)
    kogd.home.mkdir()
    config = kogd.home / "config.toml"
    config.write_text(f'model = "{tiny_model}"\n')
    try:
        results = [finish(racer) for racer in [kogd.start("complete", place, "--json") for _ in range(3)]]
        assert [result.returncode for result in results] == [0, 0, 0], results
        assert any("[####################] 100%" in result.stderr for result in results)
        first = kogd.json("status")
        assert first["automatic"] and not (kogd.home / "daemon.log.1").exists()
        log = (kogd.home / "daemon.log").read_text()
        assert first["log"] == str(kogd.home / "daemon.log") and log.count("ready at") == 1 and "total" not in log

        config.write_text(f'model = "{tiny_model}"\nkv_memory = "1MB"\n')
        eventually(lambda: has_ended(first["pid"]))
        kogd.json("complete", place)
        second = kogd.report()
        assert second.settings["kv_memory"] == "1MB"

        kogd.start("serve")
        eventually(lambda: has_ended(second.pid))
        assert not eventually(kogd.report).automatic
    finally:
        kogd.close()


def test_an_editor_starts_a_daemon_that_outlives_it(kogd, tiny_model, tmp_path):
    editor = kogd.start("lsp", "--stdio", KOGD_MODEL=tiny_model, **SCRIPTED)
    document = {"uri": (tmp_path / "a.py").as_uri(), "languageId": "python", "version": 1, "text": "x = 1\n"}
    as_our_plugins = {"processId": None, "capabilities": {}, "initializationOptions": {"status": True}}
    for message in [
        {"id": 1, "method": "initialize", "params": as_our_plugins},
        {"method": "initialized", "params": {}},
        {"method": "textDocument/didOpen", "params": {"textDocument": document}},
    ]:
        body = json.dumps({"jsonrpc": "2.0"} | message)
        print(f"Content-Length: {len(body)}\r\n\r\n{body}", end="", file=editor.stdin, flush=True)
    pid = eventually(kogd.report).pid
    assert pid not in [child.pid for child in psutil.Process(editor.pid).children(recursive=True)]
    editor.kill()
    editor.wait()
    assert kogd.complete()[0] and kogd.report().pid == pid


def test_a_waiting_client_follows_its_daemon_being_replaced(kogd, tiny_model, place):
    waiting = kogd.start("complete", place, KOGD_MODEL=NEVER_LOADS, **SCRIPTED)
    eventually(lambda: (report := kogd.report()) and report.progress.stage == "download")
    kogd.start("serve", "--model", tiny_model, **SCRIPTED)
    result = finish(waiting)
    assert result.returncode == 0 and "downloading" in result.stderr and not kogd.report().automatic


@pytest.mark.parametrize("end", ["kogd stop", signal.SIGKILL])
def test_a_waiting_client_starts_no_daemon_in_place_of_one_that_was_stopped(kogd, place, end):
    waiting = kogd.start("complete", place, KOGD_MODEL=NEVER_LOADS, **SCRIPTED)
    assert any("downloading" in line for line in waiting.stderr)
    if end == "kogd stop":
        assert kogd.run("stop").returncode == 0
    else:
        os.kill(kogd.report().pid, end)
    result = finish(waiting)
    assert result.returncode == 1 and "the daemon was stopped" in result.stderr
    assert not (kogd.home / "daemon.log.1").exists() and kogd.report() is None


def test_a_waiting_client_starts_a_daemon_for_settings_that_have_changed(kogd, tiny_model, place):
    config = kogd.home / "config.toml"
    config.write_text(f'model = "{NEVER_LOADS}"\n')
    waiting = kogd.start("complete", place, **SCRIPTED)
    assert any("downloading" in line for line in waiting.stderr)
    config.write_text(f'model = "{tiny_model}"\n')
    kogd.json("complete", place, KOGD_KV_MEMORY="1MB", **SCRIPTED)  # it replaces the daemon by one for itself
    assert finish(waiting).returncode == 0


def test_status_and_stop_work_despite_a_typo_in_the_settings(kogd, tiny_model):
    serving = kogd.start("serve", "--model", tiny_model, **SCRIPTED)
    eventually(kogd.report)
    (kogd.home / "config.toml").write_text('model = "unclosed')
    status = kogd.run("status", "--json")
    assert json.loads(status.stdout)["pid"] == serving.pid and "not valid TOML" in status.stderr
    assert kogd.run("stop").returncode == 0 and finish(serving).returncode == 0
    assert "not valid TOML" in error_line(kogd.run("stop"))


def test_an_idle_model_is_unloaded_and_hello_loads_it_again(kogd, tiny_model):
    serving = kogd.start("serve", "--model", tiny_model, "--idle-unload", "1s", **SCRIPTED)
    worker_pid = kogd.wait_for("ready").worker_pid

    async def reload(client):
        await client.hello()
        while (await client.status()).worker_pid is not None:
            await asyncio.sleep(0.05)
        assert has_ended(worker_pid)
        stages = []
        await client.hello(lambda progress: stages.append(progress.stage))
        assert "load" in stages and (await collect(client, request()))[0]
        return await client.status()

    report = kogd.talk(reload)
    serving.send_signal(signal.SIGINT)
    result = finish(serving)
    assert (
        (result.returncode, result.stdout) == (0, "") and "100%" in result.stderr and "Traceback" not in result.stderr
    )
    assert has_ended(report.worker_pid) and kogd.report() is None


@pytest.mark.slow  # it starts worker after worker
def test_a_daemon_outlives_taken_memory_a_hung_worker_and_a_fault(kogd, tiny_model, place, real_source, backend):
    """One daemon, since each worker costs seconds."""
    kogd.environment["KOGD_BACKEND"] = backend
    hook = {"_KOGD_ENGINE_LOADER": "tests.daemon.loaders:on_a_shared_faulty_card"}
    (kogd.home / "memory-is-taken").touch()
    kogd.start("serve", "--model", tiny_model, KOGD_HANG_TIMEOUT="2s", KOGD_STALL_TIMEOUT="1s", **hook)
    kogd.wait_for("waiting")
    assert "Other work holds the memory" in kogd.run("status").stdout
    assert "keeps trying" in error_line(kogd.run("complete", place))
    (kogd.home / "memory-is-taken").unlink()
    first = kogd.wait_for("ready")
    assert first.error is None

    with pytest.raises(DaemonError, match="Other work holds the memory") as refusal:
        kogd.complete(seed=HUNGRY_SEED)
    assert refusal.value.code == "unavailable"
    characters = {"torch": 3500, "llama": 1600}[backend]  # enough for more than eight prefill chunks
    _, slow = kogd.complete(seed=SLOW_SEED, prefix=(real_source[:characters],))
    assert slow.first_token_ms > 2000 and kogd.report().worker_pid == first.worker_pid

    with pytest.raises(DaemonError, match="hung for 2 s"):
        kogd.complete(seed=HANGING_SEED)
    assert kogd.report().error is None and kogd.complete()[0] and has_ended(first.worker_pid)

    second = kogd.report()
    with pytest.raises(DaemonError, match="stalled"):
        kogd.complete(seed=FAULTY_SEED)
    assert "2 workers in a row have failed" in kogd.report().error
    assert kogd.wait_for("ready").error is None and kogd.complete()[0] and has_ended(second.worker_pid)


def test_auto_says_what_it_passed_over_and_the_worker_dies_with_the_daemon(kogd, tiny_model, place):
    hook = {"_KOGD_ENGINE_LOADER": "tests.daemon.loaders:without_qwen", "STAND_IN_MODEL": tiny_model}
    said = kogd.run("complete", place, KOGD_DEVICE="cuda", **hook).stderr.splitlines()
    assert any(
        "SmolLM2-360M-Instruct" in line and "1.5B is too large" in line and "0.5B cannot" in line for line in said
    )

    report = kogd.report()
    os.kill(report.pid, signal.SIGKILL)
    eventually(lambda: has_ended(report.worker_pid))
    assert "no daemon is running" in error_line(kogd.run("status"))

    named = kogd.run("complete", place, KOGD_MODEL="Qwen/Qwen2.5-Coder-0.5B", **hook)
    assert "cannot be had" in error_line(named)


def test_a_daemon_outlives_a_cut_off_weights_file(kogd, tiny_model, tmp_path, place):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    os.truncate(model / "model.safetensors", 50_000)
    assert "model.safetensors" in error_line(kogd.run("complete", place, KOGD_MODEL=model))
    status = kogd.json("status")
    assert not status["ready"] and "model.safetensors" in status["error"]

    shutil.copy(tiny_model / "model.safetensors", model)
    kogd.json("complete", place, KOGD_MODEL=model)
    report = kogd.report()
    assert report.pid == status["pid"]
    assert kogd.run("stop").returncode == 0 and has_ended(report.worker_pid) and kogd.report() is None


def test_the_settings_reach_the_engine(kogd, tiny_model):
    with mock.patch.dict(os.environ, kogd.environment, clear=True):
        settings = load_settings({"model": str(tiny_model), "dtype": "bfloat16", "kv_memory": "1MB"})
    stages = set()
    _, loaded = load_engine(load_command(settings), lambda progress: stages.add(progress.stage))
    assert loaded.dtype == "bfloat16" and 1000 < loaded.context_tokens < 5000 and "load" in stages


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        ({"model_type": "mamba"}, {}, "mamba"),
        ({"vocab_size": 2**40}, {}, "memory"),
        ({"intermediate_size": 3}, {"quantize": "fp8"}, "FP8 needs"),
        ({}, {"model": "/nowhere"}, "nowhere"),
    ],
)
def test_a_worker_refuses_a_model_that_cannot_run(kogd, tiny_model, tmp_path, change, flags, words):
    """In this process, which has torch already. The next test follows such a refusal to the command line."""
    model = shutil.copytree(tiny_model, tmp_path / "model")
    edit_json(model / "config.json", **change)
    events = []
    with mock.patch.dict(os.environ, kogd.environment, clear=True):
        serve(SimpleNamespace(send=events.append), load_command(load_settings({"model": str(model)} | flags)))
    assert events[-1].fatal and words in events[-1].error and "\n" not in events[-1].error


def test_serve_refuses_an_unreachable_model(kogd, tmp_path):
    with socket.socket() as deaf_hub:
        deaf_hub.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf_hub.getsockname()[1]}"
        result = kogd.run(
            "serve", "--model", "some/model", HF_ENDPOINT=endpoint, HF_HOME=tmp_path, NO_PROXY="127.0.0.1"
        )
    assert "some/model" in error_line(result)

"""What `auto` may download, and for how long."""

import asyncio
import os
import signal
import time
from unittest import mock

import pytest

from kogd.config.settings import load_command, load_settings
from kogd.worker import loading
from kogd_engine import MemoryTakenError, ModelUnavailableError
from kogd_engine.native_core import NativeCore
from tests.daemon.harness import SCRIPTED, eventually, has_ended

BASE, INSTRUCT = "Qwen/Qwen2.5-Coder-{}", "Qwen/Qwen2.5-Coder-{}-Instruct"
BASE_Q8 = "ggml-org/Qwen2.5-Coder-{}-Q8_0-GGUF:Q8_0"
SEVEN_B_Q4 = "Qwen/Qwen2.5-Coder-7B-Instruct-GGUF:Q4_K_M"


@pytest.fixture
def choose(kogd, tiny_model, monkeypatch):
    """Gives the model that was loaded, and its `quantize`. Whatever is downloaded is that model, and is announced."""
    core = NativeCore.load(tiny_model)

    def load_with(purpose, flags, cached=(), refusal=lambda model, quantize: None, download_gb=1):
        loads, announced = [], []

        def load(model, *, progress, quantize, **options):
            if error := refusal(model, quantize):
                raise error("No.")
            if model not in cached:
                progress("download", 0, download_gb * 10**9)
            loads.append((model, quantize))
            return core

        monkeypatch.setattr(NativeCore, "load", load)
        monkeypatch.setattr(loading, "is_downloaded", cached.__contains__)
        monkeypatch.setattr(loading, "uses_llama", lambda command: False)
        with mock.patch.dict(os.environ, kogd.environment, clear=True):
            command = load_command(load_settings({"device": "cuda", "backend": "auto"} | flags), purpose)
        model = loading.load_engine(command, announced.append)[1].model
        assert [each.model for each in announced] == [model] * (model not in cached) and loads[0][0] == model
        return loads[0]

    return load_with


@pytest.mark.parametrize(
    ("purpose", "flags", "cached", "expected"),
    [
        ("complete", {}, [], (BASE_Q8.format("1.5B"), None)),
        ("complete", {}, [BASE.format("1.5B")], (BASE.format("1.5B"), "int8")),
        ("complete", {}, [BASE.format("1.5B"), BASE_Q8.format("1.5B")], (BASE_Q8.format("1.5B"), None)),
        ("complete", {"quantize": "fp8"}, [], (BASE.format("1.5B"), "fp8")),
        ("complete", {"device": "cpu"}, [], (BASE.format("0.5B"), None)),  # PyTorch is slower there at 8 bits
        ("complete", {"backend": "torch"}, [], (BASE.format("1.5B"), None)),
        ("complete", {"device": "cpu", "quantize": "int8"}, [], (BASE_Q8.format("0.5B"), None)),
        ("complete", {"model": BASE.format("7B")}, [], (BASE.format("7B"), None)),
        ("refactor", {}, [], (SEVEN_B_Q4, None)),
        ("refactor", {}, [INSTRUCT.format("14B")], (INSTRUCT.format("14B"), "int8")),
        ("refactor", {}, [INSTRUCT.format("7B")], (INSTRUCT.format("7B"), "int8")),
        ("refactor", {}, [INSTRUCT.format("3B")], (SEVEN_B_Q4, None)),  # its licence rules it out
    ],
)
def test_auto_serves_8_bits_and_prefers_what_is_in_the_cache(choose, purpose, flags, cached, expected):
    assert choose(purpose, flags, cached) == expected


def test_auto_converts_the_original_if_no_gguf_release_can_be_had(choose):
    chosen = choose("complete", {}, refusal=lambda model, _: "GGUF" in model and ModelUnavailableError)
    assert chosen == (BASE.format("1.5B"), "int8")


def test_a_cached_model_is_narrowed_rather_than_downloaded_again(choose):
    cached = [INSTRUCT.format("7B")]
    chosen = choose("refactor", {}, cached, refusal=lambda _, quantize: quantize == "int8" and MemoryTakenError)
    assert chosen == (cached[0], "int4")


def test_auto_downloads_at_most_8_gb_whatever_it_had_expected(choose):
    small = INSTRUCT.format("0.5B")
    assert choose("refactor", {}, [small], download_gb=9) == (small, "int8")
    assert choose("refactor", {"refactor_model": INSTRUCT.format("32B")}, download_gb=66)[0] == INSTRUCT.format("32B")


def downloading_worker(kogd):
    return eventually(lambda: (report := kogd.report()) and report.progress and report.progress.done and report)


def test_a_download_stops_after_ctrl_c_once_nobody_else_waits(kogd, place):
    first, second = (kogd.start("complete", place, **SCRIPTED) for _ in range(2))
    for client in (first, second):
        assert "downloading" in client.stderr.readline()
    worker = downloading_worker(kogd).worker_pid
    first.send_signal(signal.SIGINT)
    first.wait()
    time.sleep(1.5)  # the daemon looks once a second
    assert not has_ended(worker)
    second.send_signal(signal.SIGINT)
    eventually(lambda: has_ended(worker))
    assert kogd.report().state == "unloaded"


def test_under_serve_a_refactor_models_download_stops_when_its_request_is_cancelled(kogd, tiny_model):
    kogd.start("serve", "--model", tiny_model, **SCRIPTED)
    kogd.wait_for("ready")

    async def give_up(client):
        is_downloading = asyncio.Event()
        hello = asyncio.create_task(client.hello(lambda progress: progress.done and is_downloading.set(), "refactor"))
        await is_downloading.wait()
        hello.cancel()
        while (await client.status()).workers[1].state != "unloaded":
            await asyncio.sleep(0.1)
        return (await client.status()).workers[0].state

    assert kogd.talk(give_up) == "ready"


def test_serve_itself_waits_for_its_main_model(kogd):
    kogd.start("serve", **SCRIPTED)
    worker = downloading_worker(kogd).worker_pid
    time.sleep(1.5)
    assert not has_ended(worker)

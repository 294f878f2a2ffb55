"""What `auto` may download, and for how long."""

import asyncio
import os
import signal
import time
from unittest import mock

import pytest

from kogd.config.settings import load_command, load_settings
from kogd.worker import loading
from kogd_engine.native_core import NativeCore
from tests.daemon.harness import SCRIPTED, eventually, has_ended

DOWNLOAD_GB = {"32B": 65.5, "14B": 29.5, "7B": 15.2, "3B": 6.2, "1.5B": 3.1, "0.5B": 1.0}


@pytest.mark.parametrize(
    ("setting", "cached", "expected", "downloads"),
    [
        ("auto", None, "1.5B", ["1.5B"]),
        ("auto", "14B", "14B", []),
        ("auto", "3B", "1.5B", ["1.5B"]),  # its licence rules it out
        ("Qwen/Qwen2.5-Coder-32B-Instruct", None, "32B", ["32B"]),
    ],
)
def test_auto_downloads_at_most_8_gb(kogd, tiny_model, monkeypatch, setting, cached, expected, downloads):
    core, fetched, announced = NativeCore.load(tiny_model), [], []

    def load(model, *, progress, **options):
        if (size := model.split("-")[2]) != cached:
            progress("download", 0, int(DOWNLOAD_GB[size] * 1e9))
            fetched.append(size)
        return core

    monkeypatch.setattr(NativeCore, "load", load)
    with mock.patch.dict(os.environ, kogd.environment, clear=True):
        order = load_command(load_settings({"device": "cuda", "refactor_model": setting}), "refactor")
    assert loading.load_engine(order, announced.append)[1].model == f"Qwen/Qwen2.5-Coder-{expected}-Instruct"
    assert fetched == downloads
    assert [each.total for each in announced] == [int(DOWNLOAD_GB[size] * 1e9) for size in downloads]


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

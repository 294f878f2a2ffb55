"""`kogd doctor` where no model is to be loaded."""

import asyncio

import msgspec
import pytest

from kogd import launcher
from kogd.cli import doctor
from kogd.config.settings import load_settings
from tests.daemon.harness import free_port
from tests.frontends.zmq.harness import with_box


@pytest.fixture
def examine(command, monkeypatch):
    monkeypatch.setattr(launcher, "_ENGINE_MODULES", ("no_such_engine",))

    def run(*arguments):
        status, printed, said = command("doctor", *arguments)
        found = {line[6:18].strip(): f"{line[:4].strip()} {line[20:]}" for line in printed.splitlines()}
        failed = [name for name, line in found.items() if line.startswith("FAIL")]
        assert status == bool(failed) and ", ".join(failed) in said
        return found

    return run


@with_box
async def test_a_laptop_hears_of_its_connection(box, examine):
    box.join()
    found = await asyncio.to_thread(examine)
    assert "without the engine" in found["install"] and found["keys"].startswith(f"ok joined {box.address} as ann")
    assert found["connection"].startswith(f"ok {box.address} answers in ") and "echo is ready" in found["connection"]
    assert found["gpu"].startswith("skip")

    sound = box.report
    for changes, words in [
        ({"version": 2}, "upgrade the client's kogd"),
        ({"ready": False, "state": "failed", "error": "no memory"}, "no memory"),
    ]:
        box.report = msgspec.structs.replace(sound, **changes)
        line = (await asyncio.to_thread(examine))["connection"]
        assert line.startswith("FAIL") and words in line
    box.store.revoke("ann")
    assert "does not list your key" in (await asyncio.to_thread(examine))["connection"]


@with_box
async def test_a_laptop_that_has_the_engine_and_a_team_is_not_told_to_get_a_gpu(box, examine, monkeypatch):
    orders = []
    monkeypatch.setattr(launcher, "_ENGINE_MODULES", ())
    monkeypatch.setattr(doctor, "_check_engine", lambda *order: orders.append(order) or ())
    box.join()
    found = await asyncio.to_thread(examine)
    assert found["gpu"].startswith("skip") and "model" not in found and not orders
    monkeypatch.setenv("KOGD_LISTEN", box.address)  # as on the box itself
    await asyncio.to_thread(examine)
    assert len(orders) == 1


def test_a_laptop_with_nothing_to_use_is_told_what_to_do(examine, home, monkeypatch):
    assert "kogd keys join" in examine()["connection"]
    assert "[engine]" in examine("--model", "some/model")["model"]
    monkeypatch.setenv("KOGD_UPSTREAM", f"http://127.0.0.1:{free_port()}/v1")
    monkeypatch.setenv("KOGD_MODEL", "none")
    found = examine()
    assert found["connection"].startswith("ok") and found["upstream"].startswith("FAIL")
    assert "model from KOGD_MODEL" in found["settings"] and not (home / "daemon.log").exists()


@pytest.mark.parametrize(("name", "check"), [("config.toml", "settings"), ("keys.json", "keys"), ("team.json", "keys")])
def test_a_damaged_file_is_named(examine, home, name, check):
    (home / name).write_text("{")
    assert examine()[check].startswith(f"FAIL {home / name}")


@pytest.mark.parametrize(
    ("setting", "arguments", "is_loaded"),
    [
        ("auto", [], False),
        ("some/model", [], False),
        ("{home}/large", [], False),
        ("{home}/small", [], True),
        ("auto", ["--model", "some/model"], True),
        ("some/model", ["--backend", "mono"], True),
    ],
)
def test_a_large_model_is_loaded_only_when_asked_for(examine, home, monkeypatch, setting, arguments, is_loaded):
    for name, size in {"small": 10**7, "large": 2 * 10**9}.items():
        (home / name).mkdir()
        with (home / name / "model.safetensors").open("wb") as sparse:
            sparse.truncate(size)
    orders = []
    monkeypatch.setenv("KOGD_MODEL", setting.format(home=home))
    monkeypatch.setattr(launcher, "_ENGINE_MODULES", ())
    monkeypatch.setattr(doctor, "_check_engine", lambda flags, *rest: orders.append(rest) or ())
    found = examine(*arguments)
    assert orders == [("model",) * is_loaded]
    assert is_loaded or f"kogd doctor --model {load_settings().model}" in found["model"]

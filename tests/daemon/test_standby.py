"""While a team's box is down, an editor uses its own machine's model, and then goes back."""

import asyncio
import os
import socket
from contextlib import closing
from unittest import mock

import msgspec
import pytest

from kogd import launcher
from kogd.config.settings import for_standby, load_settings
from kogd.keys.membership import Membership, save_membership
from kogd_comm.wire.client import DaemonError
from kogd_lsp import connection as connection_module
from kogd_lsp.connection import STANDBY_WARNING, DaemonConnection
from tests.daemon.harness import PATIENCE_S, SCRIPTED, Kogd, collect, error_line, free_port, request
from tests.daemon.staged import until
from tests.daemon.team import Team
from tests.frontends.zmq.conftest import home  # noqa: F401
from tests.frontends.zmq.harness import REPORT, with_box


@pytest.fixture
def trap():
    """The URL of a server that nothing may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def edit(laptop, scene):
    """Runs `scene(connection, told)` as the laptop's language server."""

    async def main():
        told = []
        with closing(DaemonConnection(launcher.connect, lambda: None, told.append, launcher.connect_standby)) as editor:
            await asyncio.wait_for(scene(editor, told), PATIENCE_S)

    with mock.patch.dict(os.environ, laptop.environment, clear=True), closing(laptop):
        asyncio.run(main())


def test_an_editor_falls_back_says_so_and_returns(tmp_path, tiny_model, trap, monkeypatch):
    async def scene(editor, told):
        keys = team.keys["ada"]
        address = team.remote_address
        save_membership(Membership(user="ada", address=address, daemon_key=keys.daemon_key, secret_key=keys.secret_key))
        client, _ = await editor.link()
        assert (
            client.address == address and not editor.status.warning and not laptop.home.joinpath("daemon.log").exists()
        )

        await asyncio.to_thread(team.close)
        await until(lambda: not editor.now())
        client, _ = await editor.link()
        assert client.address.startswith("ipc://") and (await collect(client, request()))[0]
        assert (editor.status.state, editor.status.warning, told[-1]) == ("ready", STANDBY_WARNING, STANDBY_WARNING)
        report = await client.status()
        assert report.upstream is report.http is None

        team.start("serve", "--listen", address, "--model", tiny_model)
        await until(lambda: (link := editor.now()) and link[0].address == address)
        assert (editor.status.state, editor.status.warning) == ("ready", "")
        assert (await collect(editor.now()[0], request()))[0]

    monkeypatch.setattr(connection_module, "RETURN_INTERVAL_S", 0.05)
    laptop = Kogd(tmp_path / "laptop", KOGD_MODEL=tiny_model, KOGD_UPSTREAM=trap, KOGD_HTTP="127.0.0.1:1", **SCRIPTED)
    with closing(Team(tmp_path / "box", "--model", tiny_model, **SCRIPTED)) as team:
        team.wait_for_workers()
        edit(laptop, scene)


def test_kogd_complete_falls_back_and_says_so(tmp_path, tiny_model, trap, place):
    address = f"tcp://127.0.0.1:{free_port()}"
    with closing(Kogd(tmp_path / "laptop", KOGD_MODEL=tiny_model, KOGD_UPSTREAM=trap, **SCRIPTED)) as laptop:
        with mock.patch.dict(os.environ, laptop.environment, clear=True):
            save_membership(Membership(user="ada", address=address, daemon_key="1" * 64, secret_key="2" * 64))
        result = laptop.run("complete", place)
        assert result.returncode == 0 and "this machine's own model answers" in result.stderr, result
        assert f"cannot reach {address}" in error_line(laptop.run("complete", place, KOGD_MODEL="none"))


def test_a_laptop_without_a_model_downloads_none_and_reports_the_outage(tmp_path, trap):
    async def scene(editor, told):
        address = f"tcp://127.0.0.1:{free_port()}"
        save_membership(Membership(user="ada", address=address, daemon_key="1" * 64, secret_key="2" * 64))
        with pytest.raises(DaemonError, match=f"cannot reach {address}"):
            await editor.link()
        assert (editor.status.state, editor.status.warning) == ("offline", "")
        assert (await launcher.ask_status(laptop.address)).state == "failed"  # a real worker has looked for one

    hub = {"HF_ENDPOINT": trap, "HF_HOME": tmp_path / "hub", "HF_HUB_CACHE": tmp_path / "hub", "HF_HUB_OFFLINE": "0"}
    edit(laptop := Kogd(tmp_path / "laptop", KOGD_BACKEND="llama", **hub), scene)


def test_a_standby_from_kogd_serve_gets_no_more_code_once_a_reload_gives_it_an_upstream(tmp_path, tiny_model):
    async def scene(editor, told):
        address = f"tcp://127.0.0.1:{free_port()}"
        save_membership(Membership(user="ada", address=address, daemon_key="1" * 64, secret_key="2" * 64))
        await asyncio.to_thread(laptop.wait_for, "ready")
        client, _ = await editor.link()
        assert not (await client.status()).automatic
        (laptop.home / "config.toml").write_text(f'upstream = "http://127.0.0.1:{free_port()}"')
        assert (await client.reload()).upstream
        client, _ = await editor.link()
        assert (await client.status()).upstream is None

    laptop = Kogd(tmp_path, KOGD_MODEL=tiny_model, **SCRIPTED)
    laptop.start("serve")
    edit(laptop, scene)


def test_a_standby_never_replaces_a_daemon_from_kogd_serve(home):  # noqa: F811
    older = msgspec.structs.replace(REPORT, automatic=False, kogd_version="0.2.2", upstream="http://elsewhere")
    assert launcher._choose_replaced(for_standby(load_settings()), {1: older}) == []


@with_box
async def test_a_revoked_key_is_no_outage(box):
    box.join()
    box.store.revoke("ann")
    standby = mock.AsyncMock()
    with closing(DaemonConnection(launcher.connect, connect_standby=standby)) as editor:
        with pytest.raises(DaemonError, match="does not list your key"):
            await editor.link()
        standby.assert_not_called()


@pytest.mark.parametrize(
    ("facts", "serves"), [({}, True), ({"upstream": "http://elsewhere"}, False), ({"state": "failed"}, False)]
)
def test_a_daemon_from_kogd_serve_stands_by_only_if_it_has_loaded_and_has_no_upstream(facts, serves):
    assert launcher.serves(for_standby(load_settings()), msgspec.structs.replace(REPORT, **facts)) == serves

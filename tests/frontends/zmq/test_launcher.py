"""Which daemon a client takes, and which it leaves alone."""

import asyncio
import sys

import pytest

from kogd import __version__, launcher
from kogd.config import paths
from kogd.config.settings import address_of, load_settings
from kogd.daemon.service import OWNER
from kogd.stopping import StoppedDaemon
from kogd_comm.wire.client import DaemonError
from kogd_comm.wire.messages import Stop
from tests.frontends.zmq.harness import REPORT, with_box


@with_box
async def test_a_teams_daemon_of_another_version_is_used_as_it_is(box):
    for prepare in (lambda: None, lambda: box.join()):  # by its owner, then by a member
        prepare()
        box.cleanup.callback((client := await launcher.connect()).close)
        assert (await client.status()).kogd_version != __version__
    assert client.address == box.address and not any(isinstance(heard, Stop) for _, heard in box.heard)


@with_box
async def test_an_owner_who_has_joined_can_still_stop_the_daemon(box):
    box.join()
    assert await launcher.stop_daemons(launcher.daemon_address(load_settings())) == [StoppedDaemon(REPORT.pid, False)]
    assert [(peer.user, type(heard)) for peer, heard in box.heard] == [(OWNER, Stop)]


def test_no_client_starts_a_daemon_for_a_team(home):
    (home / "config.toml").write_text('listen = "tcp://127.0.0.1:1"')
    with pytest.raises(DaemonError, match="start it with `kogd serve`"):
        asyncio.run(launcher.connect())
    assert not paths.log_file().exists()


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CONFIG_DIRS moves the system's file only on Linux")
@with_box
async def test_on_a_shared_box_the_owner_keeps_the_private_socket(box, home, monkeypatch):
    (system_file := paths.config_files()[1]).parent.mkdir(parents=True)
    system_file.write_text(f'connect = "{box.address}"')
    assert launcher.daemon_address(load_settings()) == address_of(box.settings.socket)
    monkeypatch.setenv("KOGD_HOME", str(home / "someone else"))
    assert launcher.daemon_address(load_settings()) == box.address


@with_box
async def test_a_windows_client_needs_no_ipc_socket(box, monkeypatch, home):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.delattr("os.getuid")
    with pytest.raises(DaemonError, match="Windows; join a team's"):
        await launcher.connect()
    box.join()
    await launcher.retire_automatic(load_settings())
    box.cleanup.callback((client := await launcher.connect()).close)
    assert (await client.status()).ready and [peer.user for peer, _ in box.heard] == ["ann"]
    monkeypatch.setenv("KOGD_CONNECT", f"ipc://{home}/s")
    with pytest.raises(DaemonError, match="Windows cannot use"):
        await launcher.connect()

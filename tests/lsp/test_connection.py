"""The link to a daemon that unloads its model, or exits, while the editor stays open."""

import asyncio
import math
from contextlib import ExitStack, closing

import pytest

from kogd_comm.wire.client import DaemonClient, DaemonError, DaemonLostError
from kogd_comm.wire.messages import Complete, Unloaded
from kogd_lsp import connection as connection_module
from kogd_lsp.connection import DaemonConnection
from tests.lsp.harness import WAIT_S, ScriptedDaemon


def after_lapse(address, cause_lapse):
    """Opens a file after the lapse. Returns the daemons that were started, and what the user was told."""
    daemons, told = [], []

    async def start_daemon():
        daemons.append(cleanup.enter_context(closing(ScriptedDaemon(address))))
        return DaemonClient(address)

    async def scenario():
        with closing(DaemonConnection(start_daemon, tell_user=told.append)) as connection:
            client, _ = await connection.link()
            await cause_lapse(daemons[0], client)
            while client.is_welcomed:
                await asyncio.sleep(0.01)
            assert (await connection.link())[0].is_welcomed

    with ExitStack() as cleanup:
        asyncio.run(asyncio.wait_for(scenario(), WAIT_S))
    return daemons, told


def test_an_unloaded_model_is_loaded_again(address):
    async def unload(daemon, client):
        daemon.unloads = True
        async for _ in client.complete(Complete(path="a.py", prefix=(), typed="", suffix="")):
            pass

    daemons, told = after_lapse(address, unload)
    assert ([daemon.hellos for daemon in daemons], told) == ([2], [])


def test_a_daemon_that_exited_is_replaced_without_an_error(address):
    async def leave(daemon, client):
        daemon.close()

    daemons, told = after_lapse(address, leave)
    assert ([daemon.hellos for daemon in daemons], told) == ([1, 1], [])


def with_link(address, scenario, told):
    async def connect():
        return DaemonClient(address)

    async def main():
        with closing(DaemonConnection(connect, tell_user=told.append)) as connection:
            await connection.link()
            await scenario(daemon, connection)

    with closing(ScriptedDaemon(address)) as daemon:
        asyncio.run(asyncio.wait_for(main(), WAIT_S))


@pytest.mark.parametrize("has_upstream", [False, True])
def test_an_open_editor_leaves_an_idle_model_unloaded(address, monkeypatch, has_upstream):
    async def unload(daemon, connection):
        daemon.state, daemon.upstream = "unloaded", has_upstream
        daemon.send(Unloaded())
        while "unloaded" not in connection.status.message and daemon.hellos == 1:
            await asyncio.sleep(0.01)
        assert daemon.hellos == 1

    monkeypatch.setattr(connection_module, "WATCH_INTERVAL_S", 0.01)
    with_link(address, unload, [])


@pytest.mark.parametrize(
    ("quiet_s", "expected"),
    [(math.inf, ["1 too many", "gone"]), (0, ["1 too many", "2 too many", "2 too many", "gone"])],
    ids=["soon after", "long after"],
)
def test_an_error_that_changes_its_words_or_comes_and_goes_is_no_pop_up_for_each_key(
    address, monkeypatch, quiet_s, expected
):
    async def fail(daemon, connection):
        for count in (1, 2, 2):
            connection.failed(DaemonError(f"{count} too many"))
        connection.succeeded(1)
        connection.failed(DaemonError("2 too many"))
        connection.failed(DaemonError("the queue is full", "busy"))
        connection.failed(DaemonLostError("gone"))

    monkeypatch.setattr(connection_module, "QUIET_S", quiet_s)
    with_link(address, fail, told := [])
    assert told == expected

"""The link to a daemon that unloads its model, or exits, while the editor stays open."""

import asyncio
from contextlib import ExitStack, closing

from kogd_comm.wire.client import DaemonClient
from kogd_comm.wire.messages import Complete
from kogd_lsp.connection import Connection
from tests.lsp.harness import WAIT_S, ScriptedDaemon


def after_lapse(address, cause_lapse):
    """Opens a file after the lapse. Returns the daemons that were started, and what the user was told."""
    daemons, told = [], []

    async def start_daemon():
        daemons.append(cleanup.enter_context(closing(ScriptedDaemon(address))))
        return DaemonClient(address)

    async def scenario():
        with closing(Connection(start_daemon, tell_user=told.append)) as connection:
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

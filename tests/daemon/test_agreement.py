"""A daemon that a client started serves only clients whose settings agree with it."""

import asyncio
import contextlib
import os
import urllib.request
from unittest import mock

import msgspec
import pytest

from kogd import launcher
from kogd.config import paths
from kogd.config.settings import for_automatic_daemon, load_settings
from kogd.daemon import server
from kogd_comm.wire.client import DaemonError, NoDaemonError
from kogd_lsp.connection import DaemonConnection
from tests.daemon.harness import PATIENCE_S, collect, free_port, has_ended, request
from tests.frontends.zmq.harness import REPORT, until
from tests.providers.upstream.mock_server import MockUpstream


@pytest.fixture
def upstreams(kogd):
    """The one in config.toml, and one for a variable. Each answers with its own name."""
    del kogd.environment["KOGD_DEVICE"]
    with (
        MockUpstream(["usual"]) as usual,
        MockUpstream(["other"]) as other,
        mock.patch.dict(os.environ, kogd.environment, clear=True),
    ):
        configure(kogd, usual.url)
        yield usual, other


def configure(kogd, url, more=""):
    (kogd.home / "config.toml").write_text(f'model = "none"\nupstream = "{url}"\n{more}')


def run(scenario):
    return asyncio.run(asyncio.wait_for(scenario, PATIENCE_S))


async def ask(**variables):
    """As a command would. Returns the answer, and the pid of the daemon that gave it."""
    with mock.patch.dict(os.environ, variables), contextlib.closing(await launcher.connect()) as client:
        return (await collect(client, request()))[0], (await client.status()).pid


def test_a_variable_ends_with_its_command_and_clients_that_take_turns_get_a_daemon_each(kogd, upstreams, place):
    usual, other = upstreams
    assert "other" in kogd.json("complete", place, KOGD_UPSTREAM=other.url)["text"]
    one_off, calls = kogd.report().pid, len(other.calls)
    assert "has other settings" in kogd.run("status").stderr
    assert "usual" in kogd.json("complete", place)["text"] and len(other.calls) == calls
    assert kogd.report().pid != one_off

    turns = [(run(ask(KOGD_UPSTREAM=other.url)), run(ask())) for _ in range(3)]
    assert turns == [(("other", turns[0][0][1]), ("usual", kogd.report().pid))] * 3
    (_, other_pid), (_, usual_pid) = turns[0]
    assert kogd.json("status", KOGD_UPSTREAM=other.url)["log"] == str(kogd.home / "daemon-2.log")
    status = kogd.run("status")
    assert usual.url in status.stdout and f"running too: pid {other_pid}" in status.stderr
    stop = kogd.run("stop")
    assert f"(pid {other_pid})" in stop.stderr and f"(pid {usual_pid})" in stop.stderr


def test_an_editor_keeps_its_daemon_and_never_reconnects_to_one_that_disagrees(kogd, upstreams):
    usual, other = upstreams

    async def editors_connect():
        with mock.patch.dict(os.environ, KOGD_UPSTREAM=other.url):
            return await launcher.connect()

    async def scenario():
        with contextlib.closing(DaemonConnection(editors_connect)) as editor:
            client, _ = await editor.link()
            pid = (await client.status()).pid
            assert (await ask())[0] == "usual" and (await client.status()).pid == pid

            await launcher.stop_daemons(kogd.address)
            await until(lambda: not client.is_welcomed)
            await ask()  # its daemon takes the address that the editor knows
            calls = len(usual.calls)
            with pytest.raises(NoDaemonError, match="has other settings"):
                await collect(client, request())
            client, _ = await editor.link(force=True)
            assert (await collect(client, request()))[0] == "other" and len(usual.calls) == calls

    run(scenario())


def test_no_request_follows_the_old_config_once_it_has_changed(kogd, upstreams):
    usual, other = upstreams

    async def scenario():
        with contextlib.closing(await launcher.connect()) as client:
            old_pid = (await client.status()).pid
            configure(kogd, other.url)
            with pytest.raises(DaemonError):
                await collect(client, request())
            assert (await ask())[0] == "other"
            await until(lambda: has_ended(old_pid))

    run(scenario())
    assert not [call for call in usual.calls if "completions" in call.path] and kogd.report().upstream == other.url


def test_a_spare_daemon_exits_only_beside_another_and_once_its_client_has_gone(upstreams, monkeypatch):
    monkeypatch.setattr(server, "SPARE_EXIT_S", 0)
    monkeypatch.setattr(server, "_HOUSEKEEPING_INTERVAL_S", 0.01)
    monkeypatch.setenv("KOGD_UPSTREAM", upstreams[1].url)

    async def scenario():
        serving = asyncio.create_task(server.Daemon(load_settings(), automatic=True).run())
        assert not (await asyncio.wait([serving], timeout=0.1))[0]
        with contextlib.closing(await launcher.connect()):
            paths.slot_socket(load_settings().socket, 2).touch()
            assert not (await asyncio.wait([serving], timeout=0.1))[0]
        await serving

    run(scenario())


OTHER_VALUES = {
    "model": "a/b", "refactor_model": "a/b", "replicas": "2", "tp": "2", "device": "cpu", "dtype": "float16",
    "quantize": "fp8", "backend": "torch", "infill": "chat", "drafting": "false", "kv_memory": "1GB",
    "stall_timeout": "1s", "hang_timeout": "1s", "idle_unload": "1s", "drain_timeout": "1s", "http": "127.0.0.1:1",
    "http_hosts": "a", "upstream": "http://127.0.0.1:1", "upstream_model": "a", "upstream_key": "a",
    "upstream_format": "a", "upstream_suffix": "apart", "upstream_timeout": "1s", "fallback_queue": "1",
}  # fmt: skip


@pytest.fixture
def is_served(kogd):
    """Whether a daemon with the `shared` variables serves a client that has further ones."""

    def judge(further, shared=(), **facts):
        with mock.patch.dict(os.environ, dict(shared)):
            own = load_settings()
            facts = {"automatic": True, "daemon_digest": own.daemon_digest, **facts}
            report = msgspec.structs.replace(REPORT, download_digest=own.download_digest, **facts)
            with mock.patch.dict(os.environ, further):
                return launcher.serves(load_settings(), report)

    with mock.patch.dict(os.environ, {"KOGD_HOME": str(kogd.home), "XDG_CONFIG_DIRS": str(kogd.home)}, clear=True):
        yield judge


def test_every_setting_of_the_daemon_counts_and_no_setting_of_the_client(is_served):
    shared = {"KOGD_UPSTREAM": "https://127.0.0.1:2"}
    assert not [name for name, value in OTHER_VALUES.items() if is_served({f"KOGD_{name.upper()}": value}, shared)]
    for variable in ("CUDA_VISIBLE_DEVICES", "HF_ENDPOINT", "HF_HUB_OFFLINE", "SSL_CERT_DIR", "SSL_CERT_FILE"):
        assert not is_served({variable: "1"}, shared), variable
    assert all(is_served({f"KOGD_{name}": "false"}) for name in ("EXCLUDE", "ANCHOR", "OTHER_FILES"))
    assert is_served({"KOGD_HANG_TIMEOUT": "120s"})
    assert is_served({"KOGD_MODEL": "a/b"}, automatic=False)


@pytest.mark.parametrize(
    ("further", "shared", "expected"),
    [
        ({"SSL_CERT_FILE": "/conda/ssl/cacert.pem", "HF_HOME": "/data", "HF_TOKEN": "a"}, {}, True),
        ({"KOGD_UPSTREAM_KEY": "a"}, {}, True),
        ({"CUDA_VISIBLE_DEVICES": "0"}, {}, True),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2"}, {"KOGD_TP": "2"}, True),
        ({"CUDA_VISIBLE_DEVICES": "1"}, {"KOGD_DEVICE": "cpu"}, True),
        ({"CUDA_VISIBLE_DEVICES": "1", "HF_HUB_OFFLINE": "1"}, {"KOGD_MODEL": "none"}, True),
        ({"CUDA_VISIBLE_DEVICES": ""}, {}, False),
        ({"CUDA_VISIBLE_DEVICES": "0"}, {"KOGD_TP": "2"}, False),
        ({"CUDA_VISIBLE_DEVICES": "0,2"}, {"KOGD_DEVICE": "cuda:1"}, False),
        ({"CUDA_VISIBLE_DEVICES": "1"}, {"KOGD_MODEL": "none", "KOGD_REFACTOR_MODEL": "a/b"}, False),
    ],
)
def test_only_a_variable_with_an_effect_costs_a_second_copy_of_the_model(is_served, further, shared, expected):
    assert is_served(further, shared) == expected


def test_a_variable_that_may_cure_a_failed_download_gets_a_new_daemon(is_served):
    assert is_served({}, state="failed")
    assert not any(is_served({name: "a"}, state="failed") for name in ("HF_TOKEN", "HF_HOME", "SSL_CERT_FILE"))


def test_a_daemon_that_a_librarys_variable_alters_is_one_off_and_so_can_be_replaced(is_served):
    assert not load_settings().is_one_off
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="1"):
        assert load_settings().is_one_off


def test_a_daemon_from_before_an_upgrade_is_not_used_and_is_replaced_only_once(upstreams):
    old = msgspec.structs.replace(REPORT, automatic=True, kogd_version="0.2.3")  # which reports no digest
    current = load_settings()
    paths.prepare_socket_folder(current.socket)
    assert not launcher.serves(current, old)
    assert [launcher._choose_replaced(current, {1: old}) for _ in range(2)] == [[1], []]


def test_only_a_one_off_upstream_keeps_a_daemon_from_the_http_address_in_the_file(kogd, upstreams, monkeypatch):
    usual, other = upstreams
    configure(kogd, usual.url, 'http = "127.0.0.1:1"')
    for variable, value, expected in [
        ("KOGD_UPSTREAM", usual.url, ("127.0.0.1", 1)),
        ("KOGD_UPSTREAM_KEY", "a", ("127.0.0.1", 1)),
        ("KOGD_UPSTREAM", other.url, None),
        ("KOGD_HTTP", "127.0.0.1:2", ("127.0.0.1", 2)),
    ]:
        monkeypatch.setenv(variable, value)
        assert for_automatic_daemon(load_settings(), 1).http == expected


def test_a_second_daemon_starts_without_the_http_address_and_takes_it_over_later(kogd, upstreams):
    address = f"127.0.0.1:{free_port()}"
    configure(kogd, upstreams[0].url, f'http = "{address}"')

    async def scenario():
        with (
            contextlib.closing(await launcher.connect()) as first,
            mock.patch.dict(os.environ, KOGD_UPSTREAM_KEY="a"),
            contextlib.closing(await launcher.connect()) as second,
        ):
            assert [(await client.status()).http for client in (first, second)] == [address, None]
            await first.stop()
            while (await second.status()).http is None:
                await asyncio.sleep(0.05)

    run(scenario())
    with urllib.request.urlopen(f"http://{address}/health") as reply:
        assert reply.status == 200

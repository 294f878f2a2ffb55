"""`kogd serve --tp`, and `kogd serve` under torchrun."""

import os
import signal

import psutil
import pytest

from kogd_comm.wire.client import DaemonError
from tests.daemon.harness import PATIENCE_S, Kogd, eventually, has_ended, request
from tests.frontends.zmq.test_namespaces import machines  # noqa: F401

PROMPTS = [
    {
        "prefix": ("def send(sender, weight):\n    return post(sender, weight)\n\n\n",),
        "typed": "def resend(sender, wei",
    },
    {"prefix": ("import os\n\n\ndef size(path):\n",), "typed": "    ", "suffix": "\n\nprint(size('.'))\n"},
    {"prefix": ("for index in range(10):\n",), "typed": "    pr", "temperature": 0.8, "seed": 3},
    {"prefix": ("import os\n",), "typed": "import", "repetition_penalty": 1.5, "frequency_penalty": 0.5},
]


def completions(kogd):
    return [kogd.complete(**prompt, max_tokens=12)[0] for prompt in PROMPTS]


def pids_of(report):
    return [report.worker_pid, *report.workers[0].follower_pids]


@pytest.fixture(scope="module")
def alone(tmp_path_factory, pocket_fim):
    """What one rank completes."""
    kogd = Kogd(tmp_path_factory.mktemp("alone"))
    try:
        kogd.start("serve", "--model", pocket_fim, "--tp", 1)
        kogd.wait_for("ready")
        texts = completions(kogd)
    finally:
        kogd.close()
    assert texts[0].startswith("ght") and all(texts)
    return texts


def test_two_ranks_complete_as_one_and_outlive_nothing(tmp_path, pocket_fim, alone):
    kogd = Kogd(tmp_path, KOGD_TP=2, KOGD_STALL_TIMEOUT="5s", TMPDIR=tmp_path)
    try:
        daemon = kogd.start("serve", "--model", pocket_fim)
        report = kogd.wait_for("ready")
        first = pids_of(report)
        assert report.tp == len(first) == 2 and completions(kogd) == alone
        sockets = [found for pid in first for found in psutil.Process(pid).net_connections()]
        assert sockets and {found.laddr.ip for found in sockets} == {"127.0.0.1"}
        assert [folder.stat().st_mode & 0o777 for folder in tmp_path.glob("kogd-ranks-*")] == [0o700]

        os.kill(first[1], signal.SIGSTOP)
        with pytest.raises(DaemonError, match="a rank gave no answer for 5 s"):
            kogd.complete()
        second = eventually(lambda: (pids := pids_of(kogd.wait_for("ready"))) != first and pids)
        assert all(map(has_ended, first)) and len(list(tmp_path.glob("kogd-ranks-*"))) == 1
        assert kogd.complete(**PROMPTS[0], max_tokens=12)[0] == alone[0]

        async def kill_midway(client):
            async for _ in client.complete(request(prefix=("x = [1, 1, 1, 1,",), typed=" 1,", max_tokens=1000)):
                if not has_ended(second[1]):
                    psutil.Process(second[1]).kill()

        with pytest.raises(DaemonError, match=r"rank 1 died|a rank has ended"):
            kogd.talk(kill_midway)
        third = eventually(lambda: None not in (pids := pids_of(kogd.report())) and pids[0] != second[0] and pids)
        assert all(map(has_ended, second))

        eventually(lambda: psutil.Process(third[1]).num_threads() > 1)  # it has begun to watch its parent
        os.kill(third[1], signal.SIGSTOP)
        daemon.kill()
        eventually(lambda: all(map(has_ended, third)))
    finally:
        kogd.close()


def test_two_hosts_serve_under_torchrun_and_stop_together(machines, pocket_fim, alone):  # noqa: F811
    *hosts, stack = machines
    hosts[1].kogd = Kogd(hosts[1].kogd.home)  # with the engine
    agents = []
    for rank, host in enumerate(hosts):
        host.ip("link set dev lo up")
        place = ["--nnodes", 2, "--node-rank", rank, "--master-addr", "192.0.2.1", "--master-port", 7412]
        serve = ["-m", "kogd", "serve", "--model", pocket_fim]
        agents.append(stack.enter_context(host.start("-m", "torch.distributed.run", *place, *serve)))
        stack.callback(agents[-1].terminate)
    kogd = hosts[0].kogd
    assert kogd.wait_for("ready").tp == 2 and completions(kogd) == alone
    assert not (hosts[1].kogd.home / "run").exists()

    started = [child.pid for agent in agents for child in psutil.Process(agent.pid).children(recursive=True)]
    assert len(started) >= 4 and kogd.run("stop").returncode == 0
    assert [agent.wait(PATIENCE_S) for agent in agents] == [0, 0] and all(map(has_ended, started))

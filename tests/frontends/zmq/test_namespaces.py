"""A real daemon and model on a box, and a laptop without the engine, each in a network namespace made here."""

import contextlib
import os
import re
import subprocess
import sys

import pytest

from tests.daemon.harness import PATIENCE_S, ROOT, Kogd, eventually

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
HOLD = ["sh", "-c", "echo made; exec cat"]  # a namespace lasts as long as a process is in it
NO_ENGINE = "import sys\nsys.modules |= dict.fromkeys(['torch', 'numpy', 'tokenizers', 'jinja2'])\n"


class Machine:
    def __init__(self, holder, kogd):
        self.pid, self.kogd = holder.pid, kogd
        self.inside = ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]

    def ip(self, words):
        subprocess.run([*self.inside, "ip", *words.split()], check=True)

    def start(self, *arguments, **options):
        command = [*self.inside, sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, env=self.kogd.environment, cwd=ROOT, **PIPES | options)

    def run(self, *arguments, stdin=""):
        process = self.start("-m", "kogd", *arguments, stderr=subprocess.PIPE)
        printed, said = process.communicate(stdin, timeout=PATIENCE_S)
        return process.returncode, printed, said


@pytest.fixture
def machines(tmp_path, require_program):
    for program in ("unshare", "nsenter", "ip"):
        require_program(program)
    (tmp_path / "sitecustomize.py").write_text(NO_ENGINE)
    with contextlib.ExitStack() as stack:
        holder = stack.enter_context(subprocess.Popen(["unshare", "--map-root-user", "--net", *HOLD], **PIPES))
        if not holder.stdout.readline():
            give_up = pytest.fail if os.environ.get("KOGD_TEST_REQUIRE_PROGRAMS") else pytest.skip
            give_up("needs a system that lets users make network namespaces")
        box = Machine(holder, Kogd(tmp_path / "box"))
        holder = stack.enter_context(subprocess.Popen([*box.inside, "unshare", "--net", *HOLD], **PIPES))
        holder.stdout.readline()
        laptop = Machine(holder, Kogd(tmp_path / "laptop", PYTHONPATH=tmp_path))
        box.ip(f"link add name cable type veth peer name cable netns {laptop.pid}")
        for number, machine in enumerate((box, laptop), 1):
            machine.ip(f"address add 192.0.2.{number}/24 dev cable")
            machine.ip("link set dev cable up")
        yield box, laptop, stack


def test_a_light_install_joins_completes_and_recovers_from_a_cut_link(machines, pocket_fim, tmp_path):
    box, laptop, stack = machines
    daemon = box.start("-m", "kogd", "serve", "--model", pocket_fim, "--listen", "tcp://192.0.2.1:7411")
    stack.enter_context(daemon)
    stack.callback(daemon.terminate)
    box.kogd.wait_for("ready")

    _, invitation, _ = box.run("keys", "add", "ann")
    status, _, said = laptop.run("keys", "join", stdin=invitation)
    assert status == 0 and "it serves" in said, said
    source = tmp_path / "post.py"
    source.write_text("def send(sender, weight):\n    return post(sender, weight)\n\n\ndef resend(sender, wei")
    status, printed, said = laptop.run("complete", f"{source}:5:23")
    assert status == 0 and printed.startswith("ght"), said

    editor = stack.enter_context(laptop.start("tests/frontends/zmq/laptop.py"))

    def type_in(text):
        print(text, file=editor.stdin, flush=True)
        return editor.stdout.readline()

    def ended_requests():
        return box.kogd.report().activity["requests"]

    assert "tokens" in type_in("before")
    ended = ended_requests()
    box.ip("link set dev cable down")
    assert re.search("stopped answering|cannot reach", type_in("stale"))  # the latter if it has already noticed
    assert "cannot reach" in type_in("offline")
    box.ip("link set dev cable up")
    eventually(lambda: "tokens" in type_in("after"))
    assert ended_requests() == ended + 1

    assert box.run("keys", "revoke", "ann")[0] == 0
    assert "revoked" in type_in("revoked") and ended_requests() == ended + 1

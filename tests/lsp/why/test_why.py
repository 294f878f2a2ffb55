"""`kogd why` in a terminal, beside a real language server."""

import asyncio
import json
import socket
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from kogd_lsp.why import link
from tests.lsp.harness import WAIT_S, Editor

URI = "file:///project/a%1B%5B2J%0A.py"
BEFORE = "first = 1\n" + "x = 1\n" * 20 + "# \x1b[31m\x9b\u202e\ndef f():\n    "


@pytest.fixture(scope="module")
def editor(daemon):
    daemon.says = "return 'unusual\x07'\n\n\ndef other():\n"
    with closing(Editor(daemon.address)) as editor:
        assert "asked for nothing yet" in editor.answer(editor.request("kogd/why", None))["result"]["text"]
        editor.open(URI, BEFORE)
        editor.items(URI, BEFORE)
        yield editor


def why(environment, *flags):
    command = [sys.executable, "-m", "kogd", "why", *flags]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=WAIT_S)


def test_it_tells_what_was_sent_said_and_offered_and_how_long_each_stage_took(editor):
    text = why(editor.environment).stdout
    for expected in (
        "daemon: ready, scripted",
        "a\\x1b[2J\\n.py:24:5  typing",
        "| # \\x1b[31m\\x9b\\u202e\n",
        "|     <CURSOR>",
        "model said  | return 'unusual\\x07'",
        "ended       the block or function ended",
        "suggestion  given to the editor",
        *("context ", "first token ", "writing ", "in all "),
    ):
        assert expected in text
    assert text.replace("\n", "").isprintable()
    assert "first = 1" not in text and "| first = 1" in why(editor.environment, "--full").stdout


def test_no_source_text_lies_on_disk_and_only_the_user_can_read_the_card(editor):
    (card,) = (path for path in editor.home.rglob("*") if path.is_file() and path.suffix != ".lock")
    assert json.loads(card.read_text()).keys() == {"version", "pid", "port", "password"}
    assert [stat.S_IMODE(path.stat().st_mode) for path in (card, card.parent)] == [0o600, 0o700]


@pytest.mark.parametrize("question", [b'{"password": "guess", "count": 9, "full": true}\n', b"GET / HTTP/1.1\r\n\r\n"])
def test_it_says_nothing_to_one_who_lacks_the_card(editor, question):
    (card,) = editor.home.glob("editors/*.json")
    with socket.create_connection(("127.0.0.1", json.loads(card.read_text())["port"]), WAIT_S) as stranger:
        stranger.sendall(question)
        assert stranger.recv(1) == b""


def test_with_no_editor_it_says_what_to_do(editor, tmp_path):
    result = why(editor.environment | {"KOGD_HOME": str(tmp_path)})
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "no editor is running" in result.stderr


def test_the_latest_server_comes_last_and_a_killed_ones_card_is_removed_unused(tmp_path):
    async def ask():
        async with (
            link.answering(tmp_path, lambda count, full: link.WhyReply("latest", 2)),
            link.answering(tmp_path, lambda count, full: link.WhyReply("earlier", 1)),
        ):
            card = next(tmp_path.glob("*.json"))
            card.with_stem(f"{card.stem}-killed").write_bytes(card.read_bytes())
            return await link.ask_all(tmp_path, 1, False)

    assert [answer.text for answer in asyncio.run(ask())] == ["earlier", "latest"]
    assert list(tmp_path.iterdir()) == []

"""How the editor's bytes become messages."""

import asyncio
import json
import os
import pty
import subprocess
import sys
import tty

import pytest
from lsprotocol import converters, types

from kogd_lsp.server import message_reader, stdio, text_changes
from tests.lsp.harness import WAIT_S

BODIES = [b'{"id": 1}', b'{"text": "\r\nContent-Length: 1\r\n\r\n"}', b'{"id": 2}', b"{}"]
STREAM = (
    b"Content-Length: 9\r\n\r\n%b"
    b"Content-Type: any\r\nContent-Length: 35\r\n\r\n%b"
    b"stray line\nContent-Length: 9\r\nContent-Type: any\r\n\r\n%b"
    b"Content-Length: 2\r\n\r\n%b"
    b"Content-Length: 5\r\n\r\ncut"
) % tuple(BODIES)
SPAN = {"start": {"line": 1, "character": 2}, "end": {"line": 3, "character": 4}}


@pytest.mark.parametrize("read_bytes", [1, 7, 1000])
@pytest.mark.parametrize("is_pipe", [True, False])
def test_every_whole_message_is_handled_however_the_stream_is_cut(tmp_path, monkeypatch, read_bytes, is_pipe):
    monkeypatch.setattr(message_reader, "_READ_BYTES", read_bytes)
    if is_pipe:
        descriptor, writer = os.pipe()
        os.write(writer, STREAM)
        os.close(writer)
    else:
        (tmp_path / "input").write_bytes(STREAM)
        descriptor = os.open(tmp_path / "input", os.O_RDONLY)
    bodies = []
    asyncio.run(message_reader.MessageReader(bodies.append).read(descriptor))
    os.close(descriptor)
    assert bodies == BODIES


def test_no_thread_waits_for_input_while_a_message_is_unhandled(tmp_path, monkeypatch):
    events = []

    async def without_thread(read, *arguments):
        events.append("read")
        return read(*arguments)

    monkeypatch.setattr(asyncio, "to_thread", without_thread)
    (tmp_path / "input").write_bytes(STREAM)
    with (tmp_path / "input").open() as file:
        asyncio.run(message_reader.MessageReader(events.append).read(file.fileno()))
    assert events == ["read", *BODIES, "read"]


def framed(*messages):
    bodies = (json.dumps({"jsonrpc": "2.0", **message}).encode() for message in messages)
    return b"".join(b"Content-Length: %d\r\n\r\n%b" % (len(body), body) for body in bodies)


def outcome(home, reader, writer, messages, stdout):
    """The server's exit status and its stderr, although its stdin stays open."""
    os.write(writer, framed({"id": 1, "method": "initialize", "params": {"capabilities": {}}}, *messages))
    command = [sys.executable, "-m", "kogd", "lsp"]
    environment = os.environ | {"KOGD_HOME": str(home), "PYTHONUNBUFFERED": ""}
    ended = subprocess.run(
        command, env=environment, stdin=reader, stdout=stdout, stderr=subprocess.PIPE, timeout=WAIT_S, check=False
    )
    os.close(reader)
    os.close(writer)
    return ended.returncode, ended.stderr


def test_exit_behind_shutdown_ends_a_server_that_reads_in_a_thread(tmp_path):
    """As it does from a terminal, and always on Windows."""
    writer, reader = pty.openpty()
    tty.setraw(reader)
    messages = [{"id": 2, "method": "shutdown"}, {"method": "exit"}]
    assert outcome(tmp_path, reader, writer, messages, subprocess.DEVNULL) == (0, b"")


def test_the_server_ends_quietly_once_nobody_reads_its_output(tmp_path):
    unread, stdout = os.pipe()
    os.close(unread)
    assert outcome(tmp_path, *os.pipe(), [{"id": 2, "method": "kogd/why"}], stdout) == (0, b"")
    os.close(stdout)


def edit(*changes, **fields):
    params = {"textDocument": {"uri": "file:///a.py", "version": 2}, "contentChanges": changes}
    return json.dumps({"jsonrpc": "2.0", "method": "textDocument/didChange", "params": params, **fields}).encode()


def test_an_edit_is_decoded_as_pygls_would():
    body = edit({"range": SPAN, "rangeLength": 3, "text": "😀\r\n"}, {"text": "", "later": 1})
    params = converters.get_converter().structure(json.loads(body)["params"], types.DidChangeTextDocumentParams)
    assert text_changes.decode(body) == text_changes.from_params(params)


@pytest.mark.parametrize(
    ("unread", "is_edit"),
    [
        (edit(), True),
        (edit().replace(b"/", b"\\/"), True),
        (edit(method="notebookDocument/didChange"), True),
        (edit(method="workspace/didChangeConfiguration"), False),
        (edit({"text": '"textDocument/didChange"'}, method="textDocument/didOpen"), False),
    ],
)
def test_an_unread_edit_is_known_by_its_method_alone(unread, is_edit):
    server = stdio.StdioServer(print, print)
    server._input.unread += unread
    assert server.has_unread_edit == is_edit


@pytest.mark.parametrize(
    "body",
    [
        edit({"text": "\ud800"}),
        edit({"range": None, "text": "x"}),
        edit({"range": SPAN | {"end": {"line": -1, "character": 0}}, "text": "x"}),
        edit({"text": "x"}, id=1),
        edit({"text": "x"}, method="textDocument/didOpen"),
        edit({"text": "x"}).replace(b'"x"', b'"\xff"'),
        b"[",
    ],
)
def test_anything_unusual_is_left_to_pygls(body):
    assert text_changes.decode(body) is None

"""How the editor's bytes become messages."""

import asyncio
import json
import os

import pytest
from lsprotocol import converters, types

from kogd_lsp.server import stdio, text_changes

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
    monkeypatch.setattr(stdio, "_READ_BYTES", read_bytes)
    if is_pipe:
        descriptor, writer = os.pipe()
        os.write(writer, STREAM)
        os.close(writer)
    else:
        (tmp_path / "input").write_bytes(STREAM)
        descriptor = os.open(tmp_path / "input", os.O_RDONLY)
    bodies = []
    asyncio.run(stdio.MessageReader(bodies.append).read(descriptor))
    os.close(descriptor)
    assert bodies == BODIES


def edit(*changes, **fields):
    params = {"textDocument": {"uri": "file:///a.py", "version": 2}, "contentChanges": changes}
    return json.dumps({"jsonrpc": "2.0", "method": "textDocument/didChange", "params": params, **fields}).encode()


def test_an_edit_is_decoded_as_pygls_would():
    body = edit({"range": SPAN, "rangeLength": 3, "text": "😀\r\n"}, {"text": "", "later": 1})
    params = converters.get_converter().structure(json.loads(body)["params"], types.DidChangeTextDocumentParams)
    assert text_changes.decode(body) == text_changes.from_params(params)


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

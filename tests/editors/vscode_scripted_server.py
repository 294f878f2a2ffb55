"""A scripted `kogd lsp`, for what the real one does only by chance: late answers, odd text and each state.

It appends every message that it receives to the file that is its first argument.
"""

import json
import sys
from pathlib import Path
from urllib.parse import unquote, urlparse

LINK = "see [this](command:workbench.action.closeAllEditors) $(bug) <b>now</b>"
CAPABILITIES = {"textDocumentSync": {"openClose": True, "change": 2}, "inlineCompletionProvider": {}}


def receive():
    while header := sys.stdin.buffer.readline():
        sys.stdin.buffer.readline()
        yield json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    sys.stdout.buffer.flush()


def line_inserted(line, text):
    start = {"line": line, "character": 0}
    return {"range": {"start": start, "end": start}, "newText": f"{text}\n"}


def prepared_edits(document):
    """A test leaves the next edit for `a.py` in `a.py.edit`."""
    path = Path(unquote(urlparse(document["uri"]).path) + ".edit")
    command = {"title": "", "command": "kogd.nextEditAccepted", "arguments": ["1"]}
    return [{"textDocument": document, "command": command} | json.loads(path.read_text())] if path.exists() else []


def serve(record):
    versions, held = {}, {}
    for message in receive():
        print(json.dumps(message), file=record, flush=True)
        method, params, request = message.get("method"), message.get("params") or {}, message.get("id")
        document = params.get("textDocument", {})
        if "version" in document:
            versions[document["uri"]] = document["version"]

        if method == "initialize":
            send(id=request, result={"capabilities": CAPABILITIES})
        elif method == "initialized":
            send(method="kogd/status", params={"state": "ready", "model": "none"})
        elif method == "textDocument/didOpen" and document["uri"].endswith(".status"):
            send(method="kogd/status", params=json.loads(document["text"]))
        elif method == "textDocument/inlineCompletion":
            send(id=request, result=[])
        elif method == "textDocument/copilotInlineEdit":
            send(id=request, result={"edits": prepared_edits(document)})
        elif method == "kogd/rewrite":
            edits = [line_inserted(0, "import math"), line_inserted(1, "    math.inf")]
            result = {"edits": edits, "version": versions[document["uri"]], "notes": [LINK]}
            if params["instruction"] == "be late":
                held[request] = result
            elif params["instruction"] == "be stale":
                send(id=request, result=result | {"version": result["version"] - 1})
            elif params["instruction"] == "crash":
                sys.exit("scripted crash")
            elif params["instruction"] == "refuse":
                send(id=request, error={"code": -32803, "message": LINK})
            else:
                send(id=request, result=result)
        elif method == "textDocument/didChange" or params.get("id") in held:  # the answer crosses an edit or a cancel
            while held:
                late, result = held.popitem()
                send(id=late, result=result)
        elif method in ("shutdown", "workspace/executeCommand"):
            send(id=request, result=None)
        elif method == "exit":
            return


if __name__ == "__main__":
    with Path(sys.argv[1]).open("a") as record:
        serve(record)

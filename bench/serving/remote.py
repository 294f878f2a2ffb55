"""What a keystroke costs over a slow link: the real `kogd lsp`, client and listener, with a relay between them.

Real Python is retyped key by key. A scripted daemon behind the listener answers at once, which takes the model's time
out, and is always wrong, so that every key needs a request.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import platform
import time
from pathlib import Path
from typing import Any

from bench.harness import BenchmarkError
from bench.harness.daemon import running
from bench.harness.instant_daemon import CONTEXT_BYTES
from bench.harness.keystrokes import Keystroke, retyping
from bench.harness.lsp_client import StdioLspClient
from bench.harness.relay import Relay
from bench.harness.reporting import distribution, scratch_folder
from bench.harness.team_daemon import free_port
from bench.harness.workspaces import write_project
from kogd.config.settings import load_settings
from kogd.frontends.zmq.listener import Listener, Peer
from kogd.keys import KeyStore
from kogd.keys.membership import Membership, save_membership
from kogd_comm.wire.curve import public_key_of
from kogd_comm.wire.messages import Chunk, Complete, Finished, Hello, Request, Welcome

PROJECT_LINES, PROJECT_FILES = 2_000, 200
ANSWER_TIMEOUT_S = 120
INDEXING_S = 3.0
WRONG_TOKENS = ("ξ", "_value", " =", " compute", "(", "first", ",", " second", ")", "\n")

_Json = dict[str, Any]


class AlwaysWrongDaemon:
    def __init__(self, port: int) -> None:
        self.listener = Listener(load_settings({"listen": f"tcp://127.0.0.1:{port}"}), self._answer, lambda _: None)
        self.text_bytes: list[int] = []  # of each request for a suggestion

    def _answer(self, peer: Peer, request: Request) -> None:
        if isinstance(request, Hello):
            self.listener.send(peer, Welcome(id=request.id, model="scripted", context_bytes=CONTEXT_BYTES))
        elif isinstance(request, Complete):
            if request.max_tokens > 0:
                texts = (*request.prefix, request.typed, request.suffix, *(file.text for file in request.files))
                self.text_bytes.append(len("".join(texts).encode()))
            for token in WRONG_TOKENS[: request.max_tokens]:
                self.listener.send(peer, Chunk(id=request.id, text=token))
            counts: _Json = {"prompt_tokens": 0, "cached_tokens": 0, "output_tokens": 0}
            self.listener.send(peer, Finished(id=request.id, reason="stop", first_token_ms=0, decode_ms=0, **counts))


def press(server: StdioLspClient, uri: str, edit: Keystroke) -> float:
    """Milliseconds from the edit to the answer."""
    began_s = time.perf_counter()
    server.change(uri, edit.start, edit.end, edit.text)
    server.suggestion(uri, edit.cursor)
    return (time.perf_counter() - began_s) * 1000


async def type_through(
    server: StdioLspClient, path: Path, daemon: AlwaysWrongDaemon, relay: Relay, arguments: argparse.Namespace
) -> _Json:
    text = path.read_text(encoding="utf-8")
    await asyncio.to_thread(server.initialize, {}, path.parent.as_uri())
    await asyncio.to_thread(server.open, path.as_uri(), text)
    await asyncio.sleep(INDEXING_S)
    keys: list[dict[str, float]] = []
    jumps: list[dict[str, float]] = []
    for edit in itertools.islice(retyping(text, arguments.seed), arguments.keys):
        relay.turns.clear()
        daemon.text_bytes.clear()
        answer_ms = await asyncio.to_thread(press, server, path.as_uri(), edit)
        await asyncio.sleep(arguments.key_ms / 1000)  # what follows the answer, such as a `Cancel`, counts too
        if daemon.text_bytes:
            sent, received = relay.byte_count("up"), relay.byte_count("down")
            figures = {"answer_ms": answer_ms, "bytes": sent + received, "bytes_sent": sent}
            (keys if edit.text else jumps).append(figures | {"bytes_of_text": daemon.text_bytes[0]})
    if not keys:
        raise BenchmarkError("no key needed a request; raise --keys")
    return {
        "keys": len(keys),
        "keystroke": _summary(keys),
        "keys_under_2_kb": sum(key["bytes"] < 2000 for key in keys),
        "keys_under_two_round_trips": sum(key["answer_ms"] < 2 * arguments.round_trip_ms for key in keys),
        "jumps": len(jumps),
        "jump_to_another_function": _summary(jumps) if jumps else None,
    }


async def measure(arguments: argparse.Namespace, folder: Path) -> _Json:
    for name in [name for name in os.environ if name.startswith("KOGD_")]:
        del os.environ[name]
    os.environ.update(KOGD_HOME=str(folder), KOGD_ANCHOR=str(arguments.anchor).lower())
    path = write_project(folder / "project", PROJECT_LINES, PROJECT_FILES)
    port = free_port()
    daemon, relay = AlwaysWrongDaemon(port), Relay(port, arguments.round_trip_ms / 1000, arguments.mbit_per_s * 1e6)
    address, store = await relay.start(), KeyStore()
    daemon_key = public_key_of(store.secret_key())
    save_membership(Membership(user="bench", address=address, daemon_key=daemon_key, secret_key=store.add_key("bench")))
    server = StdioLspClient({**os.environ, "KOGD_CONNECT": address}, ANSWER_TIMEOUT_S)
    with contextlib.closing(daemon.listener), contextlib.closing(relay), running(server.process):
        return {
            "method": "real language server and listener, scripted answers; bytes are TCP payload, both ways",
            "machine": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
            "round_trip_ms": arguments.round_trip_ms,
            "mbit_per_s": arguments.mbit_per_s,
            "anchor": arguments.anchor,
            **await type_through(server, path, daemon, relay, arguments),
        }


def _summary(rows: list[dict[str, float]]) -> _Json:
    return {name: distribution((row[name] for row in rows), 95) for name in rows[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keys", type=int, default=400)
    parser.add_argument("--key-ms", type=float, default=30, help="idle time after each answer (default: %(default)s)")
    parser.add_argument("--round-trip-ms", type=float, default=40)
    parser.add_argument("--mbit-per-s", type=float, default=5)
    parser.add_argument("--no-anchor", dest="anchor", action="store_false")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="print the object on one line")
    arguments = parser.parse_args()
    if arguments.keys < 1 or arguments.mbit_per_s <= 0 or min(arguments.key_ms, arguments.round_trip_ms) < 0:
        parser.error("give at least one key, a rate above 0, and times of 0 or more")
    with scratch_folder() as folder:
        print(json.dumps(asyncio.run(measure(arguments, folder)), indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()

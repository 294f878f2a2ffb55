"""How much of what is offered as the next edit is right, on the changes between two releases of real packages.

Each file's hunks are made one by one, and kogd is asked after each. An offer is right if the later release makes that
very change: every token that it removes or adds brings the file one token nearer to that release. After the file's last
hunk, only an edit that another file still needs is right. Nothing is accepted or rejected, so an offer that outlasts a
hunk counts again. Releases do not record the order of their edits, and `--shuffle` tries another.
"""

import argparse
import asyncio
import contextlib
import json
import random
import statistics
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from bench.harness.daemon import private_environment, running, start_daemon, wait_until_ready
from bench.harness.editing import EditingSession
from bench.harness.reporting import scratch_folder
from bench.quality.releases import PINNED, FileChange, changed_files, fetched
from kogd_comm.wire.client import DaemonClient
from kogd_lsp.connection import DaemonConnection
from kogd_lsp.context.workspace import Workspace
from kogd_lsp.documents.document import Position
from kogd_lsp.next_edit.hunks import TOKEN, applied, common_ends
from kogd_lsp.next_edit.model import DaemonEditModel
from kogd_lsp.next_edit.predictor import Prediction
from kogd_lsp.next_edit.query import EditModel
from kogd_lsp.preferences import Preferences

MOST_HUNKS = 40  # of one file, so that a few mechanical changes do not make up the whole figure


@dataclass(frozen=True)
class Case:
    package: str
    path: str
    is_finished: bool
    time_ms: float
    reason: str = ""  # empty if nothing was offered
    place: str = ""
    old_line: str = ""
    new_line: str = ""
    is_right: bool = False


def token_distance(one: Sequence[str], other: Sequence[str]) -> int:
    """How many tokens must be removed or added to turn some lines into others. Blanks do not count."""
    head, tail = common_ends(one, other)
    texts = ("".join(lines[head : len(lines) - tail]) for lines in (one, other))
    tokens, others = ([token for token in TOKEN.findall(text) if not token.isspace()] for text in texts)
    places: dict[str, int] = {}
    for index, token in enumerate(tokens):
        places[token] = places.get(token, 0) | 1 << index
    row = everywhere = (1 << len(tokens)) - 1  # the longest common subsequence, with a bit for each column
    for token in others:
        matches = row & places.get(token, 0)
        row = (row + matches | row - matches) & everywhere
    common = len(tokens) - row.bit_count()
    return len(tokens) + len(others) - 2 * common


def is_right(lines: Sequence[str], edited: Sequence[str], released: Sequence[str]) -> bool:
    size = token_distance(lines, edited)
    return size > 0 and token_distance(lines, released) == size + token_distance(edited, released)


class Replay:
    def __init__(self, package: str, old_root: Path, new_root: Path, model: EditModel | None) -> None:
        self._package, self._root, self._model = package, old_root, model
        self._workspace = Workspace(old_root, Preferences())
        self.changes = {change.path: change for change in changed_files(old_root, new_root)}

    async def cases(self, change: FileChange, shuffle: random.Random | None) -> AsyncIterator[Case]:
        hunks = list(change.hunks())
        if shuffle:
            shuffle.shuffle(hunks)
        with contextlib.closing(EditingSession(self._workspace, self._model)) as session:
            source = session.open(change.path, "".join(change.old))
            for number, hunk in enumerate(hunks[:MOST_HUNKS]):
                growth = sum(len(new) - stop + first for first, stop, new in hunks[:number] if first < hunk.first)
                start, end = Position(hunk.first + growth, 0), Position(hunk.stop + growth, 0)
                session.edit(source, start, end, "".join(hunk.new))
                started_s = time.perf_counter()
                prediction = await session.predict(source)
                time_ms = (time.perf_counter() - started_s) * 1000
                judged = self._judged(prediction) if prediction else {}
                yield Case(self._package, source.path, number == len(hunks) - 1, time_ms, **judged)

    def _judged(self, prediction: Prediction) -> dict[str, Any]:
        file, hunk = prediction.file, prediction.hunk
        edited, change = applied(file.lines, [hunk]), self.changes.get(file.location)
        return {
            "reason": prediction.record.reasons[0],
            "place": f"{file.location.relative_to(self._root)}:{hunk.start.line + 1}",
            "old_line": "".join(file.lines[hunk.start.line : hunk.end.line + 1]),
            "new_line": "".join(edited[hunk.start.line : hunk.new_end.line + 1]),
            "is_right": change is not None and is_right(file.lines, edited, change.new),
        }


async def replay_all(arguments: argparse.Namespace, model: EditModel | None) -> list[Case]:
    pairs = [(old.name, old.resolve(), new.resolve()) for old, new in arguments.pair]
    for client, name, old, new in [] if pairs else PINNED[arguments.set]:
        cache = arguments.cache.resolve()
        pairs.append((name, fetched(client, name, old, cache), fetched(client, name, new, cache)))
    cases: list[Case] = []
    for name, old_root, new_root in tqdm(pairs, disable=None):
        replay, seeded = Replay(name, old_root, new_root, model), random.Random(arguments.seed)
        changes = list(replay.changes.values())
        for change in seeded.sample(changes, min(arguments.files, len(changes))):
            cases += [case async for case in replay.cases(change, seeded if arguments.shuffle else None)]
    return cases


async def replay_with_model(arguments: argparse.Namespace, home: Path) -> list[Case]:
    """In a daemon of its own, which loads no other model."""
    environment = private_environment(home)
    address = environment["KOGD_CONNECT"]
    model_flags = {"model": arguments.edit_model, "edit-model": arguments.edit_model}
    if arguments.upstream:
        model_flags = {
            "model": "none",
            "edit-model": f"upstream:{arguments.edit_model}",
            "upstream": arguments.upstream,
        }
    daemon = start_daemon(environment | {"KOGD_EDIT_FORMAT": arguments.edit_format}, model_flags)

    async def connect() -> DaemonClient:
        return DaemonClient(address)

    with running(daemon), contextlib.closing(DaemonConnection(connect)) as connection:
        await wait_until_ready(daemon, address)
        client, _ = await connection.link()
        await client.hello(purpose="edit")
        return await replay_all(arguments, DaemonEditModel(connection))


def score(cases: Sequence[Case]) -> dict[str, float | None]:
    offers = [case for case in cases if case.reason]
    distinct = {(case.package, case.place, case.new_line): case.is_right for case in offers}
    finished = [case for case in cases if case.is_finished]
    return {
        "cases": len(cases),
        "offers": len(offers),
        "offered_percent": _percent([bool(case.reason) for case in cases]),
        "right_percent": _percent([case.is_right for case in offers]),
        "distinct_right_percent": _percent(list(distinct.values())),
        "finished_without_wrong_offer_percent": _percent([case.is_right or not case.reason for case in finished]),
        "median_ms": round(statistics.median(case.time_ms for case in cases), 2) if cases else None,
    }


def _percent(truths: Sequence[bool]) -> float | None:
    return round(100 * sum(truths) / len(truths), 1) if truths else None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--set", choices=PINNED, default="held-out", help="which pinned releases to fetch, with pip and npm")
    add("--cache", type=Path, default=Path("releases"), help="the folder that keeps them")
    add("--pair", nargs=2, type=Path, action="append", default=[], metavar=("OLD", "NEW"), help="your own folders")
    add("--edit-model", help="ask this model wherever the rules are silent")
    add("--edit-format", default="auto", help="that model's format, where its name does not tell")
    add("--upstream", metavar="URL", help="the server that has that model, if it is not to be loaded here")
    add("--files", type=int, default=60, help="the most changed files to take from one package")
    add("--shuffle", action="store_true", help="make each file's hunks in a random order, and not from the top")
    add("--seed", type=int, default=0)
    add("--offers", type=Path, help="write every offer to this file, as JSON lines")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    with scratch_folder() as home:
        cases = asyncio.run(replay_with_model(arguments, home) if arguments.edit_model else replay_all(arguments, None))
    if arguments.offers:
        arguments.offers.write_text("".join(json.dumps(asdict(case)) + "\n" for case in cases if case.reason), "utf-8")
    for package in dict.fromkeys(case.package for case in cases):
        print(json.dumps({"package": package} | score([case for case in cases if case.package == package])))
    print(json.dumps({"package": "all"} | score(cases)))


if __name__ == "__main__":
    main()

"""A team on one daemon: several users' total speed, typists' waits, and a keystroke during a refactor.

This is a replay, as in latency.py, but over TCP and with drafting on. It fails if an answer is not the forced text.
Prints one JSON object.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

from bench.harness.daemon import running
from bench.harness.replay.editor import Editor
from bench.harness.replay.mailbox import Mailbox
from bench.harness.replay.options import daemon_flags, measure_in_model_folder, parse_for_typists
from bench.harness.replay.script import Script
from bench.harness.team_daemon import Box, serving_folder
from bench.serving.streams import CONTEXT_TOKENS, Streams
from bench.serving.typists import TYPING_MODEL, Person, keys_of, keys_within, summary, type_together
from kogd.prompts.tokenizer import Tokenizer
from kogd_comm.wire.messages import Report, Welcome

_ANSWER_TIMEOUT_S = 60
_LEAST_SECONDS = 4  # a typist may think for three


def measure(arguments: argparse.Namespace, folder: Path) -> dict[str, Any]:
    started_at_s = time.perf_counter()
    flags = daemon_flags(arguments) | {"refactor-model": str(folder)}
    result: dict[str, Any] = {"method": "replay on random weights", "model": arguments.model.resolve().name}

    def note(**figures: object) -> None:
        """A later failure, or a time limit, does not lose what has been measured."""
        result.update(figures)
        print(f"{time.perf_counter() - started_at_s:5.1f} s: {json.dumps(figures)}", file=sys.stderr, flush=True)

    with contextlib.ExitStack() as stack:
        box = stack.enter_context(serving_folder(folder, max(arguments.users, arguments.typists, 2), flags, {}))
        note(backend=box.report.backend, dtype=box.report.dtype, quantize=box.report.quantize)
        people = [_person(box, user, stack) for user in range(arguments.typists)]
        tokenizer = Tokenizer.load(folder)
        streams, script = Streams(box, tokenizer), Script(tokenizer, arguments.context, _ask(box)[0].context_bytes)
        for user, person in enumerate(people):  # each server connects at its first key
            person.editor.initialize()
            person.type([next(keys_of(script, user))], is_brisk=True)
        note(card=people[0].mailbox.take_record(_ANSWER_TIMEOUT_S).card)

        speeds = asyncio.run(streams.throughput(arguments.users, arguments.tokens))
        note(throughput={"users": arguments.users, "context": CONTEXT_TOKENS, "tokens": arguments.tokens} | speeds)

        def type_alone() -> list[float]:
            return people[0].type(lone_keys.pop(), is_brisk=True)

        lone_keys = [list(itertools.islice(keys_of(script, 0), arguments.keys)) for _ in range(2)]
        note(lone_typist=(lone := summary(type_alone())) | {"context": arguments.context})

        keys = [keys_within(keys_of(script, user), arguments.seconds) for user in range(arguments.typists)]
        crowd = summary(type_together(people, keys))
        conditions = {"typists": arguments.typists, "seconds": arguments.seconds, "typing_model": TYPING_MODEL}
        note(typists=crowd | _ratios(crowd, lone) | conditions)

        times_ms, tokens_per_s = asyncio.run(streams.refactor_during(1, arguments.refactor_tokens, type_alone))
        beside = summary(times_ms)
        note(during_refactor=beside | _ratios(beside, lone) | {"refactor_tokens_per_s": tokens_per_s})
        activity = _ask(box)[1].activity
        note(daemon={name: round(value, 2) for name, value in activity.items() if name.endswith(("pass", "yields"))})
    return result


def _person(box: Box, user: int, stack: contextlib.ExitStack) -> Person:
    editor = Editor(box.laptop(user), _ANSWER_TIMEOUT_S)
    stack.enter_context(running(editor.server.process))
    return Person(editor, Mailbox(box.folder, box.users[user]))


def _ask(box: Box) -> tuple[Welcome, Report]:
    async def ask() -> tuple[Welcome, Report]:
        with contextlib.closing(box.client(0)) as client:
            return await client.hello(), await client.status()

    return asyncio.run(ask())


def _ratios(figures: dict[str, float], lone: dict[str, float]) -> dict[str, float]:
    return {f"{name}_ratio": round(figures[f"{name}_ms"] / lone[f"{name}_ms"], 2) for name in ("median", "p95")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=8, help="who ask for a long answer at once (default: %(default)s)")
    parser.add_argument("--tokens", type=int, default=384, help="in each of those answers (default: %(default)s)")
    parser.add_argument("--typists", type=int, default=10, help="who type at once (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=15, help="for which they type (default: %(default)s)")
    parser.add_argument("--keys", type=int, default=60, help="typed alone, and during refactors (default: %(default)s)")
    parser.add_argument("--refactor-tokens", type=int, default=1500, help="in each refactor (default: %(default)s)")
    arguments = parse_for_typists(parser)
    if min(arguments.users, arguments.tokens, arguments.typists, arguments.keys - 1, arguments.refactor_tokens) < 1:
        parser.error("give at least two keys, and at least one of everything else")
    if arguments.seconds < _LEAST_SECONDS:
        parser.error(f"--seconds must be at least {_LEAST_SECONDS}")
    print(json.dumps(measure_in_model_folder(measure, arguments)))


if __name__ == "__main__":
    main()

"""A team on one daemon: total throughput, the latency of several typists, and latency during a refactor.

This is a replay, as in latency.py, but over TCP and with speculative decoding. It fails if an answer is not the
forced text. Prints one JSON object.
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
from bench.harness.replay.editor import ReplayEditor
from bench.harness.replay.mailbox import Mailbox
from bench.harness.replay.options import daemon_flags, measure_in_model_folder, parse_for_typists
from bench.harness.replay.script import ReplayScript
from bench.harness.team_daemon import TeamDaemon, serving_folder
from bench.serving.streams import CONTEXT_TOKENS, LongGenerations
from bench.serving.typists import TYPING_MODEL, TeamTypist, keys_of, keys_within, summary, type_together
from kogd.prompts.tokenizer import Tokenizer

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
        team = stack.enter_context(serving_folder(folder, max(arguments.users, arguments.typists, 2), flags, {}))
        note(backend=team.report.backend, dtype=team.report.dtype, quantize=team.report.quantize)
        typists = [_typist(team, user, stack) for user in range(arguments.typists)]
        tokenizer = Tokenizer.load(folder)
        streams = LongGenerations(team, tokenizer)
        script = ReplayScript(tokenizer, arguments.context, team.welcome.context_bytes)
        for user, typist in enumerate(typists):  # each server connects at its first key
            typist.editor.initialize()
            typist.type([next(keys_of(script, user))], skip_pauses=True)
        note(card=typists[0].mailbox.take_record(_ANSWER_TIMEOUT_S).card)

        speeds = asyncio.run(streams.throughput(arguments.users, arguments.tokens))
        note(throughput={"users": arguments.users, "context": CONTEXT_TOKENS, "tokens": arguments.tokens} | speeds)

        def type_alone() -> list[float]:
            return typists[0].type(lone_keys.pop(), skip_pauses=True)

        lone_keys = [list(itertools.islice(keys_of(script, 0), arguments.keys)) for _ in range(2)]
        note(lone_typist=(lone := summary(type_alone())) | {"context": arguments.context})

        keys = [keys_within(keys_of(script, user), arguments.seconds) for user in range(arguments.typists)]
        together = summary(type_together(typists, keys))
        conditions = {"typists": arguments.typists, "seconds": arguments.seconds, "typing_model": TYPING_MODEL}
        note(typists=together | _ratios(together, lone) | conditions)

        times_ms, tokens_per_s = asyncio.run(streams.refactor_during(1, arguments.refactor_tokens, type_alone))
        beside = summary(times_ms)
        note(during_refactor=beside | _ratios(beside, lone) | {"refactor_tokens_per_s": tokens_per_s})
        activity = asyncio.run(_activity(team))
        note(daemon={name: round(value, 2) for name, value in activity.items() if name.endswith(("pass", "yields"))})
    return result


def _typist(team: TeamDaemon, user: int, stack: contextlib.ExitStack) -> TeamTypist:
    editor = ReplayEditor(team.laptop(user), _ANSWER_TIMEOUT_S)
    stack.enter_context(running(editor.server.process))
    return TeamTypist(editor, Mailbox(team.folder, team.users[user]))


async def _activity(team: TeamDaemon) -> dict[str, float]:
    with contextlib.closing(team.client(0)) as client:
        return (await client.status()).activity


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

"""The speed-up from speculative decoding, on real rewrites by `kogd refactor` and on completions of function bodies.

This is a replay through the real daemon and worker: the weights are random, and each sampled token is replaced by the
next one of the real text, which the proposer cannot see. `bench.serving.speculation_cases` makes the cases.
"""

import argparse
import asyncio
import contextlib
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.harness import BenchmarkError
from bench.harness.daemon import replay_environment, running, start_daemon, wait_until_ready
from bench.harness.replay.mailbox import ForcedOutput, GenerationRecord, Mailbox
from bench.harness.replay.options import add_model_options, daemon_flags, measure_in_model_folder
from bench.harness.speculation.cases import SpeculationCase, cases_path, read_cases
from bench.harness.speculation.exchanges import (
    INSTRUCTION,
    Exchange,
    body_exchange,
    complete_body,
    prompts_of,
    rewrite_exchange,
    write_files,
)
from bench.harness.speculation.figures import check, summarize
from kogd.prompts.builder import PromptBuilder
from kogd_comm.wire.client import DaemonClient

RECORD_TIMEOUT_S = 20
WARM_UP = SpeculationCase(
    "the warm-up", "sums.py", "def add(a, b):\n    return a + b\n\n\ndef plus(a, b):\n    ", 6, "return a + b"
)

_Json = dict[str, Any]


class SpeculationReplay:
    """One request decodes at a time."""

    def __init__(self, folder: Path, environment: dict[str, str], prompts: PromptBuilder, client: DaemonClient) -> None:
        self._folder, self._environment, self._prompts, self._client = folder, environment, prompts, client
        self._mailbox = Mailbox(folder)

    async def warm_up(self) -> GenerationRecord:
        (exchange,) = await self._body_exchanges([WARM_UP], "warm-up")
        return (await self._complete(exchange, draft=True))[0]

    async def rewrites(self, cases: Sequence[SpeculationCase], plain_count: int | None) -> _Json:
        welcome, files = await self._client.hello(purpose="refactor"), write_files(cases, self._folder / "rewrites")
        exchanges = [
            await rewrite_exchange(case, file, self._prompts, welcome) for case, file in zip(cases, files, strict=True)
        ]
        drafted, delivered = await self._refactor(exchanges, draft=True)
        plain, _ = await self._refactor(exchanges[:plain_count], draft=False)
        return summarize(exchanges, drafted, plain, delivered)

    async def bodies(self, cases: Sequence[SpeculationCase]) -> _Json:
        """Each runs with drafts and then without, so that a drift in the machine's speed affects both alike."""
        exchanges = await self._body_exchanges(cases, "bodies")
        drafted, plain, delivered = [], [], 0
        for exchange in exchanges:
            record, suggestion = await self._complete(exchange, draft=True)
            plain_record, plain_suggestion = await self._complete(exchange, draft=False)
            if suggestion != plain_suggestion:
                raise BenchmarkError(f"drafting changed the suggestion for {exchange.case.name}")
            drafted.append(record)
            plain.append(plain_record)
            delivered += suggestion == exchange.case.answer
        return summarize(exchanges, drafted, plain, delivered)

    async def _body_exchanges(self, cases: Sequence[SpeculationCase], name: str) -> list[Exchange]:
        welcome, files = await self._client.hello(), write_files(cases, self._folder / name)
        return [
            await body_exchange(case, file, self._prompts, welcome) for case, file in zip(cases, files, strict=True)
        ]

    async def _complete(self, exchange: Exchange, *, draft: bool) -> tuple[GenerationRecord, str]:
        self._mailbox.post_answers([ForcedOutput(exchange.answer_ids, draft)])
        suggestion = await complete_body(exchange.case, exchange.file, self._client)
        record = self._mailbox.take_record(RECORD_TIMEOUT_S)
        check(exchange, record, drafted=draft, may_stop_early=True)
        return record, suggestion

    async def _refactor(self, exchanges: Sequence[Exchange], *, draft: bool) -> tuple[list[GenerationRecord], int]:
        """Also counts the rewrites that reach their files as written. Validation rejects or repairs some."""
        self._mailbox.post_answers([ForcedOutput(each.answer_ids, draft) for each in exchanges])
        targets = [f"{each.file}:{each.case.line}" for each in exchanges]
        command = [sys.executable, "-m", "kogd", "refactor", *targets, INSTRUCTION, "--write"]
        process = await asyncio.create_subprocess_exec(
            *command, env=self._environment, stdout=asyncio.subprocess.DEVNULL, stderr=asyncio.subprocess.PIPE
        )
        _, errors = await process.communicate()
        records, delivered = [], 0
        for exchange in exchanges:
            try:
                records.append(self._mailbox.take_record(RECORD_TIMEOUT_S))
                check(exchange, records[-1], drafted=draft, may_stop_early=False)
            except BenchmarkError:
                sys.stderr.buffer.write(errors)
                raise
            delivered += "".join(exchange.case.answer.split()) in "".join(exchange.file.read_text("utf-8").split())
            exchange.file.write_bytes(exchange.case.text.encode())
        return records, delivered


async def measure(arguments: argparse.Namespace, folder: Path) -> _Json:
    started_at_s, cases = time.perf_counter(), read_cases(arguments.data)
    environment = replay_environment(folder)
    daemon = start_daemon(environment, daemon_flags(arguments) | {"model": str(folder), "refactor-model": str(folder)})
    with running(daemon), contextlib.closing(DaemonClient(environment["KOGD_CONNECT"])) as client:
        replay = SpeculationReplay(folder, environment, prompts_of(folder), client)
        _, report = await wait_until_ready(daemon, client.address)
        result = {
            "method": "replay on random weights",
            "model": arguments.model.resolve().name,
            "card": (await replay.warm_up()).card,
            "backend": report.backend,
            "dtype": report.dtype,
            "quantize": arguments.quantize,
            "start_up_s": round(time.perf_counter() - started_at_s, 1),
        }
        if arguments.only != "bodies":
            result["rewrites"] = await replay.rewrites(cases.rewrites[: arguments.cases], arguments.plain_rewrites)
        if arguments.only != "rewrites":
            result["bodies"] = await replay.bodies(cases.bodies[: arguments.cases])
    return result


def describe(result: _Json) -> str:
    kinds = {kind: result[kind] for kind in ("rewrites", "bodies") if kind in result}
    columns = [each | {"without_drafting": each["without_drafting"]["tokens_per_s"]} for each in kinds.values()]
    return "\n".join(
        [
            "{model} on {card}, {backend}, {dtype}: {method}\n".format(**result),
            " " * 26 + "".join(f"{kind:>12}" for kind in kinds),
            *(
                f"{name.replace('_', ' '):<26}" + "".join(f"{each[name]:>12}" for each in columns)
                for name in columns[0]
            ),
        ]
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    parser.add_argument(
        "--data", type=Path, default=cases_path("reported"), help="from bench.serving.speculation_cases"
    )
    parser.add_argument("--only", choices=["rewrites", "bodies"])
    parser.add_argument("--cases", type=int, metavar="N", help="the first N of each kind (default: all)")
    parser.add_argument(
        "--plain-rewrites", type=int, metavar="N", help="how many also run without drafts (default: all)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    if any(count is not None and count < 1 for count in (arguments.cases, arguments.plain_rewrites)):
        parser.error("--cases and --plain-rewrites must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    result = measure_in_model_folder(lambda *given: asyncio.run(measure(*given)), arguments)
    print(json.dumps(result) if arguments.json else describe(result))


if __name__ == "__main__":
    main()

"""Edit-to-answer latency at an LSP client, through the real language server, daemon and worker.

This is a replay: the weights are random, and each sampled token is replaced by the next one of a real function. The
whole computation runs, so the times hold for a trained model of the same config. Speculative decoding is off.
"""

import argparse
import asyncio
import itertools
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.daemon import replay_environment, running, start_daemon, wait_until_ready
from bench.harness.replay.editor import ReplayEditor
from bench.harness.replay.mailbox import Mailbox
from bench.harness.replay.measurement import LatencySample, LatencyTypist
from bench.harness.replay.options import daemon_flags, measure_in_model_folder, parse_for_typists
from bench.harness.replay.script import FUNCTION_TOKENS, SUFFIX_TOKENS, ReplayScript
from kogd.prompts.tokenizer import Tokenizer

ANSWER_TIMEOUT_S = 120

_Json = dict[str, Any]


def measure(arguments: argparse.Namespace, folder: Path) -> _Json:
    started_at_s = time.perf_counter()
    environment = replay_environment(folder) | {"KOGD_DRAFTING": "false"}
    daemon = start_daemon(environment, daemon_flags(arguments) | {"model": str(folder)})
    with running(daemon), running((editor := ReplayEditor(environment, ANSWER_TIMEOUT_S)).server.process):
        tokenizer = Tokenizer.load(folder)
        editor.initialize()
        welcome, report = asyncio.run(wait_until_ready(daemon, environment["KOGD_CONNECT"]))
        start_up_s = time.perf_counter() - started_at_s

        script = ReplayScript(tokenizer, arguments.context, welcome.context_bytes)
        typist = LatencyTypist(editor, script, Mailbox(folder), arguments.pause_ms / 1000)
        first = typist.cold()  # pays for whatever is set up on first use, so it is reported apart
        warm = list(itertools.islice(typist.warm(), arguments.requests))
        cold = [typist.cold() for _ in range(arguments.cold_requests)]
        server_peak_mb = editor.server.peak_memory_mb()

    return {
        "method": "replay on random weights",
        "model": arguments.model.resolve().name,
        "card": first.record.card,
        "backend": report.backend,
        "dtype": report.dtype,
        "quantize": arguments.quantize,
        "context": arguments.context,
        "suffix_tokens": SUFFIX_TOKENS,
        "function_tokens": FUNCTION_TOKENS,
        "pause_ms": arguments.pause_ms,
        "start_up_s": round(start_up_s, 1),
        "first_request_ms": round(first.times_ms["edit_to_answer_ms"], 2),
        "warm": summarize(warm),
        "cold": summarize(cold),
        "language_server_peak_mb": server_peak_mb,
        "gpu_memory_mb": {name: round(size / 1e6) for name, size in cold[-1].record.gpu_memory_bytes.items()},
    }


def summarize(samples: list[LatencySample]) -> _Json:
    def percentile(rows: list[dict[str, Any]], rank: int) -> dict[str, float]:
        return {name: round(float(np.percentile([row[name] for row in rows], rank)), 2) for name in rows[0]}

    times, steps = [sample.times_ms for sample in samples], [sample.steps_ms for sample in samples]
    return {
        "requests": len(samples),
        "median": percentile(times, 50),
        "p99": percentile(times, 99),
        "median_steps_ms": percentile(steps, 50),
        "p99_steps_ms": percentile(steps, 99),
        "median_tokens": percentile([sample.tokens for sample in samples], 50),
    }


def describe(result: _Json) -> str:
    def row(name: str, median: str, p99: str) -> str:
        figures = (result[kind][column][name] for kind in ("warm", "cold") for column in (median, p99))
        return f"{name.removesuffix('_ms').replace('_', ' '):<20}" + "".join(f"{value:>13.2f}" for value in figures)

    warm, cold = result["warm"], result["cold"]
    weights = f", weights quantised to {result['quantize']}" if result["quantize"] else ""
    memory_mb = {"language server's peak": result["language_server_peak_mb"], **result["gpu_memory_mb"]}
    return "\n".join(
        [
            "{model} on {card}, {backend}, {dtype}{weights}: {method}".format(weights=weights, **result),
            "{context} tokens of context, {suffix_tokens} after the cursor; ".format(**result)
            + f"{result['function_tokens']} of function; {warm['requests']} warm and {cold['requests']} cold requests",
            f"\n{'Milliseconds':<20}{'warm median':>13}{'warm p99':>13}{'cold median':>13}{'cold p99':>13}",
            *(row(name, "median", "p99") for name in warm["median"]),
            "\nSteps",
            *(row(name, "median_steps_ms", "p99_steps_ms") for name in warm["median_steps_ms"]),
            "\nMemory in MB: " + ", ".join(f"{name.replace('_', ' ')} {size}" for name, size in memory_mb.items()),
        ]
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=200, help="with the context cached (default: %(default)s)")
    parser.add_argument("--cold-requests", type=int, default=40, help="with nothing cached (default: %(default)s)")
    parser.add_argument("--pause-ms", type=float, default=20, help="idle time before each key (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parse_for_typists(parser)
    if min(arguments.requests, arguments.cold_requests) < 1 or arguments.pause_ms < 0:
        parser.error("give at least one request of each kind, and a pause of 0 or more")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    result = measure_in_model_folder(measure, arguments)
    print(json.dumps(result) if arguments.json else describe(result))


if __name__ == "__main__":
    main()

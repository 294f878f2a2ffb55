"""The time of a forward pass with 0 to 7 draft tokens, relative to one with none.

It prints them beside the costs that the engine measured, far more briefly, as it started.

The weights are random, which does not affect the times.
"""

import argparse
import json
import random
import statistics
import sys
import time

from bench.harness.random_model import add_core_options, core_from_options
from kogd_engine import EngineError
from kogd_engine.core import CoreRequest
from kogd_engine.decoding.proposer import NgramProposer
from kogd_engine.native_core import NativeCore
from kogd_kernels.layout import MAX_ROWS

PASSES_IN_A_TURN = 8  # the draft counts alternate, so that a drift in the machine's speed affects all alike


def pass_times_s(core: NativeCore, prompt: list[int], drafts: int) -> list[float]:
    answer = random.Random(drafts).choices(prompt, k=2 * PASSES_IN_A_TURN * (drafts + 1))
    seq = core.add_request(CoreRequest(prompt, len(answer), forced_ids=answer))
    seq.proposer = NgramProposer.foretelling(prompt[-1], answer, drafts)
    times_s: list[float] = []
    while not core.is_idle:
        started_at_s = time.perf_counter()
        step = core.step()
        is_first_pass = seq.total_tokens - len(prompt) == len(step.tokens.get(seq, ()))  # which also sets things up
        if step.rows == drafts + 1 and not is_first_pass:
            times_s.append(time.perf_counter() - started_at_s)
        if len(times_s) == PASSES_IN_A_TURN:
            core.abort(seq)
    return times_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_core_options(parser)
    parser.add_argument("--context", type=int, default=1024, help="default: %(default)s")
    parser.add_argument("--turns", type=int, default=5, help="default: %(default)s")
    arguments = parser.parse_args()
    if min(arguments.context, arguments.turns) < 1:
        parser.error("--context and --turns must be at least 1")
    try:
        core = core_from_options(arguments)
        prompt = random.Random(0).choices(range(core.info.vocabulary_size), k=arguments.context)
        times_s: list[list[float]] = [[] for _ in range(min(MAX_ROWS, core.info.max_rows))]
        for _ in range(arguments.turns):
            for drafts, times in enumerate(times_s):
                times += pass_times_s(core, prompt, drafts)
    except EngineError as error:
        sys.exit(f"speculation_costs: {error}")
    medians_s = [statistics.median(times) for times in times_s]
    costs = [round(median_s / medians_s[0], 2) for median_s in medians_s]
    figures = {"backend": core.info.backend, "lone_row_ms": round(medians_s[0] * 1000, 3), "costs": costs}
    print(json.dumps(figures | {"costs_at_start": core.scheduler.pass_costs}))


if __name__ == "__main__":
    main()

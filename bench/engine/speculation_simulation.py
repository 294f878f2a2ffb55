"""Runs the n-gram proposer over real prompts and answers with no model, and projects the speed-up from costs of passes.

It is for tuning the proposer, so it reads the tuning cases and recording. They share no package with the reported ones.
"""

import argparse
import asyncio
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.harness.replay.options import measure_in_model_folder
from bench.harness.replay.recording import WHOLE_FUNCTION_TOKENS, read_recording, recording_path
from bench.harness.replay.script import ReplayScript
from bench.harness.speculation.cases import cases_path, read_cases
from bench.harness.speculation.exchanges import body_exchange, prompts_of, rewrite_exchange, write_files
from kogd.worker.serving import healing_states
from kogd_comm.wire.messages import Complete, Welcome
from kogd_engine.core import HealingState, Ids, TokenIds
from kogd_engine.decoding.draft_budget import DraftBudget
from kogd_engine.decoding.draft_limits import PassCosts
from kogd_engine.decoding.proposer import NgramProposer
from kogd_engine.decoding.recent_answers import RecentAnswers
from kogd_engine.decoding.sampler import SamplingParams, healing_entries
from kogd_engine.llama.sampling import NumpySampler

CONFIG_FOLDER = Path(__file__).parents[1] / "configs/Qwen2.5-Coder-1.5B"
VOCABULARY_SIZE, CONTEXT_TOKENS = 151_936, 2000
# What a daemon on a GPU tells its clients for that config.
REFACTOR_WELCOME = Welcome(model="", context_bytes=96 * 1024)
COMPLETION_WELCOME = Welcome(model="", context_bytes=16 * 1024)
# Of 1 to 8 rows on an H100. The engine measured them as it started.
PASS_COSTS = {
    "1.5B, int8": (1.0, 1.14, 1.16, 1.18, 1.2, 1.23, 1.25, 1.27),
    "7B, int4": (1.0, 1.31, 1.33, 1.35, 1.37, 1.38, 1.4, 1.42),
    "30B, int4": (1.0, 1.81, 2.15, 2.49, 2.83, 3.17, 3.51, 3.85),
}


class Case(NamedTuple):
    prompt_ids: Ids
    answer_ids: Sequence[int]
    earlier_answers: Sequence[TokenIds] = ()
    healing: Sequence[HealingState] = ()


def simulate(case: Case, costs: PassCosts, budget: DraftBudget | None = None) -> tuple[int, float]:
    """The number of forward passes that the answer takes, and their time in units of a pass without drafts."""
    sampler, answer_ids = NumpySampler(SamplingParams(), VOCABULARY_SIZE), case.answer_ids
    if case.healing:
        sampler.healing, sampler.healing_state = healing_entries(case.healing, VOCABULARY_SIZE, VOCABULARY_SIZE), 0
    proposer = NgramProposer.with_costs(case.prompt_ids, costs, case.earlier_answers, sampler.healing_row)
    proposer.budget = budget
    done, passes, time = 0, 0, 0.0
    while done < len(answer_ids):
        drafts, count = sampler.allowed_drafts(proposer.propose(len(costs) - 1)), 1
        most = min(len(drafts) + 1, len(answer_ids) - done)
        while count < most and drafts[count - 1] == answer_ids[done + count - 1]:
            count += 1
        proposer.accept(tokens := answer_ids[done : done + count], len(drafts))
        for token in tokens:
            sampler.accept(token)
        done, passes, time = done + count, passes + 1, time + costs[len(drafts)]
    return passes, time


def project(cases: Sequence[Case], costs: PassCosts) -> tuple[float, ...]:
    """Tokens for each pass, then the speed-up over all cases, in the median case and in the worst."""
    passes, times = np.array([simulate(case, costs) for case in cases]).T
    tokens = np.array([len(case.answer_ids) for case in cases])
    return tokens.sum() / passes.sum(), tokens.sum() / times.sum(), np.median(tokens / times), min(tokens / times)


def typed_cases(recording: Path, folder: Path) -> Iterator[tuple[Case, bool, int]]:
    """One user's requests, each with whether it is a function's first, and the length of its suggestion."""
    prompts, recent = prompts_of(folder), RecentAnswers()
    script = ReplayScript(prompts.tokenizer, CONTEXT_TOKENS, COMPLETION_WELCOME.context_bytes)
    for function in read_recording(recording):
        scripted = script.of(function)
        above, newline, line = scripted.above.rpartition("\n")
        for number, answer in enumerate(scripted.answers):
            typed = line + function.body[: answer.recorded.typed]
            prompt = prompts.build(Complete(path="a.py", prefix=(above + newline,), typed=typed, suffix=scripted.below))
            ids = answer.forced_ids[: answer.deciding_tokens]
            healing = healing_states(prompt.healing.table, prompts.tokenizer.vocabulary.sorted_ids)
            yield Case(prompt.ids, ids, recent.of(""), healing), not number, answer.shown_tokens
            recent.add("", np.array([*prompt.ids, *ids], dtype=np.int32), len(prompt.ids))


async def cases_of(arguments: argparse.Namespace, folder: Path) -> dict[str, list[Case]]:
    typed = list(typed_cases(arguments.recording, folder))
    whole = [case for case, _, tokens in typed if tokens in WHOLE_FUNCTION_TOKENS]
    cases, prompts = read_cases(arguments.cases), prompts_of(folder)
    rewrites = zip(cases.rewrites, write_files(cases.rewrites, folder / "rewrites"), strict=True)
    bodies = zip(cases.bodies, write_files(cases.bodies, folder / "bodies"), strict=True)
    exchanges = {
        "rewrites": [await rewrite_exchange(case, file, prompts, REFACTOR_WELCOME) for case, file in rewrites],
        "bodies": [await body_exchange(case, file, prompts, COMPLETION_WELCOME) for case, file in bodies],
    }
    return {
        "typing, all": [case for case, _, _ in typed],
        "typing, 48 to 80 tokens": whole,
        "those with no earlier answers": [case._replace(earlier_answers=()) for case in whole],
        "typing, a function's first": [case for case, is_first, _ in typed if is_first],
    } | {kind: [Case(each.prompt_ids, each.answer_ids) for each in found] for kind, found in exchanges.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, default=cases_path("tuning"), help="from bench.serving.speculation_cases")
    parser.add_argument("--recording", type=Path, default=recording_path("tuning"))
    parser.add_argument("--tokenizer", type=Path, help="SmolLM2's tokenizer.json (default: fetch it)")
    parser.set_defaults(model=CONFIG_FOLDER)
    kinds = measure_in_model_folder(lambda *given: asyncio.run(cases_of(*given)), parser.parse_args())
    print(f"{'Projected':<50}{'tokens a pass':>15}{'speed-up':>15}{'median case':>15}{'worst case':>15}")
    for kind, cases in kinds.items():
        for name, costs in PASS_COSTS.items():
            figures = "".join(f"{figure:>15.2f}" for figure in project(cases, costs))
            print(f"{f'{kind} ({len(cases)}), {name}':<50}{figures}")


if __name__ == "__main__":
    main()

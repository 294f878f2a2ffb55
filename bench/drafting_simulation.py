"""Runs the drafter over real prompts and answers with no model, and projects its gain from what a pass costs.

It is for tuning the policy, so it reads the tuning cases, which share no package with those that drafting.py reports.
"""

import argparse
import asyncio
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from drafting_parts.cases import cases_path, read_cases
from drafting_parts.exchanges import Exchange, body_exchange, rewrite_exchange, write_chat_model, write_files
from kogd_comm.wire.messages import Welcome
from kogd_engine._drafting import Drafter, pass_costs
from kogd_kernels.drafting import MOST_DRAFTS
from replay import ReplayError

CONFIG_FOLDER = Path(__file__).with_name("configs") / "Qwen2.5-Coder-1.5B"
# What a daemon on a GPU tells its clients for that config.
REFACTOR_WELCOME = Welcome(model="", context_bytes=96 * 1024)
COMPLETION_WELCOME = Welcome(model="", context_bytes=16 * 1024)


def simulate(prompt_ids: Sequence[int], answer_ids: Sequence[int], costs: tuple[float, ...]) -> tuple[int, float]:
    """The passes that the answer takes, and their time in lone passes."""
    drafter = Drafter.with_costs(prompt_ids, costs)
    done, passes, time = 0, 0, 0.0
    while done < len(answer_ids):
        drafts, count = drafter.propose(MOST_DRAFTS), 1
        while (
            count <= len(drafts)
            and done + count < len(answer_ids)
            and drafts[count - 1] == answer_ids[done + count - 1]
        ):
            count += 1
        drafter.accept(answer_ids[done : done + count])
        done, passes, time = done + count, passes + 1, time + costs[len(drafts)]
    return passes, time


async def exchanges_of(arguments: argparse.Namespace, folder: Path) -> dict[str, list[Exchange]]:
    cases = read_cases(arguments.cases)
    prompts = write_chat_model(folder, CONFIG_FOLDER, arguments.tokenizer)
    rewrites = zip(cases.rewrites, write_files(cases.rewrites, folder / "rewrites"), strict=True)
    bodies = zip(cases.bodies, write_files(cases.bodies, folder / "bodies"), strict=True)
    return {
        "rewrites": [await rewrite_exchange(case, file, prompts, REFACTOR_WELCOME) for case, file in rewrites],
        "bodies": [await body_exchange(case, file, prompts, COMPLETION_WELCOME) for case, file in bodies],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, default=cases_path("tuning"), help="from drafting_cases.py")
    parser.add_argument("--tokenizer", type=Path, help="SmolLM2's tokenizer.json (default: fetch it)")
    try:
        with tempfile.TemporaryDirectory(prefix="kogd-") as folder:
            kinds = asyncio.run(exchanges_of(parser.parse_args(), Path(folder)))
    except ReplayError as error:
        sys.exit(f"drafting_simulation: {error}")
    print(f"{'Projected':<24}{'tokens a pass':>15}{'speed-up':>10}{'worst case':>12}")
    for name, costs in {
        "GPU": pass_costs("cuda", has_experts=False),
        "GPU, experts": pass_costs("cuda", has_experts=True),
        "CPU": pass_costs("cpu", has_experts=False),
    }.items():
        for kind, exchanges in kinds.items():
            passes, times = zip(*(simulate(each.prompt_ids, each.answer_ids, costs) for each in exchanges), strict=True)
            tokens = [len(each.answer_ids) for each in exchanges]
            worst = min(count / time for count, time in zip(tokens, times, strict=True))
            figures = f"{sum(tokens) / sum(passes):>15.2f}{sum(tokens) / sum(times):>10.2f}{worst:>12.2f}"
            print(f"{f'{name}: {kind}':<24}{figures}")


if __name__ == "__main__":
    main()

"""Prints how decode speed scales with tensor parallelism, with seeded random weights at a config's real sizes.

With several GPUs it measures every rank count that fits them. With one it prints a projection: see `projection.py`.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from bench.decode import tokens_per_s
from bench.harness.random_model import over_ranks, random_model
from kogd_comm.collectives import Group, rendezvous
from kogd_engine import Engine, EngineError
from kogd_engine.backends.selection import BackendRequest
from kogd_engine.devices import resolve_dtype
from kogd_engine.loading.checkpoint import read_config
from kogd_engine.models.config import QUANTISATIONS
from kogd_engine.models.sharding import shard_config, working_rank_counts
from kogd_kernels.layout import pages_for

TIMED_TOKENS, REPEATS = 64, 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a folder with a config.json")
    parser.add_argument("--quantize", choices=QUANTISATIONS)
    parser.add_argument("--context", type=int, default=1024, help="prompt tokens")
    parser.add_argument("--ranks", type=int, nargs="+", help="by default, all that fit the GPUs; or 8, to project")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--project", action="store_true", help="project from one GPU, even if there are several")
    parser.add_argument("--link-delay-us", type=float, nargs="+", default=[0, 3, 5, 8], help="for the projection")
    parser.add_argument("--profile", action="store_true", help="add the projected rank's phases to the JSON")
    parser.add_argument("--json", action="store_true", help="print each result as one line of JSON")
    return parser.parse_args()


def run_as_rank(arguments: argparse.Namespace) -> NoReturn:
    """Under torchrun. Rank 0 prints the result."""
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    group = Group.join(rendezvous.torchrun_store(), rank, ranks) if ranks > 1 else Group()
    device = torch.device("cpu")
    if arguments.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    config = shard_config(read_config(arguments.model, arguments.quantize), rank, ranks)
    pages = 2 * pages_for(arguments.context + 2 * TIMED_TOKENS)
    model = random_model(config, device, resolve_dtype("auto", device, config), pages, group)
    with over_ranks(arguments.model, model, BackendRequest(arguments.backend)) as core:
        if core is not None:
            engine = Engine(core)
            prompt = np.random.default_rng(0).integers(engine.vocabulary_size, size=arguments.context).tolist()
            rate = tokens_per_s(engine, prompt, TIMED_TOKENS, REPEATS)
            card = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
            result = {"card": card, "backend": engine.backend, "backend_reason": engine.backend_reason}
            print(json.dumps(result | {"token_us": 1e6 / rate, "tokens_per_s": rate}), flush=True)
    os._exit(0)  # An orderly exit can hang in NCCL, which waits for the graphs that hold its work.


def measured(ranks: int) -> dict[str, Any]:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    finished = subprocess.run([*torchrun, "-m", __spec__.name, *sys.argv[1:]], stdout=subprocess.PIPE, text=True)
    if finished.returncode:
        return {"kind": "failed", "ranks": ranks}  # Too few ranks may not hold the model, and more still can.
    return {"kind": "measured", "ranks": ranks, **json.loads(finished.stdout.splitlines()[-1])}


def describe(result: dict[str, Any]) -> str:
    if result["kind"] == "failed":
        return f"{result['ranks']} ranks  failed; the cause is above"
    if result["kind"] == "exchange":
        return f"{result['ranks']} ranks  a sum of {result['values']} values, all on one GPU: {result['sum_us']:.2f} µs"
    is_projected = result["kind"] == "projection"
    how = "PROJECTION from one GPU, with {link_delay_us:g} µs links" if is_projected else "measured with {backend}"
    speed = f"{result['token_us']:7.0f} µs a token {result['tokens_per_s']:7.0f} tokens/s"
    return f"{result['ranks']} ranks {speed}  {how.format(**result)}"


def main() -> None:
    arguments = parse_arguments()
    if "LOCAL_RANK" in os.environ:
        run_as_rank(arguments)
    config, cards = read_config(arguments.model, arguments.quantize), torch.cuda.device_count()
    if arguments.device == "cuda" and (arguments.project or cards < 2):
        from bench.engine.projection import project

        counts = arguments.ranks or [8]
        options = (arguments.context, arguments.link_delay_us, arguments.profile)
        results = (result for ranks in counts for result in project(config, ranks, *options))
    else:
        counts = arguments.ranks or [ranks for ranks in working_rank_counts(config) if ranks <= max(cards, 2)]
        results = (measured(ranks) for ranks in counts)
    if arguments.device == "cuda" and not cards:
        raise EngineError("There is no GPU here. Use --device cpu.")
    for ranks in counts:
        shard_config(config, 0, ranks)
    about = {
        "model": arguments.model.name,
        "weights": "random",
        "fp8": config.quantisation == "fp8",
        "context": arguments.context,
    }
    for result in results:
        print(json.dumps(about | result) if arguments.json else describe(result), flush=True)


if __name__ == "__main__":
    try:
        main()
    except EngineError as error:
        sys.exit(str(error))

"""A team's daemon under load. The daemon, its encryption and the prefix cache are real; the engine is scripted.

`flood` times typists who keep the engine half busy, first alone and then beside a client that floods the daemon. `soak`
sends many requests with cancels and disconnects, and watches memory, descriptors and KV pages. Prints one JSON object.
"""

import argparse
import asyncio
import json
from typing import Any

from bench.harness.team_daemon import serving
from bench.serving import flood, soak

_SOAK_USERS = 16


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.mode == "soak":
        with serving(_SOAK_USERS, 0, 0) as team:
            return {"method": "scripted engine"} | asyncio.run(soak.measure(team, _SOAK_USERS, arguments.requests))
    token_s = 1 / arguments.tokens_per_s
    with serving(arguments.typists + 1, token_s, 1 / arguments.prefill_tokens_per_s) as team:
        figures = asyncio.run(flood.measure(team, arguments.typists, arguments.seconds, token_s))
    return {"method": f"scripted engine at {arguments.tokens_per_s:g} tokens/s", "typists": arguments.typists} | figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["flood", "soak"])
    parser.add_argument("--typists", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60, help="of each phase of flood")
    parser.add_argument("--tokens-per-s", type=float, default=970, help="the default is the 1.5B's on an H100")
    parser.add_argument("--prefill-tokens-per-s", type=float, default=100_000)
    parser.add_argument("--requests", type=int, default=50_000, help="of soak")
    print(json.dumps(measure(parser.parse_args())))


if __name__ == "__main__":
    main()

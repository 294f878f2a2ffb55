"""A client that stays open, as an editor's does. It completes each line of stdin, and prints how that went."""

import asyncio
import sys

from kogd.keys.membership import load_membership
from kogd_comm.wire.client import DaemonClient, DaemonError
from kogd_comm.wire.loop import run
from kogd_comm.wire.messages import Complete


async def main():
    team = load_membership()
    client = DaemonClient(team.address, keys=team.keys, silence_timeout_s=5)
    while typed := (await asyncio.to_thread(sys.stdin.readline)).strip():
        request = Complete(path="a.py", prefix=("total = 1\n" * 20,), typed=typed, suffix="", max_tokens=4)
        try:
            print([reply async for reply in client.complete(request)][-1].output_tokens, "tokens", flush=True)
        except DaemonError as error:
            print(error, flush=True)
    client.close()


run(main())

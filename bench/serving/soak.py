"""Many requests, with cancels and disconnects, while memory, descriptors and KV pages are watched."""

import asyncio
import contextlib
import random
from collections import Counter
from typing import Any

import httpx
import psutil

from bench.harness.team_daemon import TeamDaemon
from kogd_comm.wire.client import DaemonClient
from kogd_comm.wire.messages import Complete, Priority

_SAMPLES = 10
_FILES = 8  # for each user; few, so that the bounded caches of text fill early and cannot pass for a leak
_ENDINGS = {"finish": 55, "cancel": 30, "disconnect": 5, "http": 5, "http hang-up": 5}
_PRIORITIES: tuple[Priority, ...] = ("interactive", "interactive", "speculative", "long")


async def measure(team: TeamDaemon, users: int, requests: int) -> dict[str, Any]:
    choosers = [random.Random(user) for user in range(users)]
    endings, samples = Counter[str](), []
    async with httpx.AsyncClient(base_url=f"http://{team.http}", trust_env=False, timeout=60) as http:
        for _ in range(_SAMPLES):
            share = -(-requests // (_SAMPLES * users))
            for done in await asyncio.gather(*(_use(team, http, *each, share) for each in enumerate(choosers))):
                endings += done
            samples.append({"requests": endings.total(), **await _sample(team)})
    return {"endings": endings, "samples": samples}


async def _use(
    team: TeamDaemon, http: httpx.AsyncClient, user: int, chooser: random.Random, requests: int
) -> Counter[str]:
    endings = chooser.choices(list(_ENDINGS), list(_ENDINGS.values()), k=requests)
    file = 0
    with contextlib.closing(team.client(user)) as client:
        for ending in endings:
            file = chooser.randrange(_FILES) if chooser.random() < 0.05 else file
            typed, priority = f"value_{chooser.getrandbits(32)} = ", chooser.choice(_PRIORITIES)
            max_tokens = 4 if ending in ("finish", "http") else 200
            request = team.request(user * _FILES + file, typed, priority=priority, max_tokens=max_tokens)
            if ending.startswith("http"):
                await _over_http(http, team.tokens[user], request, hangs_up=ending != "http")
            else:
                await _over_zeromq(client, request, ending)
    return Counter(endings)


async def _over_zeromq(client: DaemonClient, request: Complete, ending: str) -> None:
    async with contextlib.aclosing(client.complete(request)) as replies:
        async for _ in replies:
            if ending == "disconnect":
                client.close()  # with no `Cancel`; the next request connects again
            if ending != "finish":
                break


async def _over_http(http: httpx.AsyncClient, token: str, request: Complete, *, hangs_up: bool) -> None:
    prompt = "".join(request.prefix) + request.typed
    body = {"prompt": prompt, "suffix": request.suffix, "max_tokens": request.max_tokens, "stream": True}
    async with http.stream("POST", "/v1/completions", json=body, headers={"Authorization": f"Bearer {token}"}) as reply:
        reply.raise_for_status()
        async for _ in reply.aiter_raw():
            if hangs_up:
                break


async def _sample(team: TeamDaemon) -> dict[str, float]:
    record = await team.engine_record()
    daemon, worker = psutil.Process(team.report.pid), psutil.Process(team.report.worker_pid)
    return {
        "daemon_mb": daemon.memory_info().rss / 1e6,
        "worker_mb": worker.memory_info().rss / 1e6,
        "daemon_descriptors": daemon.num_fds(),
        "cached_pages": record["cached_pages"],
        "held_pages": record["held_pages"],  # neither free nor evictable; with nothing running, these have leaked
    }

"""The latency that typists see, with and without a client that floods the daemon."""

import asyncio
import contextlib
import itertools
import random
import time
from typing import Any, NamedTuple

import numpy as np

from bench.harness.team_daemon import TeamDaemon
from kogd.daemon.quota import MAX_OPEN_REQUESTS
from kogd_comm.wire.client import DaemonClient, DaemonError
from kogd_comm.wire.messages import Complete, Finished

FUNCTION_TOKENS = 64
_FLOOD_TOKENS = 512
_FLOOD_LOOPS = MAX_OPEN_REQUESTS + 8  # so that it also keeps being refused
_BUSY_SHARE = 0.5  # of the time, if the engine served one request at a time
_seeds = itertools.count(1)  # by which the engine's record names a request


class _TimedRequest(NamedTuple):
    seed: int
    sending_ms: float  # until the client has handed the request to ZeroMQ
    total_ms: float
    finished: Finished


async def measure(team: TeamDaemon, typists: int, duration_s: float, token_s: float) -> dict[str, Any]:
    interval_s = typists * FUNCTION_TOKENS * token_s / _BUSY_SHARE
    with contextlib.ExitStack() as stack:
        *clients, flooder = [stack.enter_context(contextlib.closing(team.client(user))) for user in range(typists + 1)]
        for user, client in enumerate(clients):
            await _ask(client, team.request(user, "", max_tokens=0))
        await team.engine_record()

        async def type_for_a_while() -> list[_TimedRequest]:
            typing = (_type(team, user, client, interval_s, duration_s) for user, client in enumerate(clients))
            return list(itertools.chain(*await asyncio.gather(*typing)))

        calm = _summary(await type_for_a_while(), await team.engine_record(), duration_s)
        counts = {"output_tokens": 0, "finished": 0, "refused": 0}
        flood = [asyncio.create_task(_flood(team, flooder, counts)) for _ in range(_FLOOD_LOOPS)]
        answers = await type_for_a_while()
        for task in flood:
            task.cancel()
        flooded = _summary(answers, await team.engine_record(), duration_s)
    return {"calm": calm, "flooded": flooded, "flooder": counts}


async def _ask(client: DaemonClient, request: Complete) -> _TimedRequest:
    moments_s = [time.perf_counter()]
    replies = client.complete(request, on_sent=lambda _: moments_s.append(time.perf_counter()))
    *_, finished = [reply async for reply in replies]
    assert isinstance(finished, Finished)
    started_at_s, sent_at_s, ended_at_s = *moments_s, time.perf_counter()
    return _TimedRequest(request.seed, (sent_at_s - started_at_s) * 1000, (ended_at_s - started_at_s) * 1000, finished)


async def _type(
    team: TeamDaemon, user: int, client: DaemonClient, interval_s: float, duration_s: float
) -> list[_TimedRequest]:
    """Each phase has the same random arrivals, which do not wait for the answer before."""
    chooser = random.Random(user)
    asking: list[asyncio.Task[_TimedRequest]] = []
    started_at_s, offset_s = time.perf_counter(), 0.0
    while (offset_s := offset_s + chooser.expovariate(1 / interval_s)) < duration_s:
        await asyncio.sleep(started_at_s + offset_s - time.perf_counter())
        typed = ("total = first + second\n" * 100)[: len(asking) + 1]
        request = team.request(user, typed, max_tokens=FUNCTION_TOKENS, seed=next(_seeds))
        asking.append(asyncio.create_task(_ask(client, request)))
    return await asyncio.gather(*asking)


async def _flood(team: TeamDaemon, client: DaemonClient, counts: dict[str, int]) -> None:
    while True:
        seed = next(_seeds)
        try:
            answer = await _ask(client, team.request(seed, "x", max_tokens=_FLOOD_TOKENS, seed=seed))
        except DaemonError as error:
            if error.code != "busy":
                raise
            counts["refused"] += 1
            await asyncio.sleep(0.05)
        else:
            counts["finished"] += 1
            counts["output_tokens"] += answer.finished.output_tokens


def _summary(answers: list[_TimedRequest], record: dict[str, Any], duration_s: float) -> dict[str, float]:
    waits_ms = np.array([answer.finished.queue_ms for answer in answers])
    totals_ms = np.array([answer.total_ms for answer in answers])
    engine_ms = np.array([record["seconds"][str(answer.seed)] for answer in answers]) * 1000
    sending_ms = np.array([answer.sending_ms for answer in answers])
    job_ms = np.array([answer.finished.first_token_ms + answer.finished.decode_ms for answer in answers])
    return {
        "requests": len(answers),
        "typists_mean_rows": float(engine_ms.sum() / 1000 / duration_s),
        "queue_wait_median_ms": float(np.median(waits_ms)),
        "queue_wait_p95_ms": float(np.percentile(waits_ms, 95)),
        "answer_median_ms": float(np.median(totals_ms)),
        "answer_p95_ms": float(np.percentile(totals_ms, 95)),
        "added_median_ms": float(np.median(totals_ms - waits_ms - engine_ms)),  # the next three are its parts
        "client_sending_median_ms": float(np.median(sending_ms)),
        "transport_median_ms": float(np.median(totals_ms - sending_ms - job_ms)),
        "prompt_and_worker_link_median_ms": float(np.median(job_ms - waits_ms - engine_ms)),
    }

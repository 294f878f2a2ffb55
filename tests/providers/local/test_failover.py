"""Two replicas and an upstream, and what happens when any of them fails in mid-stream. Each worker has one row."""

import asyncio
import os
import signal

import httpx
import pytest

from kogd_comm.wire.client import DaemonError, DaemonLostError
from tests.daemon.harness import PATIENCE_S, SCRIPTED, collect, eventually, has_ended, request
from tests.daemon.team import ENDLESS, Stream, Team, until
from tests.providers.upstream.mock_server import CUT, STALL, MockUpstream, Refusal

FROM_UPSTREAM = "«upstream»"


@pytest.fixture(scope="module")
def shared_upstream():
    with MockUpstream() as mock:
        yield mock


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.script = [FROM_UPSTREAM]
    return shared_upstream


@pytest.fixture(scope="module")
def shared_team(tmp_path_factory, tiny_model, shared_upstream):
    flags = "--model", tiny_model, "--replicas", 2, "--upstream", shared_upstream.url
    variables = {"KOGD_FALLBACK_QUEUE": 2, "KOGD_UPSTREAM_TIMEOUT": "2s"}
    runner = Team(tmp_path_factory.mktemp("replicas"), *flags, **variables, **SCRIPTED)
    yield runner
    runner.close()


@pytest.fixture
def team(shared_team):
    shared_team.wait_for_workers()
    eventually(lambda: shared_team.report().activity["running_requests"] == 0)
    return shared_team


async def fill_the_queue(client):
    streams = [await Stream(client, max_tokens=ENDLESS).started() for _ in range(2)]
    return streams + [Stream(client, max_tokens=ENDLESS) for _ in range(2)]


def test_users_spread_over_the_replicas_and_return_to_their_cache(team, real_source):
    async def take_turns(ada, bo, _):
        message = request(prefix=(real_source[:2000] + "\n",))
        return [(await collect(client, message))[1].cached_tokens for client in (ada, bo, bo, ada, ada, bo)]

    assert [count > 500 for count in team.together(take_turns)] == [False, False, True, True, True, True]
    assert [worker.requests for worker in team.wait_for_workers()] == [3, 3]


def test_only_the_user_whose_queue_is_long_goes_upstream(team, upstream):
    async def overflow(ada, bo, _):
        streams = await fill_the_queue(ada)
        await asyncio.sleep(0)
        text, finished = await collect(ada, request())
        assert text == FROM_UPSTREAM and finished.upstream
        text, finished = await collect(bo, request())
        assert FROM_UPSTREAM not in text + "".join(stream.text for stream in streams) and not finished.upstream

    before = team.metric("kogd_fallbacks_total", cause="queue_full")
    team.together(overflow)
    assert team.metric("kogd_fallbacks_total", cause="queue_full") == before + 1


def test_a_keystrokes_request_goes_upstream_once_the_editor_waits_for_it(team, upstream):
    async def overflow(ada, *_):
        streams = await fill_the_queue(ada)
        await asyncio.sleep(0)
        replies = ada.complete(request(priority="speculative"), on_sent=ada.promote)
        *chunks, finished = [reply async for reply in replies]
        assert "".join(chunk.text for chunk in chunks) == FROM_UPSTREAM and finished.upstream
        assert not any(stream.task.done() for stream in streams)

    team.together(overflow)


def test_an_http_reply_names_the_upstream_that_gave_all_its_choices(team, upstream):
    def post():
        headers = {"Authorization": f"Bearer {team.token}"}
        body = {"prompt": "x", "n": 8, "max_tokens": 1}
        url = f"http://{team.http}/v1/completions"
        reply = httpx.post(url, json=body, headers=headers, trust_env=False, timeout=PATIENCE_S).json()
        return reply["model"], [choice["text"] == FROM_UPSTREAM for choice in reply["choices"]]

    async def overflow(ada, *_):
        await fill_the_queue(ada)
        await until(ada, lambda report: report.activity["waiting_requests"] == 2)
        return await asyncio.to_thread(post)

    assert post() == (team.report().model, [False] * 8)
    assert team.together(overflow) == ("Qwen2.5-Coder-1.5B", [True] * 8)


@pytest.mark.parametrize("fault", [CUT, STALL], ids=["cut", "frozen"])
def test_an_upstream_that_fails_in_mid_stream_is_not_continued_by_a_worker(team, upstream, fault):
    async def overflow(ada, *_):
        streams = await fill_the_queue(ada)
        upstream.script = [FROM_UPSTREAM, fault]
        broken = Stream(ada)
        with pytest.raises(DaemonError, match="upstream"):
            await broken.task
        upstream.script = [FROM_UPSTREAM]
        assert broken.text == (await collect(ada, request()))[0] == FROM_UPSTREAM
        assert not any(stream.task.done() for stream in streams)

    team.together(overflow)


def test_a_fallback_that_gave_no_text_comes_back_to_a_worker(team, upstream):
    async def overflow(ada, *_):
        streams = await fill_the_queue(ada)
        upstream.script = Refusal(503)
        returned = Stream(ada)
        await until(ada, lambda report: report.activity["failed_fallbacks"])
        for stream in streams:
            stream.task.cancel()
        assert not (await returned.task).upstream and returned.text

    team.together(overflow)


def test_a_frozen_replica_costs_its_users_one_request(team):
    async def freeze(ada, *_):
        workers = (await ada.status()).workers
        stuck = await Stream(ada, max_tokens=ENDLESS).started()
        await collect(ada, request())  # on the other replica, whose count then tells the two apart
        now = await until(ada, lambda report: report.workers != workers)
        frozen = next(after for before, after in zip(workers, now.workers, strict=True) if before == after)
        os.kill(frozen.pid, signal.SIGSTOP)
        try:
            stuck.task.cancel()
            await asyncio.sleep(0)
            assert not (await collect(ada, request()))[1].upstream
        finally:
            os.kill(frozen.pid, signal.SIGCONT)

    team.together(freeze)


def test_one_replica_carries_on_without_the_other_and_the_upstream_without_both(team, upstream):
    async def kill_each(ada, bo, cy):
        first, second, *_ = (await cy.status()).workers
        streams = [await Stream(client, max_tokens=ENDLESS).started() for client in (ada, bo)]
        os.kill(first.pid, signal.SIGKILL)
        (failed,), _ = await asyncio.wait([stream.task for stream in streams], return_when=asyncio.FIRST_COMPLETED)
        assert "the worker died" in str(failed.exception())
        survivor = next(stream for stream in streams if stream.task is not failed)
        await survivor.goes_on()

        successor = (await until(cy, lambda report: report.workers[0].pid not in (None, first.pid))).workers[0]
        os.kill(successor.pid, signal.SIGSTOP)  # it must not finish loading just yet
        try:
            assert not (await collect(cy, request()))[1].upstream
            os.kill(second.pid, signal.SIGKILL)
            with pytest.raises(DaemonError, match="the worker died"):
                await survivor.task
            assert FROM_UPSTREAM not in survivor.text
            assert (await cy.hello()).model == "Qwen2.5-Coder-1.5B" and (await cy.status()).ready
            assert (await collect(cy, request()))[0] == FROM_UPSTREAM
        finally:
            os.kill(successor.pid, signal.SIGCONT)
        await until(cy, lambda report: report.state == "ready")
        assert not cy.is_welcomed and not (await collect(cy, request()))[1].upstream

    team.together(kill_each)
    assert team.metric("kogd_worker_failures_total") == 2 and team.metric("kogd_fallbacks_total", cause="worker_down")


def test_a_daemon_killed_in_mid_stream_fails_its_requests_and_takes_its_workers_along(team):
    async def kill(ada, *_):
        streams = await fill_the_queue(ada)
        report = await until(ada, lambda report: report.active_requests == len(streams))
        team.serving.kill()
        for stream in streams:
            with pytest.raises(DaemonLostError):
                await stream.task
        return [worker.pid for worker in report.workers if worker.pid]

    pids = team.together(kill)
    assert len(pids) == 2 and eventually(lambda: all(map(has_ended, pids)))

"""Who gets a worker's rows. The workers are scripted, and held still while a test looks at them."""

import time
from unittest import mock

import pytest

from kogd.frontends.zmq.handshake import _welcome
from kogd.frontends.zmq.outbox import Outbox
from tests.daemon.harness import request
from tests.daemon.staged import until

FOUR_ROWS = {"max_rows": 4}
LONG = {"max_tokens": 200, "prefix": (), "typed": ""}


async def held(stage):
    workers = await stage.ready()
    for worker in workers:
        worker.is_frozen = True
    return workers


@pytest.fixture(autouse=True)
def patient():
    """A worker that a test holds still must not count as stuck, and building a prompt must not make a user heavy."""
    with (
        mock.patch.multiple("kogd.providers.local.replica", _PREEMPTION_TIMEOUT_S=600, _FROZEN_S=600),
        mock.patch("kogd.daemon.queue._HEAVY_MARGIN_S", 60),
    ):
        yield


def test_each_class_takes_rows_from_the_lowest_and_promotion_raises_one(play):
    async def scene(stage):
        (worker,) = await held(stage)
        guesses = [stage.ask("cy", priority="speculative", **LONG) for _ in range(2)]
        refactors = [stage.ask("bo", priority="long", **LONG) for _ in range(2)]
        assert str(worker.rows) == "bbcc"
        guesses[0].job.promote()
        assert str(worker.rows) == "Cbbc"
        typed = [stage.ask("ada", **LONG) for _ in range(2)]
        assert str(worker.rows) == "AACb"
        waiting = stage.ask("di", priority="speculative", **LONG)
        assert str(worker.rows) == "AACb"
        waiting.job.promote()
        assert str(worker.rows) == "AACD"
        worker.is_frozen = False
        for asked in (waiting, *guesses, *refactors, *typed):
            assert (await asked.end()).output_tokens == 200 and asked.text == waiting.text
        assert stage.metrics.activity()["yields"] == 3

    play(scene, FOUR_ROWS)


@pytest.mark.parametrize("priority", ["interactive", "long"])
def test_one_user_may_fill_every_row_but_not_hold_them_against_others(play, priority):
    async def scene(stage):
        (worker,) = await held(stage)
        stage.router.main.queue.charge("bo", 1000)  # even a heavy user has a right to rows, until they run short
        seen = []
        for user in ("ada", "bo", "cy", "di", "eve"):
            for _ in range(6):
                stage.ask(user, priority=priority, **LONG)
            seen.append("".join(sorted(str(worker.rows).lower())))
        assert seen[:2] == ["aaaa", "aabb"] and set(seen[2]) == set("abc") and seen[3:] == ["abcd", "acde"]

    play(scene, FOUR_ROWS)


def test_a_heavy_user_is_not_urgent_beside_a_light_one(play):
    async def scene(stage):
        (worker,) = await held(stage)
        stage.router.main.queue.charge("bo", 1000)
        stage.ask("bo", **LONG)
        assert str(worker.rows) == "B"
        typed = stage.ask("ada")
        assert str(worker.rows) == "Ab"
        typed.job.cancel()
        stage.router.poll()
        assert str(worker.rows) == "B"

    play(scene, FOUR_ROWS)


def test_the_rows_of_a_pass_pay_for_it_once_in_equal_shares(play):
    async def scene(stage):
        await stage.ready()
        charged = dict.fromkeys(("ada", "bo"), 0.0)

        def charge(user, seconds):
            charged[user] += seconds

        started_at_s = time.perf_counter()
        asked = [stage.ask(user, **LONG) for user in ("ada", "bo", "bo", "bo")]
        stage.router.main._replicas[0]._charge = charge
        await until(lambda: all(each.ends for each in asked))
        assert charged["bo"] == pytest.approx(3 * charged["ada"])
        assert 0 < sum(charged.values()) <= time.perf_counter() - started_at_s

    play(scene, FOUR_ROWS)


def test_a_user_spills_over_to_another_replica_only_when_their_own_is_full(play):
    async def scene(stage):
        first, second = await held(stage)
        for _ in range(6):
            stage.ask("ada", **LONG)
        stage.ask("ada", priority="speculative")
        assert (str(first.rows), str(second.rows)) == ("AAAA", "AA")

    play(scene, FOUR_ROWS, replicas="2")


def test_requests_that_a_stuck_worker_has_not_begun_move_to_another(play):
    async def scene(stage):
        first, _ = await stage.ready()
        first.is_frozen = True
        stage.ask("ada").job.cancel()
        typed = stage.ask("ada")
        assert str(first.rows) == "A"
        with mock.patch("kogd.providers.local.replica._PREEMPTION_TIMEOUT_S", 0):
            stage.router.poll()
        assert str(first.rows) == "" and (await typed.end()).output_tokens == 8
        first.is_frozen = False
        await until(lambda: not first.rows.runs)
        assert len(typed.ends) == 1 and not stage.router.main.running

    play(scene, FOUR_ROWS, replicas="2")


def test_a_receiver_can_end_a_job_in_the_middle_of_a_pass(play):
    async def scene(stage):
        await stage.ready()
        replies = []
        job = stage.router.submit("ada", request(typed=""), lambda reply: replies.append(reply) or len(replies) < 3)
        await until(lambda: job.has_ended)
        assert (len(replies), replies[-1].reason, replies[-1].output_tokens) == (4, "cancelled", 3)

    play(scene)


@pytest.mark.parametrize(("drafting", "letters"), [("true", 2), ("false", 1)])
def test_a_pass_gives_one_message_and_drafting_follows_its_setting(play, drafting, letters):
    async def scene(stage):
        await stage.ready()
        replies = []
        outbox = Outbox(0, lambda reply: replies.append(reply) or True)
        job = stage.router.submit("ada", request(typed=""), outbox.deliver)
        await until(lambda: job.has_ended)
        assert [len(chunk.text) for chunk in replies[:-1]] == [letters] * (8 // letters)
        activity = stage.metrics.activity()
        assert (activity["rows_per_pass"], activity["accepted_drafts_per_pass"]) == (letters, letters - 1)

    play(scene, drafting=drafting)


@pytest.mark.parametrize(
    ("device", "is_recurrent", "kibibytes"), [("cuda:0", True, 96), ("cuda:0", False, 16), ("cpu", True, 4)]
)
def test_a_recurrent_model_on_a_gpu_is_sent_more_context(play, device, is_recurrent, kibibytes):
    async def scene(stage):
        await stage.ready()
        assert _welcome(stage.router.main.healthiest.model, "complete").context_bytes == kibibytes * 1024

    play(scene, {"device": device, "is_recurrent": is_recurrent, "context_tokens": 2**18})

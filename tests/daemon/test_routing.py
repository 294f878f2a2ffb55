"""Where requests go while workers load, freeze and die. The workers are scripted."""

import asyncio
import random
import threading
from unittest import mock

import pytest

from kogd.daemon.reports import served_models
from kogd.frontends.http.models import choose_model, model_cards
from kogd.prompts.builder import PromptBuilder
from kogd.prompts.requests import Continue
from kogd_comm.wire.messages import Chat, Failed
from tests.daemon.staged import CONTEXT_TOKENS, Asked, until
from tests.providers.upstream.mock_server import CUT, MockUpstream, Refusal

CHAT = Chat(turns=({"role": "user", "content": "Rename x."},), max_tokens=4)
FROM_UPSTREAM = "«upstream»"
ALPHABET = "abcdefghijklmnopqrstuvwxyz"


@pytest.fixture
def upstream():
    with MockUpstream([FROM_UPSTREAM]) as server:
        yield server


@pytest.mark.parametrize(("model", "refactor_model"), [("base", "auto"), ("auto", "auto"), ("base", "talker")])
def test_a_chat_is_not_given_to_a_base_model_that_has_yet_to_load(play, model, refactor_model):
    async def scene(stage):
        models = served_models(stage.router)
        assert choose_model(models, "gpt-4o", "refactor").purpose == "refactor"
        assert [card["id"] for card in model_cards(models, 0)] == [model, *{refactor_model} - {"auto"}]

    play(scene, model=model, refactor_model=refactor_model)


def test_no_refactoring_model_is_chosen_while_the_main_one_is_down(play):
    async def scene(stage):
        stage.load_error = "the disk is full"
        assert "the disk is full" in (await stage.ask(message=CHAT).end()).error
        assert [worker.load.purpose for worker in stage.workers] == ["complete"]

    play(scene)


def test_a_model_that_has_served_comes_back_with_nobody_asking(play):
    async def scene(stage):
        (worker,) = await stage.ready()
        stage.load_error, worker.is_dead = "the card is being reset", True
        await until(lambda: stage.router.main.is_down)
        assert stage.router.main.healthiest.state == "waiting"
        stage.load_error = None
        await until(lambda: stage.router.main.healthiest.state == "ready")

    play(scene)


def test_users_return_to_a_replica_that_comes_back(play):
    async def scene(stage):
        first, _ = await stage.ready()
        stage.is_held = first.is_dead = True
        await until(lambda: len(stage.workers) == 3)
        for user in "abcd":
            assert (await stage.ask(user).end()).reason == "length"
        stage.is_held = False
        workers = await stage.ready()
        for user in "abcd":
            await stage.ask(user).end()
        assert [len(worker.rows.users) for worker in workers] == [2, 4 + 2]

    play(scene, replicas="2")


def test_a_typist_whose_replica_froze_displaces_long_work_on_another(play):
    async def scene(stage):
        workers = await stage.ready()
        workers[0].is_frozen = workers[1].is_frozen = True
        stage.ask("ada").job.cancel()
        refactor = stage.ask("bo", priority="long", max_tokens=200)
        with mock.patch("kogd.providers.local.replica._PREEMPTION_TIMEOUT_S", 0):
            typed = stage.ask("ada")
        workers[1].is_frozen = False
        await typed.end()
        assert not refactor.ends

    play(scene, replicas="2")


@pytest.mark.parametrize("max_rows", [1, 8])
def test_the_upstream_stands_in_for_a_frozen_worker_long_before_it_is_replaced(play, upstream, max_rows):
    async def scene(stage):
        (worker,) = await stage.ready()
        worker.is_frozen = True
        stuck, queued = stage.ask("ada"), stage.ask("bo")
        with mock.patch("kogd.providers.local.replica._FROZEN_S", 0):
            stage.router.poll()
            assert (await queued.end()).upstream and (await stage.ask("cy").end()).upstream
        worker.is_frozen = False
        assert not (await stuck.end()).upstream and stage.metrics.activity()["fallbacks"] == 2

    play(scene, {"max_rows": max_rows}, upstream=upstream.url)


def test_the_choices_of_one_reply_overflow_together_or_not_at_all(play, upstream):
    async def scene(stage):
        await stage.ready()
        for goes_upstream in (False, True):
            first = stage.ask()
            others = [Asked(stage.router, "ada", first.job.request, beside=first.job) for _ in range(4)]
            assert [asked.job.is_upstream for asked in (first, *others)] == [goes_upstream] * 5
        await first.end()
        assert first.job.upstream_model == "Qwen2.5-Coder-1.5B"

    play(scene, upstream=upstream.url, fallback_queue="2")


@pytest.mark.parametrize(("waiting", "goes_upstream"), [(1, False), (2, True)])
def test_a_promoted_request_overflows_as_an_interactive_one_would(play, upstream, waiting, goes_upstream):
    async def scene(stage):
        await stage.ready()
        for _ in range(1 + waiting):
            stage.ask()
        typed = stage.ask(priority="speculative")
        assert not typed.job.is_upstream
        stage.router.promote(typed.job)
        assert (await typed.end()).upstream == goes_upstream

    play(scene, {"max_rows": 1}, upstream=upstream.url, fallback_queue="2")


def test_a_long_prompt_is_tokenised_while_others_are_served(play):
    may_go_on, build = threading.Event(), PromptBuilder.build

    def slowly(prompts, message, user):
        assert user != "bo" or (threading.current_thread() is not threading.main_thread() and may_go_on.wait(60))
        return build(prompts, message, user)

    async def scene(stage):
        await stage.ready()
        text = "x = 1\n" * 10_000
        dropped, trimmed = stage.ask("bo", suffix=text), stage.ask("bo", suffix=text)
        refused = stage.ask("bo", Continue(prompt=text))
        assert (await stage.ask("ada").end()).reason == "length" and not trimmed.ends
        dropped.job.cancel()
        may_go_on.set()
        assert (await trimmed.end()).prompt_tokens > CONTEXT_TOKENS / 2 and (await refused.end()).code == "too_long"
        assert [end.reason for end in dropped.ends] == ["cancelled"]

    with mock.patch.object(PromptBuilder, "build", slowly):
        play(scene)


@pytest.mark.parametrize(("seed", "max_rows"), [(0, 1), (1, 2), (2, 3)])
def test_amid_random_faults_each_request_ends_once_with_one_models_unbroken_text(play, upstream, seed, max_rows):
    dice = random.Random(seed)
    scripts = [[FROM_UPSTREAM], [FROM_UPSTREAM, CUT], [CUT], Refusal(503)]
    upstream.script = lambda body: scripts[len(upstream.calls) % len(scripts)]

    async def scene(stage):
        asked = []
        for step in range(300):
            if step % 30 == 0:
                await stage.ready()
                # Whether the dice alone fill the queue depends on the machine's pace. A burst always overflows it.
                asked.extend(stage.ask("d", max_tokens=1, typed="", prefix=("x",) * 3) for _ in range(16))
                await until(lambda: not any(each.job.is_upstream and not each.ends for each in asked))
            fields = {"priority": dice.choice(["interactive", "long", "speculative"])}
            fields |= {"max_tokens": dice.choice([0, 1, 5, 40, 2**20]), "typed": "", "prefix": ("x",) * 3}
            asked.append(stage.ask(dice.choice("abc"), suffix="y" * dice.choice([0, 0, 0, 40_000]), **fields))
            victim, chance = dice.choice(asked[-8:]).job, dice.random()
            if chance < 0.3:
                victim.cancel()
            elif chance < 0.4:
                stage.router.promote(victim)
            elif chance < 0.43:
                worker = dice.choice(stage.workers[-2:])
                worker.is_dead = worker.is_loaded
            elif chance < 0.45 and stage.router.main.idle_s() > 0.001:
                stage.router.main.unload()
            for _ in range(dice.randrange(30)):
                await asyncio.sleep(0)
        await until(lambda: all(each.ends for each in asked) and not stage.router.main.running)
        assert not any(stage.router.open_jobs) and not stage.router.main.queue
        return asked, stage.metrics.activity()

    with mock.patch("kogd.providers.local.supervisor._pause_s", lambda failures: 0):
        asked, counts = play(scene, {"max_rows": max_rows}, replicas="2", upstream=upstream.url, fallback_queue="6")
    for each in asked:
        (end,) = each.ends
        assert each.text == FROM_UPSTREAM or each.text in ALPHABET * 12
        assert "report it" not in getattr(end, "error", "")
        if not isinstance(end, Failed) and end.reason == "length":
            wanted = min(each.job.request.max_tokens, CONTEXT_TOKENS - end.prompt_tokens)
            assert len(each.text) == end.output_tokens == wanted
    assert counts["requests"] + counts["errors"] == len(asked) and counts["fallbacks"] >= len(upstream.calls)
    assert counts["yields"] and counts["worker_failures"] and counts["failed_fallbacks"]

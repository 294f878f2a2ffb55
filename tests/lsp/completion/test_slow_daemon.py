"""What a user gets from a daemon that decodes slowly."""

import asyncio

from kogd_lsp.completion import generation
from tests.lsp.completion.harness import BODY, in_loop, next_in


@in_loop
async def test_with_a_slow_daemon_typing_gets_whole_statements_and_a_manual_trigger_the_body(user, monkeypatch):
    monkeypatch.setattr(generation, "SOFT_DEADLINE_S", 0)
    user.daemon.says, user.daemon.reason = "b = len(", None
    await user.open()
    answer = user.ask()
    request = await next_in(user.daemon.requests)
    await user.heard("b = len(")
    assert not answer.done()
    user.daemon.say(request, "a) + 1\n    return b +")
    assert await answer == ["b = len(a) + 1"]
    assert await next_in(user.daemon.cancels) == request.id

    user.daemon.says, user.daemon.reason = BODY, "stop"
    assert await user.ask(manual=True) == [BODY]


@in_loop
async def test_a_daemon_that_stalls_after_a_whole_statement_does_not_hold_it_back(user, monkeypatch):
    monkeypatch.setattr(generation, "SOFT_DEADLINE_S", 0.1)
    user.daemon.says, user.daemon.reason = "b = 1\n    return b +", None
    await user.open()
    assert await user.ask() == ["b = 1"]
    assert await next_in(user.daemon.cancels) == (await next_in(user.daemon.requests)).id


@in_loop
async def test_a_slow_daemon_gets_no_work_ahead_of_a_request_and_fewer_samples(user, monkeypatch):
    monkeypatch.setattr(generation, "_SLOW_CHARACTERS_PER_S", 200)
    user.daemon.says, user.daemon.reason = "b", None
    await user.open()
    answer = user.ask()
    request = await next_in(user.daemon.requests)
    await user.heard("b")
    await asyncio.sleep(len(BODY) / 100)
    user.daemon.say(request, BODY[1:], "stop")
    await answer
    user.daemon.says, user.daemon.reason = "", "stop"
    user.type("c")
    assert await user.sent() == []
    await user.ask(manual=True)
    assert len(await user.sent()) == 3


def test_the_pace_follows_the_latest_texts_and_forgives_one_stall():
    speed, verdicts = generation.DecodeSpeed(), []
    for characters, elapsed_s in [(100, 0.02), (100, 3), (2, 3), (100, 3), (100, 0.02), (100, 0.02)]:
        speed.note(characters, elapsed_s)
        verdicts.append(speed.is_slow)
    assert verdicts == [False, False, False, True, True, False]

"""What a keystroke's prompt holds, and how a pause moves its anchor and warms the next."""

import pytest

from kogd_lsp.completion import completer
from tests.lsp.completion.harness import BELOW, HEADER, in_loop, next_in, until


@in_loop
async def test_the_anchor_makes_each_key_an_append_and_hides_the_editors_closers(user):
    await user.open()
    typed, requests = "    ", []
    for key, over in [("x", 0), ("()", 0), ("1", 0), (")", 1), ("\n    ", 0), ("y", 0)]:
        user.type(key, over)
        await user.ask()
        (request,) = await user.sent()
        typed += key.removesuffix(")") or key
        assert request.typed == typed
        requests.append(request)
    assert {("".join(request.prefix), request.suffix) for request in requests} == {(HEADER[:-4], BELOW)}


@in_loop
async def test_a_closer_that_the_model_cannot_see_is_not_doubled(user):
    await user.open()
    user.type("return len")
    await user.ask()
    user.daemon.says = "a)\n\n\ndef"
    user.type("()")
    assert await user.ask() == ["a"]


@in_loop
async def test_what_is_sent_stays_within_the_daemons_budget(user):
    user.daemon.welcome["context_bytes"] = 1000
    await user.open("x = 1\n" * 500 + HEADER, BELOW * 100)
    for _ in range(60):
        user.type("total = a + 1\n    ")
        await user.ask()
    requests = await user.sent()
    assert max(len("".join([*each.prefix, each.typed, each.suffix])) for each in requests) <= 1000
    assert 1 < len({request.prefix for request in requests}) < 20


@in_loop
async def test_without_the_anchor_the_prompt_ends_at_the_cursor(user):
    await user.open(anchor=False)
    for key in ("b = len", "()", "ab"):
        user.type(key)
        await user.ask()
    request = (await user.sent())[-1]
    assert ("".join(request.prefix), request.typed, request.suffix) == (HEADER + "b = len(", "ab", ")" + BELOW)


@in_loop
async def test_an_upstream_gets_the_true_suffix(user):
    user.daemon.upstream = True
    await user.open()
    for key in ("len", "()"):
        user.type(key)
        await user.ask()
    assert (await user.sent())[-1].suffix == ")" + BELOW


@in_loop
async def test_a_pause_moves_the_anchor_and_warms_the_next_prompt(user, monkeypatch):
    await user.open()
    for key in ("b = 1", "\n    ", "len"):
        user.type(key)
        await user.ask()
    monkeypatch.setattr(completer, "IDLE_S", 0)
    user.type("()")
    warm_up = await next_in(user.daemon.warm_ups)
    assert (warm_up.priority, "".join(warm_up.prefix), warm_up.typed) == ("speculative", HEADER + "b = 1\n", "    len(")
    user.type(")", over=1)
    request = (await user.sent())[-1]
    assert (request.prefix, request.suffix, request.typed) == (warm_up.prefix, warm_up.suffix, "    len()")
    await until(lambda: user.completer._idle is None)
    await user.sent()
    assert user.daemon.warm_ups.empty()  # the second pause had nothing new


@in_loop
async def test_opening_a_file_warms_its_top(user, monkeypatch):
    monkeypatch.setattr(completer, "IDLE_S", 0)
    await user.open()
    assert "".join((await next_in(user.daemon.warm_ups)).prefix) == HEADER + BELOW


@pytest.mark.parametrize(("name", "fault"), [(".env", None), ("a.py", "config.toml is not valid TOML")])
@in_loop
async def test_no_warm_up_is_sent_for_a_refused_file_or_under_faulty_settings(user, monkeypatch, name, fault):
    monkeypatch.setattr(completer, "IDLE_S", 0)
    user.fault = fault
    await user.open(name=name)
    await until(lambda: user.completer._idle is None)
    await user.sent()
    assert user.daemon.warm_ups.empty()


@in_loop
async def test_warm_ups_and_prefetches_are_masked(user, monkeypatch):
    monkeypatch.setattr(completer, "IDLE_S", 0)
    user.daemon.says, secret = "b = 1", 'password = "q7Lw2Zp9Xk4Vt8Rb"\n'  # invented
    await user.open(secret + HEADER, "\n    return b\n" + secret)
    warm_up = await next_in(user.daemon.warm_ups)
    await user.ask()
    user.type("b = 1")
    _, prefetch = await user.sent()
    for request in (warm_up, prefetch):
        assert repr(request).count("password") == 2 and "q7Lw" not in repr(request)

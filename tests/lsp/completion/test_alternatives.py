"""The sampled alternatives of a manual trigger."""

import pytest

from kogd_lsp.completion import suggester
from tests.lsp.completion.harness import BODY, in_loop, next_in


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["return a", "return  a", "return 1", "", "return 2"], ["return a", "return 1", "return 2"]),
        (["return a", "return 1", "return 2", "return 3", "return 4"], ["return a", "return 1", "return 2"]),
        (["return a"] * 5, ["return a"]),
        (["", "", "return 1", "", ""], ["return 1"]),
    ],
)
@in_loop
async def test_a_manual_trigger_gives_different_alternatives_with_the_greedy_one_first(user, texts, expected):
    user.daemon.says = lambda request: texts[request.seed]
    await user.open()
    assert await user.ask(manual=True) == expected
    greedy, *samples = await user.sent()
    assert greedy.temperature == 0 and all(sample.temperature > 0 for sample in samples)
    user.type(expected[-1][:-1])
    assert await user.ask() == [expected[0][-1]]


@in_loop
async def test_alternatives_that_take_too_long_are_cancelled(user, monkeypatch):
    monkeypatch.setattr(suggester, "SAMPLES_WAIT_S", 0)
    user.daemon.reason = None
    await user.open()
    answer = user.ask(manual=True)
    greedy, *samples = [await next_in(user.daemon.requests) for _ in range(5)]
    user.daemon.say(greedy, BODY, "stop")
    assert await answer == [BODY]
    assert {await next_in(user.daemon.cancels) for _ in samples} == {sample.id for sample in samples}

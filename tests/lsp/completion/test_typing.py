"""What is asked of the daemon, and what is not, while someone types and accepts."""

import asyncio

import pytest

from kogd_comm.wire.messages import Failed
from kogd_lsp.completion import completer
from kogd_lsp.documents.document import Position
from tests.lsp.completion.harness import BELOW, BODY, HEADER, in_loop, next_in, until
from tests.lsp.harness import WAIT_S


@in_loop
async def test_an_edit_starts_the_work_and_the_request_joins_it(user):
    user.daemon.reason = None
    await user.open()
    user.type("b")
    request = await next_in(user.daemon.requests)
    assert (request.priority, request.typed) == ("speculative", "    b")
    answer = user.ask()
    assert await next_in(user.daemon.promotions) == request.id
    user.daemon.say(request, BODY[1:], "stop")
    assert await answer == [BODY[1:]]
    assert await user.sent() == []


@in_loop
async def test_an_edit_sends_its_request_before_the_loop_turns(user):
    user.daemon.reason = None
    await user.open()
    user.type("b")
    assert user.daemon.requests.get(timeout=WAIT_S).typed == "    b"  # which blocks the loop


@in_loop
async def test_a_request_is_cancelled_ahead_of_its_successor_even_if_it_was_never_read(user):
    user.daemon.reason = None
    await user.open()
    user.type("b")
    user.type("c")
    first, second = (user.daemon.requests.get(timeout=WAIT_S) for _ in range(2))
    assert (second.typed, user.daemon.cancels.get_nowait()) == ("    bc", first.id)
    await user.sent()
    assert user.daemon.cancels.empty()


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@in_loop
async def test_typing_along_asks_nothing_through_brackets_lines_and_backspace(user, line_end):
    user.daemon.says = BODY
    await user.open(HEADER.replace("\n", line_end), BELOW.replace("\n", line_end))
    assert await user.ask() == [BODY]
    for key, over, rest in [
        ("b = len", 0, "(a) + 1\n    return b"),
        ("()", 0, "a) + 1\n    return b"),  # in place of the editor's closer
        ("a", 0, ") + 1\n    return b"),
        (")", 1, " + 1\n    return b"),
        (" + 1", 0, "\n    return b"),
        (line_end + "    ", 0, "return b"),
        ("ret", 0, "urn b"),
    ]:
        user.type(key, over)
        assert await user.ask() == [rest]
    user.erase()
    assert await user.ask() == ["turn b"]
    assert len(await user.sent()) == 1


@in_loop
async def test_a_mismatching_key_asks_again_and_taking_it_back_does_not(user):
    user.daemon.says = BODY
    await user.open()
    await user.ask()
    user.daemon.says = " = 2"
    user.type("c")
    assert await user.ask() == [" = 2"]
    user.erase()
    assert await user.ask() == [BODY]
    assert len(await user.sent()) == 2


@in_loop
async def test_an_edit_elsewhere_or_in_another_file_makes_a_suggestion_stale(user):
    user.daemon.says = BODY
    await user.open()
    await user.ask()
    user.source.edit(Position(3, 6), Position(3, 7), "items")
    user.completer.edited(user.source, None)
    await user.ask()
    first, second = await user.sent()
    assert "f(items)" in "".join(second.prefix) and "f(items)" not in "".join(first.prefix)

    source, cursor = user.source, user.cursor
    await user.open(name="b.py")
    await user.ask()
    user.source, user.cursor = source, cursor
    await user.ask()
    assert [request.path for request in await user.sent()] == ["b.py", "a.py"]


@in_loop
async def test_a_matching_key_joins_a_cancelled_requests_generation(user):
    user.daemon.says, user.daemon.reason = "b = len", None
    await user.open()
    first = user.ask()
    request = await next_in(user.daemon.requests)
    await user.heard("b = len")
    first.cancel()
    await asyncio.wait([first])
    user.type("b")
    second = user.ask()
    user.daemon.say(request, BODY[7:], "stop")
    assert await second == [BODY[1:]]
    assert await user.sent() == [] and user.daemon.cancels.empty()


@pytest.mark.parametrize("model_text", ["c = ", ""], ids=["otherwise", "nothing yet"])
@in_loop
async def test_a_key_that_the_model_has_not_said_is_asked_for_at_once(user, model_text):
    user.daemon.says, user.daemon.reason = model_text, None
    await user.open()
    first = user.ask()
    request = await next_in(user.daemon.requests)
    await user.heard(model_text)
    user.type("b")
    assert await next_in(user.daemon.cancels) == request.id
    assert (await next_in(user.daemon.requests)).typed == "    b"
    await asyncio.wait([first])
    assert first.cancelled()


@in_loop
async def test_a_speculation_that_the_daemon_sheds_is_asked_for_again(user):
    user.daemon.reason = None
    await user.open()
    user.type("b")
    request, answer = await next_in(user.daemon.requests), user.ask()
    await next_in(user.daemon.promotions)
    user.daemon.says, user.daemon.reason = " = 1", "stop"
    user.daemon.send(Failed(id=request.id, error="the queue is full; ask again", code="busy"))
    assert await answer == [" = 1"]
    assert user.shared.connection.status.state == "ready"


@in_loop
async def test_edits_that_nobody_asks_about_stop_costing_requests(user):
    await user.open()
    for _ in range(completer.MAX_UNASKED_EDITS):
        user.type("x")
        assert len(await user.sent()) == 1
    user.type("x")
    assert await user.sent() == []
    await user.ask()
    user.type("x")
    assert len(await user.sent()) == 2


@pytest.mark.parametrize("is_slow", [False, True])
@in_loop
async def test_an_accept_fetches_what_follows(user, is_slow):
    user.daemon.says = "b = 1"
    await user.open(after="\n    return b\n")
    await user.ask()
    user.shared.speed.is_slow, user.daemon.says = is_slow, "\n    b += a"
    user.type("b = 1")
    user.completer.accepted()
    _, prefetch = await user.sent()
    assert (prefetch.priority, prefetch.typed) == ("speculative", "    b = 1")
    await until(lambda: user.shared.request_log.records[-1].suggestion)
    user.type("\n    ")
    assert await user.ask() == ["b += a"]
    assert await user.sent() == []


@in_loop
async def test_the_accept_command_finds_the_cursor_that_the_edit_did_not_tell(user):
    user.daemon.says = "b = 1"
    await user.open(after="\n    return b\n")
    await user.ask()
    user.source.edit(user.cursor, user.cursor, "b = 1")
    user.completer.edited(user.source, None)
    user.completer.accepted()
    assert [request.typed for request in await user.sent()] == ["    ", "    b = 1"]

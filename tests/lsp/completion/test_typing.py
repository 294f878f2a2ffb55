"""What is asked of the daemon, and what is not, while someone types. The daemon is scripted, on a real socket."""

import asyncio
import functools
import queue
from contextlib import closing
from pathlib import Path

import pytest

from kogd_comm.wire.client import DaemonClient
from kogd_comm.wire.messages import Failed
from kogd_lsp.completion import completer, generation, suggester
from kogd_lsp.completion.completer import Completer
from kogd_lsp.completion.cursor import cursor_after, end_of
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.completion.suggester import EditorSession
from kogd_lsp.connection import DaemonConnection
from kogd_lsp.context.workspace import Workspace
from kogd_lsp.documents.document import Position
from kogd_lsp.preferences import Preferences
from tests.lsp.harness import WAIT_S, ScriptedDaemon

HEADER = "import os\n\n\ndef f(a):\n    "
BELOW = "\n\n\ndef g():\n    return 2\n"
BODY = "b = len(a) + 1\n    return b"
NEVER_S = 1000


class User:
    """One open file, with the cursor after `HEADER`."""

    def __init__(self, daemon):
        async def connect():
            return DaemonClient(daemon.address)

        self.daemon, self.shared = daemon, EditorSession(DaemonConnection(connect))
        self.fault = None  # of the settings
        self.completer = Completer(self.shared, lambda: self.fault)

    async def open(self, before=HEADER, after=BELOW, name="a.py", **preferences):
        preferences = Preferences(**preferences)
        self.source = SourceFile(Path("/project", name), before + after, Workspace(None, preferences), preferences)
        self.cursor = end_of(Position(0, 0), before.replace("\r\n", "\n"))
        self.completer.opened(self.source)
        await self.shared.connection.link()

    def type(self, text, over=0):
        self.source.edit(self.cursor, self.cursor._replace(column=self.cursor.column + over), text)
        self.cursor = cursor_after(self.cursor, text)
        self.completer.edited(self.source, self.cursor)

    def erase(self):
        end, self.cursor = self.cursor, self.cursor._replace(column=self.cursor.column - 1)
        self.source.edit(self.cursor, end, "")
        self.completer.edited(self.source, self.cursor)

    def ask(self, manual=False):
        async def texts():
            hits = await self.completer.suggest(self.source, self.cursor, manual=manual)
            return [hit.suggestion.text for hit in hits]

        return asyncio.create_task(texts())

    async def heard(self, text):
        """Waits until the running request has read this."""
        await until(lambda: self.shared.request_log.records[-1].model_text == text)

    async def sent(self):
        """The requests that have reached the daemon, once all that were under way have."""
        await asyncio.sleep(0)
        await self.shared.connection.now()[0].status()
        return [self.daemon.requests.get() for _ in range(self.daemon.requests.qsize())]


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def next_in(items: queue.Queue):
    await until(items.qsize)
    return items.get()


@pytest.fixture
def own_daemon(address, monkeypatch):
    """No clock has a say unless a test gives it one."""
    for module, name in [(completer, "IDLE_S"), (completer, "SLOW_IDLE_S"), (generation, "SOFT_DEADLINE_S")]:
        monkeypatch.setattr(module, name, NEVER_S)
    monkeypatch.setattr(suggester, "LINGER_S", NEVER_S)
    monkeypatch.setattr(suggester, "SAMPLES_WAIT_S", NEVER_S)
    monkeypatch.setattr(generation, "_SLOW_CHARACTERS_PER_S", 0)
    with closing(ScriptedDaemon(address)) as daemon:
        yield daemon


@pytest.fixture
def user(own_daemon):
    return User(own_daemon)


def in_loop(test):
    @functools.wraps(test)
    def run(user, **fixtures):
        async def main():
            with closing(user.shared.connection):
                await asyncio.wait_for(test(user, **fixtures), WAIT_S)

        asyncio.run(main())

    return run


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

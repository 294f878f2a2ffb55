"""The real server process on stdio, with a scripted daemon on a real socket."""

import time
from contextlib import closing

import psutil
import pytest

from tests.lsp.harness import WAIT_S, Editor, ScriptedDaemon

URI = "file:///project/source/a.py"
HEADER = "def f():\n    "
REQUEST_CANCELLED = -32800


@pytest.fixture(scope="module")
def editors(daemon):
    editors = {encoding: Editor(daemon.address, encoding) for encoding in ("utf-8", "utf-16", "utf-32")}
    yield editors
    assert [editor.close() for editor in editors.values()] == [0, 0, 0]


@pytest.fixture
def own_daemon(address):
    with closing(ScriptedDaemon(address)) as daemon:
        yield daemon


@pytest.fixture
def editor(own_daemon):
    with closing(Editor(own_daemon.address, options={"timings": True})) as editor:
        editor.open(URI, HEADER)
        yield editor


def test_announces_inline_completion_and_incremental_edits(editors):
    for encoding, editor in editors.items():
        assert "inlineCompletionProvider" in editor.capabilities
        assert editor.capabilities["positionEncoding"] == encoding
        assert editor.capabilities["textDocumentSync"]["change"] == 2
        assert editor.capabilities["textDocumentSync"]["openClose"]


def test_the_daemon_gets_the_edited_text_with_plain_line_ends(editor, own_daemon):
    before = "\ufeff# page\f\u2028two\r\ns = '😀' + "
    editor.change(URI, {"text": before + "old\r\nlast\ud800\r\n"})
    span = {"start": editor.position_after(before), "end": editor.position_after(before + "old")}
    editor.change(URI, {"range": span, "text": "f()"})
    editor.items(URI, before + "f(")
    request = own_daemon.requests.get(timeout=WAIT_S)
    assert request.path == "source/a.py"
    assert request.prefix == ("# page\f\u2028two\n",)
    assert (request.typed, request.suffix) == ("s = '😀' + f(", ")\nlast\ufffd\n")


def test_answers_and_cancels_the_rest_once_the_function_ends(editor, own_daemon):
    own_daemon.says, own_daemon.reason = "return 1\n\n\ndef", None
    assert editor.accept(URI, HEADER, "") == HEADER + "return 1"
    assert own_daemon.cancels.get(timeout=WAIT_S) == own_daemon.requests.get(timeout=WAIT_S).id


def test_a_body_cut_by_the_token_limit_keeps_its_whole_statements(editor, own_daemon):
    own_daemon.says, own_daemon.reason = "a = 1\n    return a +", "length"
    assert editor.accept(URI, HEADER, "") == HEADER + "a = 1"


@pytest.mark.parametrize("cause", ["cancel", "edit", "request", "close"])
def test_a_stale_request_is_cancelled_at_the_daemon(editor, own_daemon, cause):
    own_daemon.reason = None
    request_id = editor.ask(URI, HEADER)
    running = own_daemon.requests.get(timeout=WAIT_S)
    {
        "cancel": lambda: editor.notify("$/cancelRequest", {"id": request_id}),
        "edit": lambda: editor.change(URI, {"text": HEADER + "r"}),
        "request": lambda: editor.ask(URI, HEADER[:-1]),
        "close": lambda: editor.notify("textDocument/didClose", {"textDocument": {"uri": URI}}),
    }[cause]()
    assert editor.answer(request_id)["error"]["code"] == REQUEST_CANCELLED
    assert own_daemon.cancels.get(timeout=WAIT_S) == running.id


def test_a_missing_daemon_is_reported_once_and_found_when_it_comes(address):
    with closing(Editor(address)) as editor:
        editor.open(URI, HEADER)
        assert [editor.items(URI, HEADER) for _ in range(3)] == [[], [], []]
        (shown,) = editor.told("window/showMessage")
        assert "no daemon is running" in shown["message"]
        with closing(ScriptedDaemon(address)) as daemon:
            daemon.says = "return 1"
            assert editor.accept(URI, HEADER, "") == HEADER + "return 1"


def test_a_failure_is_reported_again_only_after_a_success(editor, own_daemon):
    own_daemon.says = "return 1"
    for own_daemon.reason in ("failed", "failed", "stop", "failed"):
        editor.open(URI, HEADER)
        assert bool(editor.items(URI, HEADER)) == (own_daemon.reason == "stop")
    assert [shown["message"] for shown in editor.told("window/showMessage")] == ["kogd: the worker died; try again"] * 2


def test_a_position_outside_the_file_gets_nothing_and_one_line(editor, own_daemon):
    own_daemon.says = "return 1"
    assert editor.items(URI, "\n" * 7) == []
    assert "has no line 8" in editor.told("window/logMessage")[0]["message"]
    assert editor.accept(URI, HEADER, "") == HEADER + "return 1"


def test_exits_cleanly_with_a_request_running(editor, own_daemon):
    own_daemon.reason = None
    editor.ask(URI, HEADER)
    own_daemon.requests.get(timeout=WAIT_S)
    assert editor.answer(editor.request("shutdown", None))["result"] is None
    editor.notify("exit", None)
    assert editor.process.wait(WAIT_S) == 0


def test_timings_are_sent_when_asked_for(editor, own_daemon):
    own_daemon.says = "return 1"
    asked_at_s = time.perf_counter()
    request_id = editor.ask(URI, HEADER)
    editor.answer(request_id)
    answered_at_s = time.perf_counter()
    (timings,) = editor.told("kogd/timings")
    assert timings["id"] == request_id
    assert asked_at_s < timings["first_token_at_s"] < answered_at_s


def test_odd_and_long_files_are_served_in_150_megabytes_without_torch(editor, own_daemon):
    own_daemon.says = "1"
    functions = "".join(f"def f{n}(a):\n    b = a + {n}\n    return b\n\n" for n in range(5000))
    stairs = "".join(" " * depth + "if a:\n" for depth in range(600)) + " " * 600 + "'text'\n"
    texts = [functions, "a = [" + "1, " * 350_000, "([{" * 40_000 + "\n", "(\n" * 40_000, stairs, "\0\1\n" * 9000]
    for extension in ("py", "js", "ts", "tsx", "go", "rs", "c", "cpp", "java", "lua", "txt"):
        for text in texts if extension in ("py", "ts") else texts[:1]:
            uri, before = f"file:///project/odd.{extension}", text + "b = "
            editor.open(uri, before)
            assert editor.accept(uri, before, "") == before + "1"
    server = psutil.Process(editor.process.pid)
    assert server.memory_info().rss < 150e6
    libraries = [region.path for region in server.memory_maps()]
    assert any("tree_sitter" in path for path in libraries)
    assert not any("libtorch" in path for path in libraries)

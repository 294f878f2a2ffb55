"""The real server process on stdio, with a scripted daemon on a real socket."""

import random
import re
import time
from contextlib import closing

import psutil
import pytest

from tests.lsp.harness import AUTOMATIC, MANUAL, WAIT_S, Editor, ScriptedDaemon

URI = "file:///project/source/a.py"
HEADER = "def f():\n    "
REQUEST_CANCELLED, INVALID_REQUEST, INVALID_PARAMS, NOT_INITIALIZED = -32800, -32600, -32602, -32002


@pytest.fixture(scope="module")
def editors(daemon):
    editors = {encoding: Editor(daemon.address, encoding, {"timings": True}) for encoding in ("utf-8", "utf-16")}
    yield editors
    assert [editor.close() for editor in editors.values()] == [0, 0]


@pytest.fixture
def own_daemon(daemon, editors):
    """The module's daemon, with nothing left over from the test before."""
    daemon.reset()
    return daemon


@pytest.fixture
def editor(own_daemon, editors):
    editor = editors["utf-16"]
    editor.notifications.clear()
    editor.open(URI, HEADER)
    yield editor
    own_daemon.says, own_daemon.reason = "", "stop"
    editor.open(URI, HEADER)
    editor.items(URI, HEADER)  # the daemon has then heard all that the test has caused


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
    editor.change(URI, {"range": span, "text": "f(x)"})
    editor.items(URI, before + "f(")
    request = own_daemon.latest(lambda request: request.typed.endswith("f("))
    assert request.path == "source/a.py"
    assert request.prefix == ("# page\f\u2028two\n",)
    assert (request.typed, request.suffix) == ("s = '😀' + f(", "x)\nlast\ufffd\n")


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


def test_a_failure_is_reported_once(editor, own_daemon):
    own_daemon.says = "return 1"
    for own_daemon.reason in ("failed", "failed", "stop"):
        editor.open(URI, HEADER)
        assert bool(editor.items(URI, HEADER)) == (own_daemon.reason == "stop")
    assert [shown["message"] for shown in editor.told("window/showMessage")] == ["kogd: the worker died; try again"]


def test_a_position_outside_the_file_gets_nothing_and_one_line(editor, own_daemon):
    own_daemon.says = "return 1"
    assert editor.items(URI, "\n" * 7) == []
    assert "has no line 8" in editor.told("window/logMessage")[0]["message"]
    assert editor.accept(URI, HEADER, "") == HEADER + "return 1"


def test_a_malformed_request_is_answered(editor):
    request_id = editor.request("textDocument/inlineCompletion", {"textDocument": {"uri": URI}})
    assert editor.answer(request_id)["error"]["code"] == INVALID_PARAMS


def test_an_early_message_and_values_of_a_later_protocol_do_no_harm(own_daemon):
    own_daemon.says = lambda request: f"return {request.seed}"
    with closing(Editor(own_daemon.address, greets=False)) as editor:
        editor.open(URI, HEADER)
        assert editor.answer(editor.ask(URI, HEADER))["error"]["code"] == NOT_INITIALIZED
        later = {"workspace": {"symbol": {"symbolKind": {"valueSet": [1, 99]}}}}
        editor.greet(capabilities=later | {"general": {"positionEncodings": ["utf-7", "utf-8"]}}, trace="compact")
        assert editor.capabilities["positionEncoding"] == "utf-8"
        editor.notify("$/setTrace", {"value": "compact"})
        editor.open(URI, HEADER)
        assert [item["insertText"] for item in editor.items(URI, HEADER, trigger=99)] == ["return 0"]
        assert editor.told("window/showMessage") == []


def test_exits_cleanly_with_a_request_running_and_has_logged_nothing(address, tmp_path):
    with (
        (tmp_path / "log").open("w") as log,
        closing(ScriptedDaemon(address)) as daemon,
        closing(Editor(address, stderr=log)) as editor,
    ):
        daemon.reason = None
        editor.open(URI, HEADER)
        editor.change(URI, {"range": {"start": {"line": HEADER}}, "text": HEADER})
        editor.notify("$/cancelRequest", {"id": 1})
        running = editor.ask(URI, HEADER)
        daemon.requests.get(timeout=WAIT_S)
        assert len(list(editor.home.glob("editors/*.json"))) == 1
        assert editor.answer(editor.request("shutdown", None))["result"] is None
        assert editor.answer(running)["error"]["code"] == REQUEST_CANCELLED
        assert editor.answer(editor.ask(URI, HEADER))["error"]["code"] == INVALID_REQUEST
        editor.notify("exit", None)
        assert editor.process.wait(WAIT_S) == 0
        assert list(editor.home.glob("editors/*")) == []
    assert (tmp_path / "log").read_text() == ""


def test_typing_along_and_accepting_through_the_protocol(editor, own_daemon):
    own_daemon.says = 'é = "😀"\n    return é'
    editor.items(URI, HEADER)
    editor.insert(URI, HEADER, 'é = "😀')
    (item,) = editor.items(URI, HEADER + 'é = "😀')
    assert (item["insertText"], item["range"]["start"]) == ('"\n    return é', {"line": 1, "character": 11})
    assert own_daemon.requests.qsize() == 1
    editor.insert(URI, HEADER + 'é = "😀', item["insertText"])
    assert "error" not in editor.answer(editor.request("workspace/executeCommand", item["command"]))
    own_daemon.latest(lambda request: request.typed.endswith("return é") and request.priority == "speculative")
    assert "; accepted" in editor.why()


def test_only_a_manual_trigger_gives_several_items(editor, own_daemon):
    own_daemon.says = lambda request: f"return {request.seed}"
    assert len(editor.items(URI, HEADER)) == 1
    texts = [item["insertText"] for item in editor.items(URI, HEADER, MANUAL)]
    assert texts[0] == "return 0" and len(set(texts)) == len(texts) == 3


def test_an_edit_that_arrives_with_a_request_does_not_overtake_it(editor, own_daemon):
    own_daemon.reason = None
    with editor.at_once():
        request_id = editor.ask(URI, HEADER)
        editor.insert(URI, "", "import os\n")
    assert editor.answer(request_id)["error"]["code"] == REQUEST_CANCELLED


def test_of_edits_that_arrive_together_only_the_last_starts_work(editor, own_daemon):
    editor.items(URI, HEADER)
    own_daemon.reset()
    with editor.at_once():
        for typed, key in [("", "a"), ("a", "b"), ("ab", "c")]:
            editor.insert(URI, HEADER + typed, key)
    assert own_daemon.requests.get(timeout=WAIT_S).typed == "    abc"


@pytest.mark.parametrize("request_id", [2**70, "é", "\ud800"], ids=ascii)
def test_a_suggestion_is_answered_once(editor, own_daemon, request_id):
    own_daemon.says = "return 1"
    place = {"textDocument": {"uri": URI}, "position": editor.position_after(HEADER)}
    editor.notify("textDocument/inlineCompletion", place | {"context": {"triggerKind": AUTOMATIC}}, id=request_id)
    assert editor.answer(request_id)["result"]["items"][0]["insertText"] == "return 1"
    editor.why()
    assert not [message for message in editor.notifications if "id" in message]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_after_any_edits_the_daemon_gets_the_editors_text(editors, own_daemon, encoding):
    """But for closers and blanks at the cursor, which the anchor holds back."""
    editor, generator, text, cursor = editors[encoding], random.Random(encoding), "x", 0
    pieces = ["a", "b", " ", "(", ")", "\t", "\n", "\r", "\r\n", "\f", "\x85", "\u2028", "é", "日本", "😀"]
    editor.open(URI, text)
    for _ in range(150):
        changes = []
        for _ in range(generator.choice([1, 1, 1, 3])):
            offsets = [offset for offset in range(len(text) + 1) if text[offset - 1 : offset + 1] != "\r\n"]
            start, end = sorted(generator.choices(offsets, k=2))
            if cursor in offsets and generator.random() < 0.7:
                start = end = cursor
            inserted = "".join(generator.choices(pieces, k=generator.randrange(4)))
            span = {"start": editor.position_after(text[:start]), "end": editor.position_after(text[:end])}
            text, cursor = text[:start] + inserted + text[end:], start + len(inserted)
            changes.append({"range": span, "text": inserted} if generator.random() < 0.95 else {"text": text})
        cursor += text[cursor - 1 : cursor + 1] == "\r\n"
        editor.change(URI, *changes)
        editor.items(URI, text[:cursor], MANUAL)
        request = [own_daemon.requests.get() for _ in range(own_daemon.requests.qsize())][-1]
        before, after = (re.sub(r"\r\n?", "\n", part) for part in (text[:cursor], text[cursor:]))
        assert "".join(request.prefix) + request.typed == before
        assert after.endswith(request.suffix) and re.fullmatch(r"[)\s]*", after.removesuffix(request.suffix))


@pytest.mark.parametrize(
    ("uri", "path"),
    [
        ("untitled:Untitled-1", "Untitled-1"),
        ("file://", "untitled"),
        ("vscode-notebook-cell:/project/notes.ipynb#W1sZmlsZQ%3D%3D", "notes.ipynb"),
        ("git:/project/a.py?%7B%22ref%22%3A%22HEAD%22%7D", "a.py"),
        ("file:///elsewhere/%C3%A9%20b.py", "é b.py"),
        ("file:///project/a%00b.py", None),
        ("file://[broken/a.py", None),
        ("file:///project/" + "long" * 2000 + ".py", None),
    ],
    ids=["unsaved", "unnamed", "cell", "old version", "outside", "null", "no URI", "long"],
)
def test_any_document_is_served_without_a_pop_up(editor, own_daemon, uri, path):
    own_daemon.says = "return 1"
    editor.open(uri, HEADER, "python")
    assert editor.accept(uri, HEADER, "") == HEADER + "return 1"
    assert path in (None, own_daemon.requests.get(timeout=WAIT_S).path)
    editor.notify("textDocument/didClose", {"textDocument": {"uri": uri}})
    assert editor.told("window/showMessage") == []


def test_malformed_edits_are_reported_once_and_serving_goes_on(editor, own_daemon):
    for _ in range(3):
        editor.change(URI, {"range": "nowhere", "text": "x"})
    assert len(editor.told("window/showMessage")) == 1
    own_daemon.says = "return 1"
    assert editor.accept(URI, HEADER, "") == HEADER + "return 1"


def test_a_megabyte_line_can_be_typed_in(editor, own_daemon):
    own_daemon.says, before = "1", "a = [" + "'é', " * 200_000
    editor.open(URI, before + "]\r\n")
    for key in "234":
        editor.insert(URI, before, key)
        before += key
        assert [item["insertText"] for item in editor.items(URI, before)] == ["1"]
        assert before.endswith(own_daemon.latest(lambda request, key=key: request.typed.endswith(key)).typed)


def test_a_file_past_the_limit_gets_an_explained_nothing(editor, own_daemon):
    own_daemon.says = "return 1"
    editor.open(URI, HEADER + "\n" * 200_000)
    assert editor.items(URI, HEADER) == []
    assert "over 200,000 lines" in editor.why()


def test_timings_are_sent_when_asked_for(editor, own_daemon):
    own_daemon.says = "return 1"
    asked_at_s = time.perf_counter()
    request_id = editor.ask(URI, HEADER)
    editor.answer(request_id)
    answered_at_s = time.perf_counter()
    timings = editor.await_message(lambda message: message.get("method") == "kogd/timings")["params"]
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

"""What editors are told of a daemon that is missing, loading, failing or restarted."""

from contextlib import closing

from kogd_comm.wire.messages import Failed, Progress, Unloaded, Welcome
from tests.lsp.harness import MANUAL, WAIT_S, Editor, ScriptedDaemon

URI = "file:///project/a.py"
HEADER = "def f():\n    "


def test_the_status_follows_a_daemons_life_with_no_key_and_no_pop_up(address):
    with closing(Editor(address, options={"status": True})) as editor:
        editor.open(URI, HEADER)
        assert "no daemon is running" in editor.await_status(state="offline")["message"]
        assert [editor.items(URI, HEADER) for _ in range(3)] == [[], [], []]
        assert "typing, 3 times\n  not asked   no daemon is running" in editor.why()

        with closing(ScriptedDaemon(address, is_loading=True)) as daemon:
            hello = daemon.greetings.get(timeout=WAIT_S)
            daemon.send(Progress(id=hello.id, model="big", stage="download", done=10**9, total=4 * 10**9))
            assert editor.await_status(state="loading", progress=0.25)["message"] == "downloading big (4.0 GB)"
            daemon.says, waiting = "return 1", editor.ask(URI, HEADER)
            daemon.send(Welcome(id=hello.id, model="small", context_bytes=8000, warning="a weak model"))
            assert editor.answer(waiting)["result"]["items"][0]["insertText"] == "return 1"
            status = editor.await_status(state="ready", model="small", warning="a weak model", progress=None)
            assert status["latencyMs"] >= 0

            daemon.state = "unloaded"
            daemon.send(Unloaded())
            editor.await_status(state="ready", message="the model is unloaded; typing loads it")
            assert daemon.hellos == 1

        editor.await_status(state="offline")
        with closing(ScriptedDaemon(address)) as daemon:
            editor.await_status(state="ready", model="scripted")
            daemon.says = "2"
            editor.insert(URI, HEADER, "x = ")
            assert editor.accept(URI, HEADER + "x = ", "") == HEADER + "x = 2"
        assert editor.told("window/showMessage") == []


def test_a_plain_client_hears_once_of_each_error_and_recovers(address):
    with closing(Editor(address, options=None)) as editor:
        editor.open(URI, HEADER)
        for typed in ("", "x", "xx"):
            editor.insert(URI, HEADER + typed, "x")
            assert editor.items(URI, HEADER + typed + "x") == []
        (shown,) = editor.told("window/showMessage")
        assert "no daemon is running" in shown["message"]

        with closing(ScriptedDaemon(address, is_loading=True)) as daemon:
            waiting = editor.ask(URI, HEADER)
            daemon.state, hello = "failed", daemon.greetings.get(timeout=WAIT_S)
            daemon.send(Failed(id=hello.id, error="no such model; name another"))
            assert editor.answer(waiting)["result"]["items"] == []
            daemon.is_loading, daemon.says = False, " = 1"
            assert editor.items(URI, HEADER + "xxx", MANUAL)[0]["insertText"] == " = 1"
        assert [each["message"] for each in editor.told("window/showMessage")[1:]] == [
            "kogd: no such model; name another"
        ]
        assert editor.told("kogd/status") == []


def test_a_request_counts_as_busy_once_it_is_slow_and_until_it_ends(daemon):
    daemon.reset()
    daemon.reason = None
    with closing(Editor(daemon.address, options={"status": True})) as editor:
        editor.open(URI, HEADER)
        editor.await_status(state="ready", busy=False)
        waiting = editor.ask(URI, HEADER)
        editor.await_status(state="ready", busy=True)
        editor.notify("$/cancelRequest", {"id": waiting})
        editor.await_status(state="ready", busy=False)

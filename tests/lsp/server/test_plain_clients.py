"""What editors without a kogd plugin get: an entry in the completion menu, and code actions."""

import tempfile
from contextlib import closing

import pytest

from tests.daemon.harness import Kogd, eventually
from tests.lsp.harness import WAIT_S, Editor
from tests.lsp.refactor.harness import PATIENCE_S, ChatDaemon
from tests.lsp.refactor.test_editor_requests import with_edits
from tests.providers.upstream.mock_server import MockUpstream

URI = "file:///project/a.py"
TAKES_EDITS = {"workspace": {"applyEdit": True, "workspaceEdit": {"documentChanges": True}}}
SHOWS_GHOST_TEXT = {"textDocument": {"inlineCompletion": {}}}
REWRITES = ["kogd: Add documentation", "kogd: Simplify", "kogd: Fix bugs"]
CODE = "LIMIT = 1\n\n\ndef stub():\n    pass\n\n\ndef one():\n    return 0 + 1\n"


def greeted(address, capabilities, options=()):
    editor = Editor(address, options=options, greets=False)
    editor.greet(capabilities=capabilities)
    return closing(editor)


def menu(editor, before):
    params = {"textDocument": {"uri": URI}, "position": editor.position_after(before)}
    return editor.answer(editor.request("textDocument/completion", params))["result"]["items"]


@pytest.mark.parametrize(
    ("capabilities", "options", "providers"),
    [
        (TAKES_EDITS | SHOWS_GHOST_TEXT, {}, {"codeActionProvider"}),
        (TAKES_EDITS | SHOWS_GHOST_TEXT, {"completionItems": True, "codeActions": False}, {"completionProvider"}),
    ],
)
def test_a_client_is_offered_what_it_can_use(daemon, capabilities, options, providers):
    with greeted(daemon.address, capabilities, options) as editor:
        assert editor.capabilities.keys() & {"completionProvider", "codeActionProvider"} == providers


def test_the_daemon_works_only_for_the_requests_of_a_menu_until_ghost_text_is_asked_for(daemon):
    daemon.reset()
    daemon.says, hellos = "1", daemon.hellos
    with greeted(daemon.address, {}, {"replay": False}) as editor:
        editor.open(URI, "")
        for count, key in enumerate("x = "):
            editor.insert(URI, "x = "[:count], key)
        assert "asked for nothing yet" in editor.why()
        assert [item["label"] for item in menu(editor, "x = ")] == ["1"]
        editor.insert(URI, "x = ", "2 + ")
        assert editor.items(URI, "x = 2 + ")
        assert daemon.hellos == hellos + 1
        assert [daemon.requests.get(timeout=WAIT_S).priority for _ in range(2)] == ["interactive"] * 2

        assert menu(editor, "x = 2 + ") == []  # it would double the ghost text
        editor.insert(URI, "x = 2 + ", "3 + ")
        assert daemon.requests.get(timeout=WAIT_S).priority == "speculative"

        editor.open(URI, "a = 1\n")
        editor.insert(URI, "", "b = 2\n", replaced="a = 1\n")  # which is not typing
        editor.insert(URI, "b = 2\n", "c = ")
        assert daemon.requests.get(timeout=WAIT_S).typed.endswith("c = ")


class TestTheMenu:
    @pytest.fixture(scope="class")
    @staticmethod
    def editor(daemon):
        with greeted(daemon.address, {}) as editor:
            yield editor

    @pytest.mark.parametrize(
        ("before", "after", "said", "label", "accepted"),
        [
            ("s = '😀' + grö", "\n", "ße * 2", "größe * 2", "s = '😀' + größe * 2\n"),
            ("if f(a", ")\n", "b):", "ab):", "if f(ab):\n"),
            ("x = ", "\n", "a" * 70, "a" * 60 + " …", f"x = {'a' * 70}\n"),
            ("def f():\r\n    ", "\r\n", "a = 1\n    b = 2", "a = 1 …", "def f():\r\n    a = 1\r\n    b = 2\r\n"),
        ],
    )
    def test_an_entry_starts_with_the_word_at_the_cursor(self, editor, daemon, before, after, said, label, accepted):
        daemon.says = said
        editor.open(URI, before + after)
        (item,) = menu(editor, before)
        assert (item["label"], with_edits(before + after, [item["textEdit"]])) == (label, accepted)
        assert (said in item.get("documentation", {}).get("value", "")) == label.endswith("…")


class TestCodeActions:
    @pytest.fixture(scope="class")
    @staticmethod
    def pair():
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(ChatDaemon(f"ipc://{folder}/daemon")) as model,
            greeted(model.address, TAKES_EDITS) as editor,
        ):
            yield editor, model

    @pytest.fixture
    def model(self, pair):
        pair[1].reset()
        return pair[1]

    @pytest.fixture
    def editor(self, pair):
        pair[0].open(URI, CODE)
        return pair[0]

    def actions(self, editor, at, selected="", uri=URI, **context):
        before = CODE[: CODE.index(at)]
        span = {"start": editor.position_after(before), "end": editor.position_after(before + selected)}
        params = {"textDocument": {"uri": uri}, "range": span, "context": {"diagnostics": [], **context}}
        actions = editor.answer(editor.request("textDocument/codeAction", params))["result"]
        return {action["title"]: action for action in actions}

    def run(self, editor, action):
        assert "error" not in editor.answer(editor.request("workspace/executeCommand", action["command"]))

    def wait_for_message(self, editor, words):
        editor.await_message(lambda message: words in message.get("params", {}).get("message", ""))

    def test_only_what_can_run_is_listed_and_no_model_is_asked(self, editor, model):
        assert list(self.actions(editor, "pass")) == ["kogd: Write the body"]
        assert list(self.actions(editor, "return")) == list(self.actions(editor, "LIMIT", "LIMIT = 1")) == REWRITES
        assert list(self.actions(editor, "return", only=["refactor"])) == REWRITES
        assert self.actions(editor, "return", only=["source.fixAll", "ref"]) == {}
        editor.open(secret := "file:///project/.env", CODE, "python")
        assert self.actions(editor, "pass", uri=secret) == self.actions(editor, "pass", uri="file:///closed.py") == {}
        assert model.chats == []

    @pytest.mark.parametrize("selected", ["r", "return", "+ 1\n"])
    def test_part_of_a_line_stands_for_the_definition_around_it(self, editor, selected):
        action = self.actions(editor, CODE[CODE.rindex(selected) :], selected)["kogd: Simplify"]
        *_, span = action["command"]["arguments"]
        assert span["start"] == span["end"] and span["start"]["line"] == 8

    def test_an_action_is_applied_by_the_editor_to_the_version_that_it_was_made_for(self, editor, model):
        model.replaces("0 + 1", "1")
        self.run(editor, self.actions(editor, "return", "r")["kogd: Simplify"])
        request = editor.await_message(lambda message: message.get("method") == "workspace/applyEdit")
        (change,) = request["params"]["edit"]["documentChanges"]
        assert change["textDocument"] == {"uri": URI, "version": 1}
        assert with_edits(CODE, change["edits"]) == CODE.replace("0 + 1", "1")
        editor.send(id=request["id"], result={"applied": False})
        self.wait_for_message(editor, "did not apply")

    def test_the_next_edit_comes_first_unless_the_client_asks_for_edits_itself(self, model):
        before, renamed = "def f(", "def f(size):\r\n    return '😀', old\r\n"
        with greeted(model.address, TAKES_EDITS) as editor:
            editor.open(URI, renamed.replace("size", "old"))
            editor.insert(URI, before, "size", replaced="old")
            (title, action), *others = self.actions(editor, "LIMIT", triggerKind=2).items()
            assert (title, list(dict(others))) == ("kogd: In line 2, change `old` to `size`", REWRITES)
            (change,) = action["edit"]["documentChanges"]
            assert change["textDocument"] == {"uri": URI, "version": 2}
            assert with_edits(renamed, change["edits"]) == renamed.replace("old", "size")
            self.run(editor, action)
            assert "accepted" in editor.why()

            params = {"textDocument": {"uri": URI}, "position": editor.position_after(before)}
            assert editor.answer(editor.request("textDocument/copilotInlineEdit", params))["result"]["edits"]
            assert list(self.actions(editor, "LIMIT")) == REWRITES

    def test_only_a_list_that_the_user_opens_asks_the_edit_model(self, tmp_path):
        with MockUpstream() as upstream, closing(Kogd(tmp_path)) as kogd:
            upstream.script = ["<|marker_1|>def area(w, h):\n    h += 1\n    return w\n<|marker_2|>"]
            kogd.start("serve", "--model", "none", "--upstream", upstream.url, "--edit-model", "upstream:zeta-2.1")
            kogd.wait_for("ready")
            with greeted(kogd.address, TAKES_EDITS) as editor:
                editor.open(URI, "def area(w):\r\n    return w\r\n")
                editor.insert(URI, "def area(w", ", h")
                action = eventually(lambda: self.actions(editor, "LIMIT").get("kogd: In line 2, insert `h += 1`"))
                (change,) = action["edit"]["documentChanges"]
                edited = with_edits("def area(w, h):\r\n    return w\r\n", change["edits"])
                assert edited == "def area(w, h):\r\n    h += 1\r\n    return w\r\n"
                assert list(self.actions(editor, "LIMIT", triggerKind=2)) == REWRITES

    def test_an_edit_before_or_during_an_action_drops_it(self, editor, model):
        model.reason = None
        action = self.actions(editor, "pass")["kogd: Write the body"]
        self.run(editor, action)
        assert model.was_asked.wait(PATIENCE_S)
        editor.insert(URI, "", "x")
        self.wait_for_message(editor, "the answer was dropped")
        assert model.was_cancelled.wait(PATIENCE_S)
        self.run(editor, action)
        self.wait_for_message(editor, "changed since the action was listed")
        assert len(model.chats) == 1

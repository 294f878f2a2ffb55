"""`kogd/rewrite` with `followUses`, against a real server."""

import pytest

from tests.lsp.harness import Editor
from tests.lsp.refactor.harness import PATIENCE_S, fenced
from tests.lsp.refactor.test_editor_requests import with_edits

HOME = "def old(a):\n    return a\n\n\nold(0)\n"
USER = "from a import old\n\n\ndef use():\n    return old(1)\n"


@pytest.fixture(scope="module")
def editor(chat_daemon):
    editor = Editor(chat_daemon.address)
    yield editor
    editor.close()


@pytest.fixture
def home(editor, model, tmp_path):
    """The URI of an open file in a project of its own."""
    (tmp_path / ".git").mkdir()
    (tmp_path / "a.py").write_text(HOME)
    editor.open(uri := (tmp_path / "a.py").as_uri(), HOME)
    model.replaces("old", "new")
    return uri


def send(editor, uri, instruction="rename it to new", **options):
    span = {side: {"line": 0, "character": 5} for side in ("start", "end")}
    params = {"textDocument": {"uri": uri}, "range": span, "instruction": instruction, "followUses": True}
    return editor.request("kogd/rewrite", params | options)


def ask(editor, uri, *arguments, **options):
    return editor.answer(send(editor, uri, *arguments, **options))


def renamed(text):
    return text.replace("old", "new")


def test_a_rename_reaches_saved_files_and_unsaved_buffers_and_writes_nothing(editor, model, home, tmp_path):
    saved, unsaved = USER.replace("\n", "\r\n").rstrip(), f"\ufeff{USER}print('é😀', old)\n"
    (tmp_path / "b c.py").write_text(saved, "utf-8-sig", newline="")
    (tmp_path / "d.py").write_text("from a import old  # long ago\n")
    (tmp_path / "namesake.py").write_text("def old():\n    pass\n")
    editor.open(uri := (tmp_path / "d.py").as_uri(), unsaved)
    result = ask(editor, home)["result"]
    assert with_edits(HOME, result["edits"]) == renamed(HOME)
    first, second = result["otherFiles"]
    assert (first["uri"], first["version"], first["oldText"]) == ((tmp_path / "b c.py").as_uri(), None, USER.rstrip())
    assert (second["uri"], second["version"], second["oldText"]) == (uri, 1, unsaved[1:])
    assert [with_edits(saved, first["edits"]), with_edits(unsaved, second["edits"])] == [
        *map(renamed, (saved, unsaved))
    ]
    assert (result["unsettled"], result["notes"], len(model.chats)) == ([], [], 1)
    assert (tmp_path / "b c.py").read_bytes().decode("utf-8-sig") == saved


def test_calls_go_to_the_model_and_what_it_leaves_is_placed_in_the_changed_text(editor, model, home, tmp_path):
    (tmp_path / "b.py").write_text(text := f"{USER}\n\nprint('😀', old(2))\n")
    changes = {"old(a)": "old(a, b)", "old(0)": "old(0, 0)", "old(1)": "old(\n    1, 0)"}
    model.says = lambda code: fenced(next((code.replace(*each) for each in changes.items() if each[0] in code), code))
    result = ask(editor, home, "add the parameter b")["result"]
    assert with_edits(HOME, result["edits"]) == HOME.replace("(a)", "(a, b)").replace("(0)", "(0, 0)")
    assert with_edits(text, result["otherFiles"][0]["edits"]).split("\n")[8] == "print('😀', old(2))"
    (use,) = result["unsettled"]
    assert use["uri"] == (tmp_path / "b.py").as_uri() and "new signature" in use["message"]
    assert use["range"] == {"start": {"line": 8, "character": 12}, "end": {"line": 8, "character": 15}}


def test_without_the_option_no_use_is_changed(editor, home, tmp_path):
    (tmp_path / "b.py").write_text(USER)
    result = ask(editor, home, followUses=False)["result"]
    assert (with_edits(HOME, result["edits"]), result["otherFiles"]) == (HOME.replace("old", "new", 1), [])
    assert result["notes"] == ["old is now new; uses not updated: a.py:5, b.py:1, b.py:5"]
    assert len(result["unsettled"]) == 3
    assert ask(editor, home, followUses="yes")["error"]["code"] == -32602


@pytest.mark.parametrize("uri", ["untitled:Untitled-1", "git:{}/a.py?HEAD", "vscode-notebook-cell:{}/a.ipynb#1"])
def test_a_text_that_is_no_file_of_the_project_stands_alone(editor, home, tmp_path, uri):
    (tmp_path / "b.py").write_text(USER)
    editor.open(uri := uri.format(tmp_path), HOME, "python")
    result = ask(editor, uri)["result"]
    assert (with_edits(HOME, result["edits"]), result["otherFiles"], result["unsettled"]) == (renamed(HOME), [], [])


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [("b.py", f"{USER}new = 1\n", "means something else at b.py"), ("private.py", USER, "private.py:1 cannot follow")],
)
def test_a_rename_that_cannot_be_whole_is_refused(editor, model, home, tmp_path, name, text, words):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / ".kogd.toml").write_text('exclude = ["private.py"]')
    (tmp_path / ("b.py" if name == "b.py" else f"sub/{name}")).write_text(text)
    assert words in ask(editor, home)["error"]["message"] and len(model.chats) == 1


def test_the_answer_is_dropped_if_another_buffer_that_it_changes_is_edited(editor, model, home, tmp_path):
    (tmp_path / "b.py").write_text(USER)
    editor.open(uri := (tmp_path / "b.py").as_uri(), USER)

    def says(code):
        if "old(1)" in code:
            editor.change(uri, {"text": f"# typed\n{USER}"})
            editor.answer(editor.request("kogd/fill", {}))  # so that the server has seen the edit
            model.was_edited.set()
        return fenced(code.replace("old(", "old(b, "))

    model.says, model.was_edited = says, type(model.was_asked)()
    request = send(editor, home, "add the parameter b")
    assert model.was_edited.wait(PATIENCE_S)
    assert "b.py changed meanwhile" in editor.answer(request)["error"]["message"]


def test_an_import_stays_that_an_unsaved_buffer_takes_from_this_one(editor, model, tmp_path):
    (tmp_path / ".git").mkdir()
    text = "def old():\n    return os, re\n\n\nimport os\nimport re\n"
    editor.open(uri := (tmp_path / "a.py").as_uri(), text)
    editor.open((tmp_path / "b.py").as_uri(), "from a import os\n")
    model.replaces("os, re", "1")
    result = ask(editor, uri, "return 1")["result"]
    assert with_edits(text, result["edits"]) == "def old():\n    return 1\n\n\nimport os\n"

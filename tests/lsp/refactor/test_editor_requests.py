"""`kogd/rewrite` and `kogd/fill`: what they do to a buffer, and how a real server answers them."""

import pytest

from kogd_lsp.documents.document import Document
from kogd_lsp.refactor.errors import RefusalError
from tests.lsp.harness import Editor
from tests.lsp.refactor.harness import PATIENCE_S, code_in, fenced, rewrite

TWO = "def f():\n    a = 1\n    b = 1\n    return a\n\n\ndef g():\n    return 1\n"


@pytest.fixture(scope="module")
def editor(chat_daemon):
    editor = Editor(chat_daemon.address)
    yield editor
    editor.close()


def ask(editor, uri, before, instruction="improve it"):
    position = editor.position_after(before)
    params = {"textDocument": {"uri": uri}, "range": {"start": position, "end": position}, "instruction": instruction}
    return editor.request("kogd/rewrite", params)


def with_edits(text, edits):
    document = Document(text)
    for edit in reversed(edits):
        start, end = (edit["range"][side] for side in ("start", "end"))
        places = (document.position(each["line"], each["character"], "utf-16") for each in (start, end))
        document.replace(*places, edit["newText"])
    return document.text


def test_a_rewrite_comes_as_edits_with_the_version_and_the_stale_uses(editor, model, tmp_path):
    (tmp_path / "user.py").write_text("from a import f\n")
    (tmp_path / "a.py").write_text("f()  # saved long ago\n")
    text, uri = '\ufeffprint(f)\r\n\r\ndef f():\r\n    return "😀" * 1', (tmp_path / "a.py").as_uri()
    editor.open(uri, text)
    model.says = fenced('import os\n\ndef g():\n    return "😀" * os.N')
    result = editor.answer(ask(editor, uri, text))["result"]
    assert with_edits(text, result["edits"]) == (
        '\ufeffimport os\r\n\r\nprint(f)\r\n\r\ndef g():\r\n    return "😀" * os.N'
    )
    assert (result["version"], result["notes"]) == (1, ["f is now g; uses not updated: a.py:3, user.py:1"])


def test_a_download_that_a_rewrite_waits_for_is_announced_once_with_its_size(editor, model):
    model.progress = [{"model": "a/b", "stage": "download", "done": done, "total": 3_100_000_000} for done in (0, 5)]
    editor.open("untitled:download", TWO, "python")
    model.replaces("b = 1", "b = 2")
    assert editor.answer(ask(editor, "untitled:download", "def f"))["result"]["edits"]
    assert [each["message"] for each in editor.told("window/showMessage")] == ["downloading a/b (3.1 GB) for rewrites"]


def test_a_stub_is_filled(editor, model):
    text, uri = "def add(a, b):\n    pass\n", "untitled:Untitled-1"
    editor.open(uri, text, "python")
    model.replaces("pass", "return a + b")
    request = editor.request("kogd/fill", {"textDocument": {"uri": uri}, "position": {"line": 1, "character": 0}})
    assert with_edits(text, editor.answer(request)["result"]["edits"]) == "def add(a, b):\n    return a + b\n"


def test_a_rewrite_is_dropped_if_the_buffer_changed(editor, model):
    uri = "file:///project/changed.py"
    editor.open(uri, TWO)

    def answer_after_an_edit(code):
        editor.change(uri, {"text": "# new\n" + TWO})
        editor.answer(editor.request("kogd/fill", {}))  # so that the server has seen the edit
        model.was_edited.set()
        return code.replace("1", "2")

    model.says, model.was_edited = answer_after_an_edit, type(model.was_asked)()
    request = ask(editor, uri, "def")
    assert model.was_edited.wait(PATIENCE_S)
    assert "buffer changed" in editor.answer(request)["error"]["message"]


def test_cancelling_reaches_the_daemon(editor, model):
    editor.open("file:///project/slow.py", TWO)
    model.reason = None
    request = ask(editor, "file:///project/slow.py", "def")
    assert model.was_asked.wait(PATIENCE_S)
    editor.notify("$/cancelRequest", {"id": request})
    assert editor.answer(request)["error"]["code"] == -32800
    assert model.was_cancelled.wait(PATIENCE_S)


@pytest.mark.parametrize(
    ("name", "instruction", "words"),
    [(".env", "x", "never reads"), ("a.py", " ", "empty"), ("a.py", 5, "malformed"), ("a.sql", "x", "select")],
)
def test_a_refusal_is_one_line_and_sends_nothing(editor, model, name, instruction, words):
    editor.open(f"file:///project/{name}", TWO)
    error = editor.answer(ask(editor, f"file:///project/{name}", "def", instruction))["error"]
    assert words in error["message"] and "\n" not in error["message"] and not error.get("data")
    assert not model.chats


@pytest.mark.parametrize(
    ("name", "marked", "shown"),
    [
        ("a.py", TWO.replace("b = 1", "‸b =‸ 1"), ["b = 1"]),
        ("a.py", TWO.replace("    b = 1\n", "‸    b = 1\n‸"), ["b = 1"]),
        ("a.py", f"‸{TWO}‸", [TWO.split("\n\n\n")[0], "def g():\n    return 1"]),
        ("a.py", "x = 1\n‸y = 1\nif y:\n    z = 1‸\n", ["y = 1\nif y:\n    z = 1"]),
        ("a.cr", "def f\r\n  ‸if a\r\n    1\r\n  end‸\r\n  1\r\nend", ["if a\n  1\nend"]),
    ],
)
def test_only_the_selection_is_rewritten(model, name, marked, shown):
    model.replaces("1", "2")
    before, selected, after = marked.replace("b =‸ 1", "b = 1‸").split("‸")
    assert rewrite(model, name, marked)[0] == before + selected.replace("1", "2") + after
    assert [code_in(chat) for chat in model.chats] == shown


def test_a_selection_may_bring_an_import_or_come_back_in_its_function(model):
    marked = TWO.replace("b = 1", "‸b = 1‸")
    model.says = fenced("import os\n\nb = os.sep")
    assert rewrite(model, "a.py", marked)[0] == "import os\n\n\n" + TWO.replace("b = 1", "b = os.sep")
    model.says = fenced("def f():\n    a = 1\n    b = 2\n    return a")
    assert rewrite(model, "a.py", marked)[0] == TWO.replace("b = 1", "b = 2")
    for answer, words in [
        ("def f():\n    b = 2", "more than the selection"),
        ("b = (", "parse"),
        ("...", "placeholder"),
    ]:
        model.says = fenced(answer)
        with pytest.raises(RefusalError, match=words):
            rewrite(model, "a.py", marked)


@pytest.mark.parametrize(
    ("name", "head", "stub", "body", "tail"),
    [
        ("a.py", 'def f(a):\n    """Doc."""\n    ', "...", "return a", "\n"),
        (
            "a.py",
            "class A:\n    def f(a):\n        ",
            "# TODO: all",
            "return a",
            "\n\n    def g(a):\n        return 1\n",
        ),
        ("a.py", "def f(a):\n    ", "raise NotImplementedError", "return a", "\n"),
        ("a.ts", "function f(a) {\n  ", 'throw new Error("not implemented");', "return a;", "\n}\n"),
        ("a.go", "package a\n\nfunc f(a int) int {\n\t", 'panic("todo")', "return a", "\n}\n"),
        ("a.rs", "fn f(a: u8) -> u8 {\n    ", "todo!()", "a", "\n}\n"),
        ("a.c", "int f(int a) {\n  ", "/* TODO */\n  return 0;", "return a;", "\n}\n"),
        ("a.lua", "function f(a)\n  ", "-- TODO", "return a", "\nend\n"),
    ],
)
def test_stubs(model, name, head, stub, body, tail):
    model.replaces(stub, body)
    assert rewrite(model, name, f"{head}‸{stub}{tail}", None)[0] == head + body + tail
    with pytest.raises(RefusalError, match="already has a body"):
        rewrite(model, name, f"{head}‸{body}{tail}", None)
    model.says = fenced
    with pytest.raises(RefusalError, match=r"does not fill|does not parse"):
        rewrite(model, name, f"{head}‸{stub}{tail}", None)

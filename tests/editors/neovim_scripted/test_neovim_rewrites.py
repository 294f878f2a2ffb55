"""Showing a rewrite as a diff, and applying its edits or dropping them."""

import pytest


def lines_edit(first, stop, text):
    return {"range": {"start": {"line": first, "character": 0}, "end": {"line": stop, "character": 0}}, "newText": text}


def answer_rewrite(server, request, *edits, notes=(), version=None, **fields):
    version = version or server.versions[request["params"]["textDocument"]["uri"]]
    result = {"edits": edits, "version": version, "notes": notes, "otherFiles": [], "unsettled": []}
    server.send(id=request["id"], result=result | fields)


@pytest.mark.parametrize(
    ("edits", "rewritten"),
    [
        ([lines_edit(0, 0, "import math\n"), lines_edit(1, 2, "B\nB\n")], "import math\na\nB\nB\nc\n"),
        ([lines_edit(0, 1, ""), lines_edit(3, 3, "d\n")], "b é\nc\nd\n"),
        ([lines_edit(1, 3, "")], "a\n"),
        ([lines_edit(0, 3, "z\n")], "z\n"),
    ],
)
def test_a_rewrite_of_a_selection_is_one_undo_step(editor, server, edits, rewritten):
    editor.open("selected.py", "‸\nb é\nc\n")
    editor.press('ia<Esc>Vj:Kogd rewrite use a | b, 100% "so" \\n<CR>')
    request = server.request("kogd/rewrite")
    assert request["params"]["instruction"] == 'use a | b, 100% "so" \\n'
    assert request["params"]["range"] == {"start": {"line": 0, "character": 0}, "end": {"line": 1, "character": 4}}
    assert editor.status() == "kogd rewriting"
    answer_rewrite(server, request, *edits, notes=["b.py:3 still uses a"])
    assert "b.py:3 still uses a" in editor.wait_for_diff()
    assert editor.text_of("selected.py") == "a\nb é\nc\n"
    editor.press("<CR>")
    assert editor.text() == rewritten
    editor.press("u")
    assert editor.text() == "a\nb é\nc\n"


@pytest.mark.parametrize(
    ("keys", "text", "words"), [("x", "b\n", "dropped"), (":Kogd cancel<CR>", "ab\n", "cancelled")]
)
def test_an_edit_or_a_cancel_drops_the_rewrite(editor, server, keys, text, words):
    editor.open("dropped.py", "‸ab\n")
    editor.press(":Kogd fill<CR>")
    request = server.request("kogd/fill")
    editor.press(keys)
    answer_rewrite(server, request, lines_edit(0, 1, "late\n"), version=1)
    editor.wait_for_message(words)
    server.settle(editor)
    assert editor.text() == text
    assert server.is_cancelled(request) == (words == "cancelled")  # at an edit, it is the server that stops the model


def test_a_read_only_buffer_is_refused_before_the_request_and_at_the_answer(editor, server):
    editor.open("locked.py", "‸a\n")
    editor.press(":Kogd fill<CR>:set readonly<CR>")
    answer_rewrite(server, server.request("kogd/fill"), lines_edit(0, 1, "b\n"))
    editor.wait_for_message("read-only")
    editor.press(":Kogd fill<CR>:Kogd rewrite shout<CR>")
    server.settle(editor)
    assert editor.told()[1:] == ["kogd: this buffer is read-only; :set noreadonly"] * 3
    assert (editor.text(), len(server.params_of("kogd/fill")), server.params_of("kogd/rewrite")) == ("a\n", 1, [])


def test_a_rewrite_lands_in_its_own_buffer_even_where_suggestions_are_off(editor, server):
    uri = editor.open("lent.py", "‸a\n").as_uri()
    editor.command("Kogd toggle buffer")
    editor.nvim.input(":Kogd rewrite<CR>shout<CR>")
    request = server.request("kogd/rewrite")
    assert request["params"]["instruction"] == "shout"
    editor.open("other.py", "other\n")
    answer_rewrite(server, request, lines_edit(0, 1, "A\n"))
    editor.wait_for_message("the change is ready")
    assert editor.text() == "other\n"  # the diff has not taken the cursor
    editor.press(":buffer lent.py | Kogd apply<CR>")
    server.settle(editor)
    assert (editor.text(), len(editor.nvim.windows)) == ("A\n", 1)
    assert uri not in server.documents


def test_a_rewrite_never_writes_stand_ins_for_odd_bytes(editor, server):
    editor.open("bytes.py", "‸a = '\udce9'\n")
    editor.press(":Kogd rewrite rename a<CR>")
    answer_rewrite(server, server.request("kogd/rewrite"), lines_edit(0, 1, "b = '?'\n"))
    editor.wait_for_message("not UTF-8")
    assert not editor.nvim.current.buffer.options["modified"]


def test_a_rewrite_that_is_cut_off_says_so(editor, server):
    editor.press(":Kogd fill<CR>")
    server.request("kogd/fill")
    server.crash()
    editor.wait_for_message("the language server ended before it answered")


@pytest.fixture
def renamed(editor, server):
    """A rewrite that waits as a diff. Its second file is not loaded, and has a BOM, CRLF and no last line end."""
    (other := editor.folder / "caller.py").write_bytes("\ufeffold()\r\né = old".encode())
    editor.open("defined.py", "‸def old():\n    pass\n")
    editor.press(":Kogd rewrite rename it<CR>")
    request = server.request("kogd/rewrite")
    assert request["params"]["followUses"] is True
    edit = lines_edit(0, 1, "new()\r\n")
    edit["range"]["start"]["character"] = len("\ufeff".encode())
    use = {"start": {"line": 1, "character": 5}, "end": {"line": 1, "character": 8}}
    answer_rewrite(
        server,
        request,
        lines_edit(0, 1, "def new():\n"),
        otherFiles=[{"uri": other.as_uri(), "version": None, "oldText": "old()\né = old", "edits": [edit]}],
        unsettled=[{"uri": other.as_uri(), "range": use, "message": "it may be another old"}],
    )
    editor.wait_for_diff()
    return other


def test_a_diff_of_two_files_is_applied_to_both_and_the_rest_goes_into_the_quickfix_list(editor, server, renamed):
    assert editor.text().replace("~/project/", "").partition("\n\n")[2] == (
        "--- defined.py\n+++ defined.py\n@@ -1,2 +1,2 @@\n-def old():\n+def new():\n     pass\n\n"
        "--- caller.py\n+++ caller.py\n@@ -1,2 +1,2 @@\n-old()\n+new()\n é = old\n"
    )
    editor.press("<CR>")
    assert editor.text() == "def new():\n    pass\n"
    server.settle(editor)
    assert server.documents[renamed.as_uri()] == "new()\né = old\n"  # the next rewrite must not go by the saved file
    editor.command("silent wall | silent cfirst")
    assert renamed.read_bytes() == "\ufeffnew()\r\né = old\r\n".encode()
    assert (editor.nvim.current.buffer.name, editor.nvim.funcs.expand("<cword>")) == (str(renamed), "old")
    assert [item["text"] for item in editor.nvim.funcs.getqflist()] == ["it may be another old"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("call writefile(['other()'], '{other}')", "caller.py: it has changed"),
        ("call delete('{other}')", "caller.py: it has changed"),
        ("call bufload(bufadd('{other}')) | call setbufline('{other}', 2, 'x')", "caller.py: it has changed"),
        ("call bufload(bufadd('{other}')) | call setbufvar('{other}', '&readonly', 1)", "read-only"),
        ("call appendbufline('defined.py', 2, 'x')", "defined.py: it has changed"),
    ],
)
def test_nothing_is_applied_once_any_file_has_changed(editor, renamed, command, words):
    editor.command(command.format(other=renamed))
    editor.press("<CR>")
    assert words in editor.told()[-1]
    assert "new" not in editor.text_of("defined.py") + editor.text_of(renamed)


@pytest.mark.parametrize("keys", ["q", ":close<CR>", "<C-W>p:Kogd cancel<CR>"])
def test_a_diff_can_be_discarded(editor, renamed, keys):
    editor.press(f"{keys}:Kogd apply<CR>")
    assert editor.told()[-1] == "kogd: no change is waiting in this buffer"
    assert (editor.text(), len(editor.nvim.windows)) == ("def old():\n    pass\n", 1)


def test_a_diff_takes_no_key_from_someone_who_is_typing(editor, server):
    editor.open("typing.py", "‸a\n")
    editor.press(":Kogd fill<CR>A")
    answer_rewrite(server, server.request("kogd/fill"), lines_edit(0, 1, "b\n"))
    editor.wait_for_message("the change is ready")
    editor.press("q<CR>")
    assert editor.text() == "aq\n\n"

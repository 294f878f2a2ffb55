"""Applying a rewrite's edits, or dropping them."""

import pytest


def lines_edit(first, stop, text):
    return {"range": {"start": {"line": first, "character": 0}, "end": {"line": stop, "character": 0}}, "newText": text}


def answer_rewrite(server, request, *edits, notes=(), version=None):
    version = version or server.versions[request["params"]["textDocument"]["uri"]]
    server.send(id=request["id"], result={"edits": edits, "version": version, "notes": notes})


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
    editor.wait_for_message("b.py:3 still uses a")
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
    editor.wait_for_message("done")
    server.settle(editor)
    assert (editor.text(), editor.nvim.funcs.getbufline("lent.py", 1, "$")) == ("other\n", ["A"])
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

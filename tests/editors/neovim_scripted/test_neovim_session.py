"""What the server is sent, and what the user is told of it."""

import random

import pytest

from tests.daemon.harness import eventually
from tests.editors.neovim_scripted.server import COMPLETION


def test_the_servers_text_equals_the_buffer_after_any_edits(editor, server):
    edits = [
        *(
            "ié😀<Esc>",
            "Aè日<Esc>",
            "aa<CR>  b<Esc>",
            "o<Esc>",
            "Oif x:<CR>y<Esc>",
            "i<BS><BS><Esc>",
            "ré",
            "x",
            "dd",
            "2dd",
        ),
        *("yyp", "J", "u", "u", "<C-R>", "j", "k", "w", "G", "gg", ">>", "ggdG", "<C-V>jIq<Esc>", "cw😁<Esc>", "ddp"),
        *(f"<Cmd>silent {each}<CR>" for each in ("m0", "m$", "%s/b/\\r/ge", "%s/\\n//e", "sort", "g/a/t.", "edit!")),
    ]
    uri = editor.open("fuzzed.txt", "alpha\nbeta é\n\n  gamma\n" * 3).as_uri()
    choices = random.Random(7)
    for _ in range(300):
        keys = choices.choices(edits, k=choices.randint(1, 3))
        for each in [*keys, "<Esc>i"]:
            editor.press(f"<Esc>{each}")
        server.settle(editor)
        assert server.documents[uri] == editor.text(), keys
    assert len(server.params_of("textDocument/didChange")) > 100


@pytest.mark.parametrize("keys", ["x", "dd", "Gdd", "yyp", "yyP", "ggdG"])
def test_an_edit_in_normal_mode_is_sent_as_replacing_whole_lines(editor, server, keys):
    uri = editor.open("normal.txt", "‸ab\ncd\n").as_uri()
    server.settle(editor)
    editor.press(keys)
    server.settle(editor)
    (sent,) = server.params_of("textDocument/didChange")
    (change,) = sent["contentChanges"]
    start, end = change["range"]["start"], change["range"]["end"]
    assert start["character"] == end["character"] == 0 and start["line"] < end["line"] and change["text"][-1] == "\n"
    assert server.documents[uri] == editor.text()


@pytest.mark.parametrize(
    ("text", "key", "inserted"), [("a‸a\n", "a", "a"), ("a‸\n\n", "<CR>", "\n"), ("é‸\n", "è", "è")]
)
def test_a_key_is_sent_as_an_insertion_at_the_cursor(editor, server, text, key, inserted):
    editor.insert("typed.txt", text)
    cursor = server.request()["params"]["position"]
    editor.press(key)
    server.settle(editor)
    (sent,) = server.params_of("textDocument/didChange")
    assert sent["contentChanges"] == [{"range": {"start": cursor, "end": cursor}, "text": inserted}]


def test_odd_bytes_keep_their_places(editor, server, show):
    show("a\r\nb\rc\0\n\udcff\0 = ‸\n", "1", name="odd.txt")
    assert server.documents[(editor.folder / "odd.txt").as_uri()] == "a\nb?c?\n?? = \n"
    editor.press("<Tab><Esc>:write<CR>")
    assert (editor.folder / "odd.txt").read_bytes() == b"a\r\nb\rc\0\n\xff\0 = 1\n"


def test_unnamed_buffers_are_apart_and_a_new_name_counts_at_once(editor, server):
    for word in ("one", "two"):
        editor.press(f"<Esc>:enew<CR>i{word}")
    server.settle(editor)
    assert [text for uri, text in server.documents.items() if uri.startswith("untitled:")] == ["one\n", "two\n"]
    editor.press(f"<Esc>:file {editor.folder}/.env<CR>A!")
    server.settle(editor)
    assert [uri for uri, text in server.documents.items() if "two" in text] == [(editor.folder / ".env").as_uri()]


@pytest.mark.parametrize(
    "command",
    ["setlocal buftype=nofile", "setlocal binary", "call setline(1, repeat('x', 9000000))", "let b:kogd_enabled = 0"],
)
def test_a_buffer_that_is_left_alone_never_reaches_the_server(editor, server, command):
    editor.press(f":enew | setlocal nowrap | {command}<CR>")
    editor.press("ix")
    server.settle(editor)
    assert "untitled" not in str(server.received)


@pytest.mark.parametrize("scope", ["", "filetype", "buffer"])
def test_toggles_close_what_they_switch_off(editor, server, show, scope):
    paths = [editor.open(name, "") for name in ("a.lua", "b.py", "c.py")]
    editor.command(f"Kogd toggle {scope}")
    editor.press("ihidden")
    server.settle(editor)
    still_open = {"": 0, "filetype": 1, "buffer": 2}[scope]
    assert [path for path in paths if path.as_uri() in server.documents] == paths[:still_open]
    assert editor.status() == "kogd off"
    assert "hidden" not in str(server.received)
    editor.command(f"Kogd toggle {scope}")
    show(None, "!")
    assert editor.screen() == "hidden!\n"


def test_off_everywhere_overrules_a_filetype_and_a_buffer_that_were_switched_on(editor, server):
    editor.lua("require('kogd').setup(...)", {"path": str(server.program), "filetypes": {"*": False}})
    editor.open("allowed.py", "")
    editor.command("Kogd toggle filetype")
    editor.command("let b:kogd_enabled = v:true")
    assert editor.state() == "ready"
    editor.command("Kogd toggle")
    server.settle(editor)
    assert (editor.status(), server.documents) == ("kogd off", {})


@pytest.mark.parametrize(
    ("status", "shown"),
    [
        ({"state": "loading", "message": "downloading a/b", "progress": 0.375}, "kogd downloading 37%"),
        ({"state": "offline", "message": "no daemon", "progress": None}, "kogd offline"),
        ({"state": "ready", "latencyMs": 42, "warning": "9%{1+1} %#Error#\n%="}, "kogd 42 ms (9%{1+1} %#Error# %=)"),
    ],
)
def test_the_status_line_shows_the_daemons_words_as_text(editor, server, status, shown):
    server.send(method="kogd/status", params=status)
    editor.wait_until(editor.status, shown)
    assert editor.told() == []
    server.send(method="kogd/status", params={"state": "ready"})


def test_a_request_that_met_no_daemon_is_repeated_once(editor, server):
    editor.insert("outage.py", "a‸\n")
    for _ in range(2):
        request = server.request()
        server.send(method="kogd/status", params={"state": "offline"})
        server.suggest(request)
        server.settle(editor)
        server.send(method="kogd/status", params={"state": "ready"})
        editor.wait_until(editor.state, "ready")
    server.settle(editor)
    assert len(server.params_of(COMPLETION)) == 2


def test_a_server_that_dies_comes_back_without_a_message(editor, server, show):
    show("a‸\n", "b")
    server.forget()
    server.crash()
    eventually(lambda: server.params_of(COMPLETION))
    assert not editor.is_suggesting()
    show(None, "c")
    assert (editor.screen(), editor.told()) == ("ac\n", [])


def test_the_command_completes_and_refuses_what_it_does_not_know(editor):
    assert editor.nvim.funcs.getcompletion("Kogd re", "cmdline") == ["restart", "rewrite"]
    assert editor.nvim.funcs.getcompletion("Kogd toggle ", "cmdline") == ["buffer", "filetype", "next_edit"]
    editor.command("Kogd toggle bufer")
    assert editor.told() == ["kogd: there is no :Kogd toggle bufer; see :help :Kogd"]
    assert editor.state() == "ready"

"""The plugin in a real Neovim, against a scripted server: exact texts, races and faults."""

import os
import random

import pytest

from tests.daemon.harness import eventually
from tests.editors.neovim import LOAD_PLUGIN, Neovim
from tests.editors.neovim_scripted_server import COMPLETION, ScriptedServer

MANUAL = 1


@pytest.fixture(scope="module")
def pair(tmp_path_factory, require_program):
    folder = tmp_path_factory.mktemp("neovim-scripted")
    server = ScriptedServer(folder / "scripted")
    editor = Neovim(require_program("nvim"), folder, {"HOME": folder, "PATH": os.defpath}, LOAD_PLUGIN)
    yield editor, server
    editor.close()
    server.close()


@pytest.fixture
def server(pair):
    return pair[1]


@pytest.fixture
def editor(pair, server):
    editor = pair[0]
    editor.lua("require('kogd').setup({ path = ... })", str(server.program))
    editor.open("first.txt", "")
    editor.wait_until(editor.state, "ready")
    server.settle(editor)
    server.forget()
    yield editor
    editor.tidy()


@pytest.fixture
def show(editor, server):
    """Puts a suggestion at the mark, in a new file or wherever the cursor is."""

    def show(text, suggestion, replaced="", name="shown.py"):
        if text is not None:
            editor.insert(name, text)
        server.settle(editor)
        server.suggest(server.request(), suggestion, replaced=replaced)
        editor.wait_until(editor.is_suggesting, True)

    return show


@pytest.mark.parametrize(
    ("text", "suggestion", "replaced", "accepted"),
    [
        ("x = ‸\n", "1", "", "x = 1\n"),
        ("f(‸) + 1\n", "a, b", "", "f(a, b) + 1\n"),
        ("print(len(‸))\n", "items), end)", "))", "print(len(items), end)\n"),
        ("if f(‸)\n", "a):", ")", "if f(a):\n"),
        ("f(‸)  # why\nz\n", "\n    a,\n)", ")", "f(\n    a,\n)  # why\nz\n"),
        ("s = ['é😀‸'] + t\n", "日本', 'x']", "']", "s = ['é😀日本', 'x'] + t\n"),
        ("\tif é‸ {}\n", "\t== 1", "", "\tif é\t== 1 {}\n"),
        ("func f() {‸\n", "\n\tif 日\t{\n\t\tg()\n\n\t}", "", "func f() {\n\tif 日\t{\n\t\tg()\n\n\t}\n"),
        ("a‸\n", " <CR> %s | <Esc>\\n", "", "a <CR> %s | <Esc>\\n\n"),
    ],
)
@pytest.mark.parametrize("key", ["<Tab>", "<C-Down>", "<C-Right>"])
def test_the_screen_shows_what_accepting_gives(editor, show, text, suggestion, replaced, accepted, key):
    show(text, suggestion, replaced, name="shown.c")
    assert editor.text() == text.replace("‸", "")
    screens = set()
    while editor.is_suggesting():
        screens.add(editor.screen())
        editor.press(key)
    assert editor.text() == accepted
    assert screens == {editor.screen()}


def test_pieces_are_words_and_lines_and_the_last_one_tells_the_server(editor, server, show):
    show("f(‸)\n", "größe_1, [日本])\n    g(x)\n    h()", ")")
    steps = [
        ("<C-Right>", "f(größe_1)"),
        ("<C-Right>", "f(größe_1,)"),
        ("<C-Right><C-Right>", "f(größe_1, [日本)"),
        ("<C-Down><C-Down>", "f(größe_1, [日本])\n    g(x)"),
    ]
    for keys, text in steps:
        editor.press(keys)
        assert editor.text() == f"{text}\n"
    server.settle(editor)
    assert server.params_of("workspace/executeCommand") == []
    editor.press("<Tab>")
    server.settle(editor)
    assert server.params_of("workspace/executeCommand") == [{"command": "kogd.accepted"}]
    assert list(server.documents.values())[-1] == editor.text()


def test_accepting_neither_indents_nor_wraps_nor_expands(editor, show):
    editor.open("plain.c", "‸\n")
    editor.command("setlocal cindent textwidth=10 formatoptions+=tcro")
    editor.command("inoreabbrev <buffer> teh the")
    editor.command("inoremap <buffer> ( ()<Left>")
    editor.press("i")
    suggestion = "// teh long comment\nif (a) {\n b;\n   }"
    show(None, suggestion)
    editor.press("<Tab>")
    assert editor.text() == f"{suggestion}\n"


def test_undo_takes_back_the_suggestion_and_then_the_typing(editor, show):
    editor.insert("undone.py", "‸\n")
    editor.press("x = ")
    show(None, "[\n    1,\n]")
    editor.press("<Tab><Esc>u")
    assert editor.text() == "x = \n"
    editor.press("u")
    assert editor.text() == "\n"


def test_dot_repeats_an_accepted_suggestion(editor, show):
    editor.open("repeated.py", "‸a\nb\n")
    editor.press("A = ")
    show(None, "f(1)")
    editor.press("<Tab><Esc>j.")
    assert editor.text() == "a = f(1)\nb = f(1)\n"


@pytest.mark.parametrize(
    ("burst", "line"),
    [
        ("to<Tab>", "total = 1"),
        ("tx<Tab>", "tx\t"),
        ("tx<BS><Tab>", "total = 1"),
        ("total = 1<Tab>", "total = 1\t"),
        ("<CR><Tab>", "\n\t"),
        ("<Tab><Tab>", "total = 1\t"),
        ("<C-]><Tab>", "\t"),
        ("<Esc>i<Tab>", "\t"),
        ("<Cmd>call setline(2, 'below')<CR><Tab>", "\t"),
    ],
)
def test_a_burst_of_keys_never_accepts_what_is_stale(editor, show, burst, line):
    show("‸\nbelow \n", "total = 1", name="burst.txt")
    editor.press(burst)
    assert editor.text().rstrip() == f"{line}\nbelow"


def test_typing_along_needs_no_answer_even_where_brackets_close_themselves(editor, server, show):
    show("‸\n", "f(a) + 1")
    editor.command("inoremap <buffer> ( ()<Left>")
    for key in ["f", "(", "a", "<Right>", " "]:
        editor.press(key)
        assert editor.screen() == "f(a) + 1\n"
    server.settle(editor)
    assert len(server.params_of(COMPLETION)) == 1
    editor.press("<Tab>")
    assert editor.text() == "f(a) + 1\n"


@pytest.mark.parametrize("keys", ["b", "<Left>", "<Esc>", "<C-C>"])
def test_an_answer_that_comes_too_late_is_cancelled_and_dropped(editor, server, keys):
    editor.insert("late.py", "a‸\n")
    request = server.request()
    editor.press(keys)
    server.suggest(request, "b late")
    server.settle(editor)
    assert server.is_cancelled(request)
    assert not editor.is_suggesting()


def test_ctrl_c_takes_the_suggestion_away(editor, show):
    show("a‸\n", "bc")
    editor.press("<C-C>")
    editor.wait_until(editor.screen, "a\n")


def test_a_dismissed_suggestion_stays_away_until_the_next_edit(editor, server, show):
    show("a‸\n", "bc")
    editor.press("<C-]>")
    server.settle(editor)
    assert (editor.screen(), len(server.params_of(COMPLETION))) == ("a\n", 1)
    editor.press("x")
    show(None, "yz")


def test_cycling_asks_once_and_typing_narrows_the_choice(editor, server, show):
    show("x = ‸\n", "one")
    editor.press("<M-]>")
    server.suggest(server.request(trigger=MANUAL), "one", "two", "three")
    editor.wait_until(editor.screen, "x = two (2/3)\n")
    for keys, screen in [
        ("<M-]>", "three (3/3)"),
        ("<M-]>", "one (1/3)"),
        ("t", "two (1/2)"),
        ("<M-[>", "three (2/2)"),
    ]:
        editor.press(keys)
        assert editor.screen() == f"x = {screen}\n"
    editor.press("<Tab>")
    assert editor.text() == "x = three\n"


@pytest.mark.parametrize(
    "mapping",
    [
        "imap <Tab> <Plug>(mine)",
        "inoremap <buffer> <expr> <Tab> 'mi' .. 'ne'",
        "lua vim.keymap.set('i', '<Tab>', function() return 'mine' end, { expr = true, buffer = true })",
    ],
)
def test_the_accept_key_keeps_a_mapping_that_came_later(editor, show, mapping):
    editor.insert("mapped.txt", "‸\n")
    editor.command("inoremap <buffer> <Plug>(mine) mine")
    editor.lua("usual = vim.fn.maparg('<Tab>', 'i', false, true)")
    editor.command(mapping)
    show(None, "a")
    editor.press("<Tab><Tab>")
    show(None, "b")
    editor.press("-<Tab>")
    assert editor.text() == "amine-mine\n"
    editor.lua("vim.fn.mapset(usual)")


def test_the_accept_key_still_jumps_in_a_snippet(editor):
    editor.insert("snippet.txt", "‸\n")
    editor.press("<Cmd>lua vim.snippet.expand('f($1, $2)')<CR>")
    for keys in ["a", "<Tab>", "b"]:
        editor.press(keys)
    assert editor.text() == "f(a, b)\n"


def test_the_menu_has_the_key_only_while_an_entry_is_selected(editor, server, show):
    editor.insert("menu.txt", "alpha alps\n‸\n")
    editor.command("setlocal completeopt=menuone,noselect")
    editor.command("inoremap <buffer> <expr> <Tab> pumvisible() ? '<C-N>' : '<Tab>'")
    editor.press("a<C-N>")
    editor.press("l")
    show(None, "p + 1")
    assert editor.nvim.funcs.pumvisible()
    editor.press("<Tab>")
    assert editor.text() == "alpha alps\nalp + 1\n"

    editor.press("<CR>al<C-N>")
    show(None, "pha + 2")
    editor.press("<C-N>")
    editor.wait_until(editor.is_suggesting, False)
    editor.press("<Tab>")
    assert editor.text().splitlines()[2] in ("alps", "alp")
    assert editor.nvim.funcs.complete_info()["selected"] == 1


def test_keys_can_be_changed_or_left_to_the_user(editor, server, show):
    keys = {"accept": False, "accept_word": "<C-L>", "suggest": "<C-B>", "acept": "x"}
    editor.lua("require('kogd').setup(...)", {"path": str(server.program), "keys": keys, "enabled": "yes"})
    (message,) = editor.told()
    assert "no option keys.acept" in message and "enabled must be a boolean" in message
    assert editor.nvim.funcs.maparg("<M-Bslash>", "i") == ""
    show("‸\n", "a\tb c", name="keys.txt")
    editor.lua("""vim.keymap.set("i", "<C-J>", function()
        return require("kogd").accept() and "" or "!" end, { expr = true, buffer = true })""")
    editor.press("<C-L><Tab>")
    assert editor.text() == "a\t\n"
    editor.press("<C-J><C-J>")
    assert editor.text() == "a\tb c!\n"


def test_a_macro_is_recorded_without_suggestions(editor, server):
    editor.open("macro.txt", "‸\n")
    for keys in ["qa", "i", "x", "<Esc>q"]:
        editor.press(keys)
    server.settle(editor)
    assert server.params_of(COMPLETION) == []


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
    changes = [params["contentChanges"][0] for params in server.params_of("textDocument/didChange")]
    assert sum("range" in change for change in changes) > 100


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


def test_a_server_that_dies_comes_back_without_a_message(editor, server, show):
    show("a‸\n", "b")
    server.forget()
    server.crash()
    eventually(lambda: server.params_of(COMPLETION))
    assert not editor.is_suggesting()
    show(None, "c")
    assert (editor.screen(), editor.told()) == ("ac\n", [])


def lines_edit(first, stop, text):
    return {"range": {"start": {"line": first, "character": 0}, "end": {"line": stop, "character": 0}}, "newText": text}


def answer_rewrite(server, request, *edits, notes=()):
    version = server.versions[request["params"]["textDocument"]["uri"]]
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
    answer_rewrite(server, request, lines_edit(0, 1, "late\n"))
    editor.wait_for_message(words)
    server.settle(editor)
    assert editor.text() == text
    assert server.is_cancelled(request)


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


def test_the_command_completes_and_refuses_what_it_does_not_know(editor):
    assert editor.nvim.funcs.getcompletion("Kogd re", "cmdline") == ["restart", "rewrite"]
    assert editor.nvim.funcs.getcompletion("Kogd toggle ", "cmdline") == ["buffer", "filetype"]
    editor.command("Kogd toggle bufer")
    assert editor.told() == ["kogd: there is no :Kogd toggle bufer; see :help :Kogd"]
    assert editor.state() == "ready"

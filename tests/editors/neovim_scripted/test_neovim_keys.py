"""Ghost text, and the keys that act on it."""

import pytest

from tests.editors.neovim_scripted.server import COMPLETION

MANUAL = 1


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


def test_lines_past_the_windows_end_are_counted(editor, show):
    editor.command("2split")
    show("a\nb‸\n", "1\n2\n3")
    assert editor.screen().startswith("a\nb1 (+2 below)\n")
    editor.command("only")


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


def test_the_dismiss_key_ends_a_suggestion_that_is_on_its_way(editor, server):
    editor.insert("dismissed.txt", "a‸\n")
    request = server.request()
    editor.press("<C-]>")
    server.suggest(request, "late")
    server.settle(editor)
    editor.press("<Tab>")
    assert editor.text() == "a\t\n"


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

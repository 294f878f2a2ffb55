"""A predicted edit: how it is drawn, and the keys that act on it."""

import pytest

from tests.editors.neovim_scripted.server import COMPLETION, INLINE_EDIT

ACCEPTED, REJECTED = ({"command": f"kogd.nextEdit{fate}", "arguments": ["7"]} for fate in ("Accepted", "Rejected"))
CTRL_I = "<C-I>"  # as a terminal sends it that tells it from Tab


def position_after(text):
    *above, line = text.split("\n")
    return {"line": len(above), "character": len(line.encode())}


def answer(editor, server, marked, new, uri=None):
    """Predicts that the text between « and » becomes `new`."""
    before, old = marked.partition("»")[0].split("«")
    request = server.open_request(editor, INLINE_EDIT)
    edit = {
        "text": new,
        "oldText": old,
        "textDocument": {"uri": uri, "version": None} if uri else request["params"]["textDocument"],
        "range": {"start": position_after(before), "end": position_after(before + old)},
        "command": {"title": "", **ACCEPTED},
    }
    server.send(id=request["id"], result={"edits": [edit]})
    server.settle(editor)


def unmarked(marked):
    return marked.replace("«", "").replace("»", "")


@pytest.fixture
def predict(editor, server):
    """Makes an edit that leaves the buffer with this text, and answers the request that follows."""

    def predict(marked, new, keys="", **options):
        editor.open("predicted.txt", unmarked(marked).replace("‸", "‸-"))
        server.settle(editor)
        editor.press(f"x{keys}")
        answer(editor, server, marked.replace("‸", ""), new, **options)

    return predict


@pytest.mark.parametrize(
    ("marked", "new", "screen"),
    [
        ("‸a\né = «old»(1)\n", "new", "a\né = oldnew(1)\n"),
        ("‸a\nf(gr«ö»ße)\n", "o", "a\nf(größegroße)\n"),
        ("‸a\nf(x«»)\n", ", y", "a\nf(x, y)\n"),
        ("‸a\nf(x«, y»)\n", "", "a\nf(x, y)\n"),
        ("‸a\nf(«x)\ng(x»)\n", "y)\ng(y", "a\nf(xy)\ng(xy)\n"),
        ("‸a\nb\n«»c\n", "\tnew\n\n", "a\nb\n        new\n\nc\n"),
        ("‸a\nb\n«»", "end\n", "a\nb\nend\n"),
        ("«»a\n‸b\n", "top\n", "a\ntop\na\nb\n"),
        ("‸a\n«b\nc\n»", "", "a\nb\nc\n"),
        ("‸a\nf(«x»)\n", "\n  x,\n", "a\nf(x)\nf(\n  x,\n)\n"),
    ],
)
def test_tab_goes_to_the_diff_and_then_applies_it_as_one_undo_step(editor, server, predict, marked, new, screen):
    predict(marked, new)
    text = unmarked(marked).replace("‸", "")
    assert editor.screen() == screen
    editor.press("<Tab>")
    assert (editor.text(), editor.screen()) == (text, screen)
    editor.press("<Tab>")
    assert editor.text() == editor.screen().replace(" " * 8, "\t")
    assert editor.text() == (marked.partition("«")[0] + new + marked.partition("»")[2]).replace("‸", "")
    assert server.open_request(editor, INLINE_EDIT)["params"]["textDocument"]["version"] == 3
    assert server.params_of("workspace/executeCommand") == [ACCEPTED]
    editor.press("u")
    assert editor.text() == text


@pytest.mark.parametrize(("keys", "gap"), [("", 150), (":2,4fold<CR>", 2)])
def test_an_edit_out_of_sight_has_a_hint_and_ctrl_o_comes_back_from_it(editor, predict, keys, gap):
    predict("‸a\n" + "\n" * gap + "«old»\n", "new", keys)
    assert editor.screen().startswith(f"a <Tab> next edit on line {gap + 2}\n")
    editor.press("<Tab>")
    assert editor.screen().count("\noldnew\n") == 1 and "next edit" not in editor.screen()
    editor.press("<C-O>")
    assert editor.nvim.funcs.line(".") == 1


@pytest.mark.parametrize("saved", ["x\né = old\n", "x\né = other\n", "x\n"])
def test_an_edit_in_another_file_is_applied_only_to_the_text_that_it_was_made_for(editor, server, saved):
    (other := editor.folder / "elsewhere.txt").write_text(saved, encoding="utf-8")
    editor.open("here.txt", "‸ab\n")
    server.settle(editor)
    editor.press("x")
    answer(editor, server, "x\né = «old»\n", "new", other.as_uri())
    assert editor.screen() == "b <Tab> next edit in ~/project/elsewhere.txt:2\n"
    editor.press("<Tab><Tab>")
    assert (editor.text_of(other), editor.text_of("here.txt")) == (saved.replace("old", "new"), "b\n")
    assert bool(editor.told()) == ("old" not in saved)


@pytest.mark.parametrize("keys", ["x", "u", "O<Esc>", "qq", ":Kogd toggle next_edit<CR>", ":Kogd toggle buffer<CR>"])
def test_a_burst_of_keys_never_applies_what_is_stale_or_switched_off(editor, predict, keys):
    predict("‸ab «old»\n", "new")
    editor.press(f"{keys}<Tab>")
    assert "new" not in editor.text() + editor.screen()
    editor.press("q" if keys == "qq" else "")


def test_an_answer_for_an_older_text_is_dropped(editor, server):
    editor.open("late.txt", "‸abc\n")
    server.settle(editor)
    editor.press("x")
    request = server.open_request(editor, INLINE_EDIT)
    editor.press("x")
    span = {"start": position_after(""), "end": position_after("b")}
    server.send(id=request["id"], result={"edits": [{"text": "z", "range": span, **request["params"]}]})
    server.settle(editor)
    assert server.is_cancelled(request) and not editor.shows_next_edit()


@pytest.mark.parametrize("scope", ["", "<buffer>"])
@pytest.mark.parametrize("mapped", [["<Esc>", "<Tab>"], ["<Esc>", CTRL_I], ["<Esc>", CTRL_I, "<Tab>"]])
def test_escape_rejects_and_the_users_own_mappings_keep_working(editor, server, scope, mapped):
    editor.open("mapped.txt", "‸-a old\n")
    server.settle(editor)
    editor.lua("pressed = {}")
    for key in mapped:
        editor.command(f"nnoremap {scope} {key} <Cmd>lua table.insert(pressed, '{key[1:-1]}')<CR>")
    editor.press(f"{CTRL_I}<Esc><Tab>{CTRL_I}")
    usual = editor.lua("local usual = pressed; pressed = {}; return usual")
    editor.press("x")
    answer(editor, server, "a «old»\n", "new")
    editor.press(CTRL_I)
    server.settle(editor)
    assert editor.screen() == "a oldnew\n"
    editor.press(f"<Esc><Tab>{CTRL_I}")
    server.settle(editor)
    assert (editor.screen(), server.params_of("workspace/executeCommand")) == ("a old\n", [REJECTED])
    assert editor.lua("return pressed") == usual
    editor.command(f"nmapclear {scope}")


def test_ctrl_i_still_goes_forward_in_the_jump_list(editor, server, predict):
    predict("‸a «old»\nb\nc\n", "new", "2G3G<C-O><C-O>")
    editor.press(f"2{CTRL_I}")
    server.settle(editor)
    assert (editor.nvim.funcs.line("."), editor.screen()) == (3, "a oldnew\nb\nc\n")
    editor.press("<Tab><Tab>")
    assert editor.text() == "a new\nb\nc\n"


def test_in_insert_mode_tab_goes_through_the_edits_and_no_ghost_text_comes_between(editor, server, predict):
    predict("‸a\n«old» old\n", "new", "A")
    editor.press("<Tab>")
    editor.press("<Tab>")
    asked = len(server.params_of(COMPLETION))
    answer(editor, server, "a\nnew «old»\n", "new")
    editor.press("<Tab>")
    server.settle(editor)
    assert (editor.text(), len(server.params_of(COMPLETION))) == ("a\nnew new\n", asked)
    editor.press("!<Esc>u")
    assert editor.text() == "a\nnew new\n"
    editor.press("u")
    assert editor.text() == "a\nnew old\n"


def test_ghost_text_has_tab_first_and_leaving_insert_mode_rejects_nothing(editor, server, predict):
    predict("‸a\n«old»\n", "new", "A")
    server.suggest(server.open_request(editor, COMPLETION), "!")
    editor.wait_until(editor.screen, "a!\nold\n")
    editor.press("<C-]>")
    assert editor.screen() == "a\noldnew\n"
    editor.press("<Esc>")
    editor.press("<Tab><Tab>")
    assert editor.text() == "a\nnew\n"


def test_the_dismiss_key_rejects_in_insert_mode(editor, server, predict):
    predict("‸a\n«old»\n", "new", "A")
    editor.press("<C-]><Tab>")
    server.settle(editor)
    assert (editor.text(), server.params_of("workspace/executeCommand")) == ("a\t\nold\n", [REJECTED])


def test_tab_still_indents(editor, predict):
    predict("‸a\n«old»\n", "new", "I")
    editor.press("<Tab>")
    assert editor.text() == "\ta\nold\n"


def test_the_menu_keeps_tab(editor, server):
    editor.insert("menu.txt", "a‸\nalpha old\n")
    editor.command("setlocal completeopt=menuone,noselect")
    editor.command("inoremap <buffer> <expr> <Tab> pumvisible() ? '<C-N>' : '<Tab>'")
    editor.press("l<C-N>")
    answer(editor, server, "al\nalpha «old»\n", "new")
    editor.press("<Tab>")
    assert editor.text() == "alpha\nalpha old\n"


def test_switching_it_off_leaves_completion_on(editor, server, show):
    editor.lua("require('kogd').setup(...)", {"path": str(server.program), "next_edit": False})
    show("a‸\n", "b")
    editor.press("<Tab><Esc>")
    editor.command("Kogd toggle next_edit")
    editor.press("x")
    assert server.open_request(editor, INLINE_EDIT)["params"]["textDocument"]["version"] == 3
    assert len(server.params_of(INLINE_EDIT)) == 1

"""The packaged extension in a real VS Code, with its default settings for suggestions and pop-ups."""

import ast
import contextlib
import json
import os
import re
import shlex
import shutil
import sysconfig
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.daemon.harness import eventually
from tests.editors import vscode_scripted_server as scripted
from tests.editors.harness import FILLED, OPEN_CALL, PAST_THE_CLOSER, STUB
from tests.editors.vscode import (
    READY,
    VSCode,
    browser_page,
    build_extension,
    scripted_server,
    serving_editor,
    set_machine_settings,
    write_json,
    write_script,
)

# pocket-fim is sure of these lines. It may go on after them, so the tests take the rest from the screen.
HEAD = "class Box:\n    def __init__(self, left, right, bottom):\n        "
BODY = "self.left = left\n        self.right = right\n        self.bottom = bottom"
TAIL = "\n\n    def width(self):\n        return self.right - self.left\n"
LIST = "".join(f'{name} = ("é😀日本", options.{name})\n' for name in ("left", "right", "width"))
OPEN_ENTRY = f'{LIST}bottom = ("é😀日本",‸)\n'
WHOLE_ENTRY = f'{LIST}bottom = ("é😀日本", options.bottom)\n'
DROPPED = "kogd: the buffer changed, so the answer was dropped; ask again"
READ_ONLY = "kogd: this editor is read-only, so nothing was changed; make it writable and ask again"
DEFUSED_LINK = "kogd: " + scripted.LINK.replace("](", "]\N{WORD JOINER}(")  # as a link, only its label would show


def install_like_pipx(folder):
    link = folder / "home" / ".local" / "bin" / "kogd"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(Path(sysconfig.get_path("scripts")) / "kogd")


@pytest.fixture(scope="module")
def window(tmp_path_factory, require_program, shared_daemon):
    """`kogd` is where pipx puts it, and not on PATH. The workspace offers its own, and its own address."""
    code_server, chromium, npm = map(require_program, ("code-server", "chromium", "npm"))
    folder = tmp_path_factory.mktemp("vscode")
    install_like_pipx(folder)
    decoy = write_script(folder / "workspace" / "bin" / "kogd", f"touch {shlex.quote(str(folder / 'decoy-ran'))}")
    nowhere = f"ipc://{folder}/nowhere.sock"
    write_json(folder / "workspace" / ".vscode" / "settings.json", {"kogd.path": str(decoy), "kogd.address": nowhere})
    set_machine_settings(folder, shared_daemon)

    path = [entry for entry in os.get_exec_path() if not shutil.which("kogd", path=entry)]
    environment = shared_daemon.editor_environment(folder) | {
        "HOME": str(folder / "home"),
        "PATH": os.pathsep.join([str(decoy.parent), "bin", *path]),
        **dict.fromkeys(["PIPX_BIN_DIR", "UV_TOOL_BIN_DIR", "XDG_BIN_HOME"], ""),
        "KOGD_CONNECT": nowhere,
        "KOGD_OTHER_FILES": "false",  # so that no test's file is in another's prompt
    }
    with (
        serving_editor(code_server, build_extension(npm), folder, environment) as address,
        browser_page(chromium, viewport={"width": 900, "height": 500}) as page,
    ):
        yield VSCode(page, address, folder)


@pytest.fixture
def editor(window, daemon):
    yield window
    window.tidy()


@contextlib.contextmanager
def user_settings(editor, settings):
    """These go in the machine's file, which is the one that code-server watches."""
    path = editor.folder / "editor" / "Machine" / "settings.json"
    earlier = json.loads(path.read_text())
    write_json(path, earlier | settings | {"window.title": "in force"})
    try:
        expect(editor.page).to_have_title("in force")
        yield path
    finally:
        write_json(path, earlier)
        expect(editor.page).not_to_have_title("in force")


def start_body(editor, name, **options):
    """Gives the whole body that then shows. That takes a manual trigger, since typing gets less from a slow daemon."""
    editor.open_ready(name, f"{HEAD}‸{TAIL}", **options)
    editor.press("Alt+Backslash")
    return editor.wait_until(editor.ghost, lambda ghost: ghost.startswith(BODY))


def check_typing_suggests(editor):
    editor.wake()
    editor.type(" ")
    editor.wait_until(editor.ghost, lambda ghost: ghost.startswith("options.bottom"))


def check_tab_indents(editor, indented):
    """So neither a suggestion nor the pop-up shows, even once the pop-up has stopped waiting."""
    editor.settle()
    editor.end_popup_wait()
    editor.settle()
    editor.press("Tab")
    editor.wait_until(editor.text, indented)


def test_typing_after_text_of_several_scripts_shows_ghost_text_and_tab_accepts_it(editor):
    path = editor.open_ready("größe.py", OPEN_ENTRY)
    check_typing_suggests(editor)
    assert editor.text() == OPEN_ENTRY.replace("‸", " ")
    editor.press("Tab")
    editor.wait_until(editor.text, WHOLE_ENTRY)
    assert editor.save(path) == WHOLE_ENTRY.encode()
    expect(editor.status).to_have_text(re.compile(r"kogd \d+ ms"))
    assert "Model: " in editor.tooltip()


def test_a_word_then_a_line_then_the_rest_in_a_crlf_file(editor):
    body = start_body(editor, "parts.py", line_end="\r\n")
    for key, accepted in [("Control+ArrowRight", "self"), ("Control+ArrowDown", "self.left = left\n"), ("Tab", body)]:
        editor.wait_until(editor.ghost, bool)
        editor.press(key)
        editor.wait_until(editor.text, HEAD + accepted + TAIL)
    assert editor.save(editor.workspace / "parts.py") == (HEAD + body + TAIL).replace("\n", "\r\n").encode()


def test_typing_along_keeps_the_rest_and_no_pop_up_and_a_mismatching_key_drops_it(editor):
    body = start_body(editor, "along.py")
    for count, key in enumerate("sel", start=1):
        editor.type(key)
        editor.wait_until(editor.ghost, body[count:])
        expect(editor.popup).to_be_hidden()
    editor.type(")")
    editor.wait_until(editor.ghost, lambda ghost: not ghost.startswith("f.left"))
    editor.wait_until(editor.text, f"{HEAD}sel){TAIL}")


def test_an_unsaved_buffer(editor):
    editor.command("File: New Untitled Text")
    editor.wait_for_focus("Untitled-1")
    editor.command("Change Language Mode")
    editor.pick("Python")
    check_cell_or_buffer(editor)


def open_notebook(editor, name, *sources):
    """With the cursor in the first cell."""
    blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [blank | {"source": source} for source in sources]
    notebook = {"cells": cells, "metadata": {"language_info": {"name": "python"}}, "nbformat": 4, "nbformat_minor": 2}
    write_json(editor.workspace / name, notebook)
    editor.press("Control+P")
    editor.pick(name, str(editor.workspace / name))
    editor.page.locator(".notebook-editor .view-lines", has_text=sources[0]).click()


def test_a_notebook_cell(editor):
    open_notebook(editor, "cells.ipynb", "")
    check_cell_or_buffer(editor)


def check_cell_or_buffer(editor):
    editor.settle()
    expect(editor.status).to_have_text(READY)
    editor.paste(OPEN_ENTRY.replace("‸", ""))
    editor.press("ArrowLeft", "ArrowLeft")
    check_typing_suggests(editor)
    editor.press("Tab")
    editor.wait_until(editor.text, WHOLE_ENTRY)


def test_why_tells_what_the_model_said(editor):
    editor.open_ready("explained.py", OPEN_ENTRY)
    check_typing_suggests(editor)
    assert "options.bottom" in editor.why().partition("explained.py")[2]
    view = editor.page.locator('.monaco-editor[data-uri^="kogd:"]').bounding_box()
    lines = editor.page.locator('.monaco-editor[data-uri^="kogd:"] .view-line > span')
    eventually(lambda: lines.evaluate_all("lines => Math.max(...lines.map(line => line.offsetWidth))") < view["width"])


def test_toggles_for_a_language_and_for_all(editor):
    editor.open_ready("toggled.py", OPEN_ENTRY.replace("‸", "").replace("bottom", "‸"))
    editor.status.click()
    editor.pick("Turn suggestions off for python")
    expect(editor.status).to_have_text("kogd off")
    editor.type("o")
    expect(editor.popup).to_be_visible()  # VS Code's own completion is as before
    editor.press("Escape", "Backspace")
    editor.type("bottom")
    editor.press("End", "ArrowLeft")

    editor.open("other.lua", "‸")
    expect(editor.status).to_have_text(READY)
    editor.command("kogd: Toggle Suggestions Everywhere")
    expect(editor.status).to_have_text("kogd off")
    editor.command("kogd: Toggle Suggestions Everywhere")
    expect(editor.status).to_have_text(READY)
    editor.wait_for_notifications("kogd: suggestions are on, except for python")

    editor.command("View: Close Editor")
    editor.wait_for_focus("toggled.py")
    editor.command("kogd: Toggle Suggestions for This Language")
    expect(editor.status).to_have_text(READY)
    check_typing_suggests(editor)  # so the server has the text that was typed while it was off


def test_off_everywhere_overrules_every_language_and_on_brings_back_the_users_own_choice(editor):
    own = {"kogd.enabled": False, "[lua][go]": {"kogd.enabled": True}}
    editor.open("private.rb", "‸")
    with user_settings(editor, own) as path:
        written = path.read_text()
        expect(editor.status).to_have_text("kogd off")
        editor.open("allowed.lua", "‸")
        expect(editor.status).to_have_text(READY)
        editor.status.click()
        editor.pick("Turn suggestions off everywhere")
        expect(editor.status).to_have_text("kogd off")
        editor.command("kogd: Toggle Suggestions Everywhere")
        editor.wait_for_notifications("kogd: suggestions are on only for go, lua, as the setting kogd.enabled says")
        expect(editor.status).to_have_text(READY)
        editor.page.locator(".tab", has_text="private.rb").click()
        expect(editor.status).to_have_text("kogd off")
        assert path.read_text() == written
    expect(editor.status).to_have_text(READY)


def test_one_language_comes_on_alone_after_off_everywhere(editor):
    editor.open("other.rb", "‸")
    editor.open("alone.py", "‸")
    for toggle, label in [("Everywhere", "kogd off"), ("for This Language", READY)]:
        editor.command(f"kogd: Toggle Suggestions {toggle}")
        expect(editor.status).to_have_text(label)
    editor.page.locator(".tab", has_text="other.rb").click()
    expect(editor.status).to_have_text("kogd off")
    editor.page.locator(".tab", has_text="alone.py").click()
    expect(editor.status).to_have_text(READY)
    for toggle, label in [("for This Language", "kogd off"), ("Everywhere", READY)]:
        editor.command(f"kogd: Toggle Suggestions {toggle}")
        expect(editor.status).to_have_text(label)


def test_a_rewrite_by_a_real_model_is_one_undo_step(editor):
    before = "LIMIT = 3\n\n\ndef add(a, b):\n    return a + b\n\n\nprint(add(LIMIT, 1))\n"
    editor.open_ready("rewritten.py", before.replace("return", "‸return"))
    editor.rewrite("Add int type hints")
    editor.decide("Apply Rewrite")
    after = editor.wait_until(editor.text, lambda text: text != before)
    limit, function, call = ast.parse(after).body
    assert [ast.unparse(argument) for argument in function.args.args] == ["a: int", "b: int"]
    assert (ast.unparse(limit), ast.unparse(call)) == ("LIMIT = 3", "print(add(LIMIT, 1))")
    editor.press("Control+Z")
    editor.wait_until(editor.text, before)


def test_a_fill_by_a_real_model_is_one_undo_step(editor):
    before = 'def double(n):\n    """Return twice n."""\n    pass\n'
    editor.open_ready("filled.py", before.replace("pass", "‸pass"))
    editor.command("kogd: Fill")
    namespace = {}
    exec(editor.wait_until(editor.text, lambda text: text != before), namespace)
    assert namespace["double"](21) == 42
    editor.press("Control+Z")
    editor.wait_until(editor.text, before)


def test_a_daemon_restart_shows_in_the_status_and_needs_no_action(editor, daemon):
    editor.open_ready("offline.py", "‸")
    daemon.stop()
    editor.type("x = ")
    expect(editor.status).to_have_text("kogd offline")
    daemon.serve()
    expect(editor.status).to_have_text(READY)
    editor.open("online.py", OPEN_ENTRY)
    check_typing_suggests(editor)
    editor.wait_for_notifications()


@pytest.mark.skipif(Path("/usr/local/bin/kogd").exists(), reason="this machine's own kogd would be found")
def test_a_missing_kogd_gets_help_and_the_workspace_cannot_stand_in(editor):
    editor.open_ready("waiting.py", "‸")
    (editor.folder / "home" / ".local" / "bin" / "kogd").unlink()
    try:
        editor.command("kogd: Restart")
        expect(editor.status).to_have_text("kogd not found")
        (message,) = editor.wait_until(editor.notifications, bool)
        assert "is inside the workspace; install it with pipx or uv" in message
        editor.page.get_by_role("button", name="How to Install").click()
        manual = editor.page.frame_locator("iframe.webview.ready").last.frame_locator("#active-frame")
        expect(manual.locator("body")).to_contain_text("uv tool install")
    finally:
        install_like_pipx(editor.folder)
    editor.page.locator(".tab.active").click(button="middle")  # closes the manual, which hides the file
    expect(editor.status).to_have_text(READY)
    assert not (editor.folder / "decoy-ran").exists()


@pytest.fixture(scope="class")
def redirected(window, shared_daemon, holding_daemon):
    set_machine_settings(window.folder, holding_daemon)
    window.open("redirected.py", "‸")
    window.wait_until(window.tooltip, lambda tooltip: "Model: scripted" in tooltip)
    yield
    set_machine_settings(window.folder, shared_daemon)
    window.wait_until(window.tooltip, lambda tooltip: "Model: scripted" not in tooltip)


@pytest.mark.usefixtures("redirected")
class TestWithAScriptedDaemon:
    @pytest.fixture
    def daemon(self, holding_daemon):
        holding_daemon.reset()
        return holding_daemon

    @pytest.mark.parametrize("said", PAST_THE_CLOSER)
    def test_accepting_by_words_goes_on_past_a_closer(self, editor, daemon, said):
        daemon.says = lambda request: said if request.typed.endswith("isinstance(") else ""
        editor.open_ready("words.py", OPEN_CALL)
        editor.press("Alt+Backslash")
        editor.wait_until(editor.ghost, bool)
        while (text := editor.text()) != OPEN_CALL.replace("‸)", said):
            editor.settle()
            editor.wait_until(editor.ghost, bool)
            editor.press("Control+ArrowRight")
            editor.wait_until(editor.text, lambda now, text=text: now != text)

    @pytest.mark.parametrize("moment", ["before the answer", "crossing it", "after it"])
    def test_a_slow_suggestion_is_a_sign_of_work_and_escape_ends_it(self, editor, daemon, moment):
        daemon.reason = None
        editor.open_ready(f"{moment}.py", "cold = 1\nprint(cold, c‸)\n")
        editor.wake()
        editor.type("o")
        request = daemon.held_completion("co")
        expect(editor.status).to_have_text("kogd working")
        eventually(editor.popup_is_waiting)
        if moment == "before the answer":
            editor.press("Escape")
            eventually(lambda: request.id in daemon.cancels.queue)
            daemon.say(request, "ld + 1", "stop")
        elif moment == "crossing it":  # the extension has passed the answer on, and the window has not yet read it
            with editor.holding_messages() as held:
                daemon.say(request, "ld + 1", "stop")
                eventually(lambda: "ld + 1" in held())
                editor.press("Escape")
                eventually(lambda: "inlineSuggest.hide" in held())
        else:
            daemon.say(request, "ld + 1", "stop")
            editor.wait_until(editor.ghost, "ld + 1")
            editor.press("Escape")
        expect(editor.status).to_have_text(READY)
        check_tab_indents(editor, "cold = 1\nprint(cold, co  )\n")

    def test_escape_ends_a_suggestion_that_is_not_yet_asked_for(self, editor, daemon):
        daemon.says = "ld + 2"
        editor.open_ready("early.py", "bold = 1\nprint(bold, b‸)\n")
        editor.wake()
        with editor.holding_messages():  # so the window does not know that a suggestion is on its way
            editor.type("o")
            editor.press("Escape")
        check_tab_indents(editor, "bold = 1\nprint(bold, bo  )\n")

    def test_escape_keeps_its_usual_jobs_at_the_first_press(self, editor, daemon):
        editor.open_ready("usual.json", '{"a": ‸}\n')
        daemon.reason = None  # going to a problem asks for a suggestion, which then stays on its way
        jobs = [("Set Selection Anchor", ".selection-anchor"), ("Go to Next Problem (Error", ".marker-widget")]
        for title, selector in jobs:
            editor.page.locator(".squiggly-error").wait_for(state="attached")
            editor.command(title)
            editor.page.locator(selector).wait_for(state="attached")
            editor.settle()
            editor.press("Escape")
            expect(editor.page.locator(selector)).to_have_count(0)

    def test_a_suggestion_that_is_slower_than_the_pop_up_still_shows(self, editor, daemon):
        daemon.reason = None
        editor.open_ready("slow.py", "came = 1\nprint(came, ca‸)\n")
        editor.wake()
        editor.type("m")
        request = daemon.held_completion("cam")
        expect(editor.status).to_have_text("kogd working")
        eventually(editor.popup_is_waiting)
        editor.end_popup_wait()
        expect(editor.popup).to_be_visible()
        daemon.say(request, "e_late(value)", "stop")
        editor.wait_until(editor.ghost, "e_late(value)")
        editor.settle()
        editor.press("Escape", "Tab")
        editor.wait_until(editor.text, "came = 1\nprint(came, came_late(value))\n")

    def test_a_fill_outlasts_a_save_that_tidies_and_waits_for_its_tab(self, editor, daemon):
        tidying = {"files.insertFinalNewline": True, "files.trimTrailingWhitespace": True}
        path = editor.open_ready("tidied.py", STUB)
        with user_settings(editor, tidying):
            editor.command("kogd: Fill")
            daemon.held_chat()
            expect(editor.status).to_have_text("kogd working")
            editor.press("Control+S")
            editor.wait_until(path.read_text, "def double(n):\n    pass\n")
            editor.open("meanwhile.txt", "‸")
            daemon.answer_chat(FILLED)
            editor.wait_until(editor.notifications, lambda messages: "go back to the file" in str(messages))
            editor.press("Control+Alt+Shift+H")
            editor.page.locator(".tab", has_text="tidied.py").click()
            editor.wait_until(editor.text, FILLED)

    def test_typing_during_a_fill_stops_the_model(self, editor, daemon):
        editor.open_ready("typed.py", STUB)
        editor.command("kogd: Fill")
        chat = daemon.held_chat()
        daemon.answer_chat(None)
        editor.type("1")
        editor.wait_for_notifications(DROPPED)
        eventually(lambda: chat.id in daemon.cancels.queue)

    def test_a_read_only_editor_is_refused_from_the_palette_and_from_a_key(self, editor, daemon):
        editor.open_ready("locked.py", STUB)
        editor.command("File: Set Active Editor Read-only in Session")
        editor.settle()
        for title in ("kogd: Fill", "kogd: Rewrite"):
            editor.command(title)
            editor.wait_for_notifications(READ_ONLY)
            editor.command("Notifications: Clear All")
            editor.wait_for_notifications()
        assert daemon.requests.empty()
        editor.press("Control+Alt+Shift+F")
        daemon.answer_chat(FILLED)
        editor.wait_for_notifications(READ_ONLY)
        assert editor.text() == STUB.replace("‸", "")


@pytest.fixture(scope="class")
def received(window, shared_daemon):
    with scripted_server(window, shared_daemon) as read:
        yield read


def methods_for(name, received):
    return [json.loads(line)["method"].rpartition("/")[2] for line in received() if name in line]


@pytest.mark.usefixtures("received")
class TestWithAScriptedServer:
    def test_each_state_has_its_label_and_the_daemons_words_stay_text(self, editor):
        states = [
            ({"state": "loading", "message": "downloading", "progress": 0.375}, "kogd 37%", "downloading"),
            ({"state": "error", "message": scripted.LINK}, "kogd error", scripted.LINK),
            ({"state": "ready", "warning": scripted.LINK, "latencyMs": 41.6}, "kogd 42 ms", scripted.LINK),
        ]
        for number, (status, label, detail) in enumerate(states):
            editor.open(f"{number}.status", json.dumps(status) + "‸")
            expect(editor.status).to_have_text(label)
            assert detail in editor.tooltip()
        expect(editor.status.locator(".codicon-warning")).to_be_visible()
        editor.status.hover()
        expect(editor.page.locator(".workbench-hover")).to_contain_text(scripted.LINK)
        editor.wait_for_notifications()

    def test_a_language_that_is_off_reaches_the_server_only_for_a_rewrite(self, editor, received):
        editor.open("first.go", "‸")
        editor.command("kogd: Toggle Suggestions for This Language")
        expect(editor.status).to_have_text("kogd off")
        editor.open("private.go", "‸\n")
        editor.type("7")
        editor.rewrite("refuse")
        editor.wait_for_notifications(DEFUSED_LINK)

        editor.wait_until(lambda: methods_for("private.go", received), ["didOpen", "rewrite", "didClose"])

    def test_only_text_that_was_on_screen_reaches_the_server(self, editor, received):
        path = editor.open("behind.rs", "‸seen\n")
        editor.open("front.rs", "‸")
        editor.command("kogd: Toggle Suggestions Everywhere")
        expect(editor.status).to_have_text("kogd off")
        editor.command("kogd: Toggle Suggestions Everywhere")
        expect(editor.status).to_have_text(READY)
        editor.command("View: Toggle Minimap")  # VS Code opens settings.json to write it
        expect(editor.page.locator(".minimap")).to_be_visible()
        editor.command("View: Toggle Minimap")
        expect(editor.page.locator(".minimap")).to_be_hidden()
        editor.wait_until(lambda: methods_for("behind.rs", received), ["didOpen", "didClose"])

        editor.page.locator(".tab", has_text="behind.rs").click()
        editor.wait_until(lambda: methods_for("behind.rs", received)[2:], ["didOpen"])
        editor.open("last.rs", "‸")
        editor.wait_until(lambda: methods_for("last.rs", received), ["didOpen"])
        assert methods_for("behind.rs", received)[2:] == ["didOpen"]  # a tab in the background is context
        path.write_text("unseen\n")
        editor.wait_until(lambda: methods_for("behind.rs", received)[3:], ["didClose"])
        assert not [line for line in received() if "settings.json" in line or "unseen" in line]
        editor.page.locator(".tab", has_text="behind.rs").click()
        eventually(lambda: any("unseen" in line for line in received()))

    def test_the_server_hears_the_order_of_a_notebooks_cells(self, editor, received):
        def order():
            texts, cells = {}, []
            for message in map(json.loads, received()):
                if message["method"] == "textDocument/didOpen":
                    texts[message["params"]["textDocument"]["uri"]] = message["params"]["textDocument"]["text"]
                elif message["method"] == "notebookDocument/didOpen":
                    cells = message["params"]["notebookDocument"]["cells"]
            return [texts.get(cell["document"]) for cell in cells]

        open_notebook(editor, "ordered.ipynb", "first", "second")
        editor.wait_until(order, ["first", "second"])
        editor.command("Notebook: Move Cell Down")
        editor.wait_until(order, ["second", "first"])

    def test_a_selection_is_sent_and_several_edits_are_one_undo_step(self, editor, received):
        editor.open("selected.py", "def f():\n    😀‸ab\n")
        editor.press("Shift+End")
        editor.rewrite("go ahead")
        editor.decide("Apply Rewrite")
        editor.wait_until(editor.text, "import math\ndef f():\n    math.inf\n    😀ab\n")
        (request,) = [json.loads(line) for line in received() if "go ahead" in line]
        assert request["params"]["range"] == {"start": {"line": 1, "character": 6}, "end": {"line": 1, "character": 8}}
        editor.wait_for_notifications(DEFUSED_LINK)
        editor.press("Control+Z")
        editor.wait_until(editor.text, "def f():\n    😀ab\n")

    @pytest.mark.parametrize(("instruction", "typed"), [("be late", "1"), ("be stale", "")])
    def test_an_answer_for_other_text_is_dropped(self, editor, received, instruction, typed):
        path = editor.open(f"dropped{typed}.py", "def f():\n    return ‸\n")
        editor.rewrite(instruction)
        eventually(lambda: any(instruction in line and path.name in line for line in received()))
        editor.type(typed)
        editor.wait_for_notifications(DROPPED)
        assert editor.text() == f"def f():\n    return {typed}\n"

    def test_the_cancel_button_ends_a_rewrite_and_leaves_no_notification(self, editor, received):
        editor.open("cancelled.py", "def f():\n    return ‸\n")
        editor.rewrite("be late")
        editor.wait_until(editor.notifications, ["kogd: rewriting…"])
        editor.wait_until(lambda: methods_for("cancelled.py", received), ["didOpen", "rewrite"])
        earlier = len(received())
        editor.page.get_by_role("button", name="Cancel").click()
        eventually(lambda: any("$/cancelRequest" in line for line in received()[earlier:]))
        editor.wait_for_notifications()
        assert editor.text() == "def f():\n    return \n"

    def test_the_harness_clears_a_notification_that_came_to_an_open_and_empty_list(self, editor):
        editor.open("cleared.py", "‸")
        editor.wait_for_notifications()
        editor.press("Control+Alt+Shift+N")
        open_list = editor.page.locator(".notifications-center.visible")
        open_list.wait_for()
        editor.page.locator(".view-lines").click()
        editor.rewrite("refuse")
        expect(open_list).to_contain_text(DEFUSED_LINK)
        editor.tidy()
        assert DEFUSED_LINK not in editor.notifications()

    def test_a_server_that_dies_is_started_again_without_a_pop_up(self, editor, received):
        editor.open("survivor.py", "‸")
        editor.rewrite("crash")
        eventually(lambda: sum('"textDocument/didOpen"' in line and "survivor.py" in line for line in received()) == 2)
        expect(editor.status).to_have_text(READY)
        editor.wait_for_notifications("kogd: the language server ended before it answered; ask again")

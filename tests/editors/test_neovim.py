"""The plugin in a real Neovim, with the real language server, daemon and models."""

import ast
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import psutil
import pytest

from tests.daemon.harness import ROOT, eventually, has_ended
from tests.editors.harness import FILLED, OPEN_CALL, PAST_THE_CLOSER, STUB
from tests.editors.neovim import PLUGIN, Neovim

HEAD = "class Box:\n    def __init__(self, left, right, top):\n        "
FIRST_LINES = "self.left = left\n        self."
PATTERN = "".join(f'{name} = ("é😀日本", options.{name})\n' for name in ("left", "right", "bottom"))
BEGUN = f'{PATTERN}top = ("é😀日本", options'


@pytest.fixture(scope="module")
def running(tmp_path_factory, require_program, shared_daemon):
    """With no `setup()` call. No test's file is in another's prompt."""
    folder = tmp_path_factory.mktemp("neovim")
    environment = shared_daemon.editor_environment(folder) | {"KOGD_OTHER_FILES": "false"}
    editor = Neovim(require_program("nvim"), folder, environment)
    yield editor
    editor.close()


@pytest.fixture
def editor(running, daemon):
    running.open("first.py", "")
    running.wait_until(running.state, "ready")
    yield running
    running.tidy()


def start_body(editor, name, **options):
    """Returns the screen with a whole body. That takes a manual trigger, since typing gets less from a slow daemon."""
    editor.insert(name, f"{HEAD}‸\n", **options)
    editor.press("<M-Bslash>")
    shown = without_count(editor.wait_until(editor.screen, lambda screen: "(1/" in screen))
    assert shown.startswith(HEAD + FIRST_LINES)
    return shown


def without_count(screen):
    return re.sub(r" \(\d/\d\)", "", screen)


def check_typing_suggests(editor, name):
    editor.insert(name, f"{BEGUN}‸)\n")
    return check_a_dot_suggests(editor)


def check_a_dot_suggests(editor):
    """Returns the screen. Which name so small a model picks turns on every detail of the prompt."""
    editor.press(".")
    editor.wait_until(editor.is_suggesting, True)
    shown = editor.screen()
    assert re.fullmatch(re.escape(BEGUN) + r"\.\w+.*\)\n", shown)
    assert editor.text() == f"{BEGUN}.)\n"
    return shown


def outcome(editor, before):
    editor.wait_for_diff()
    editor.press("<CR>")
    assert editor.text() != before, editor.told()
    return editor.text()


def server_of(editor):
    (server,) = psutil.Process(editor.nvim.funcs.getpid()).children()
    return server


def test_typing_after_several_scripts_shows_ghost_text_and_tab_accepts_it(editor):
    shown = check_typing_suggests(editor, "größe.py")
    editor.press("<Tab><Esc>:write<CR>")
    assert (editor.folder / "größe.py").read_text(encoding="utf-8") == shown
    editor.wait_until(editor.status, lambda status: re.fullmatch(r"kogd \d+ ms", status))

    editor.press(":setlocal nowrap<CR>:Kogd why<CR>")
    report = editor.wait_until(editor.text, lambda text: "in Neovim" in text)
    assert "größe.py" in report and "accepted" in report
    assert editor.nvim.current.window.options["wrap"]
    editor.press("q")
    assert editor.text() == shown


def test_a_word_then_a_line_then_the_rest(editor):
    shown = start_body(editor, "parts.py")
    for key, accepted in [("<C-Right>", "self"), ("<C-Down>", "self.left = left")]:
        editor.press(key)
        assert editor.text() == f"{HEAD}{accepted}\n"
        assert without_count(editor.screen()) == shown
    editor.press("<Tab>")
    assert editor.text() == shown


def test_typing_along_keeps_the_rest_and_a_mismatching_key_drops_it(editor):
    shown = start_body(editor, "along.py")
    for key in "self":
        editor.press(key)
        assert without_count(editor.screen()) == shown
    editor.press(")<Tab>")
    assert editor.text() == f"{HEAD}self){' ' * 3}\n"


def test_crlf_stays_crlf(editor):
    shown = start_body(editor, "windows.py", line_end="\r\n")
    editor.press("<Tab><Esc>:write<CR>")
    assert (editor.folder / "windows.py").read_bytes() == shown.replace("\n", "\r\n").encode()


def test_an_unnamed_buffer(editor):
    editor.command("enew | setfiletype python")
    editor.nvim.current.buffer[:] = f"{BEGUN})".splitlines()
    editor.press("G$i")
    check_a_dot_suggests(editor)


def test_a_daemon_restart_shows_in_the_status_and_needs_no_action(editor, daemon):
    """It stands before every test that needs the refactor model, so that the model is loaded only once."""
    editor.insert("offline.py", "‸\n")
    daemon.stop()
    for key in "x = ":
        editor.press(key)
    editor.wait_until(editor.status, "kogd offline")
    daemon.serve()
    editor.wait_until(editor.state, "ready")
    check_typing_suggests(editor, "online.py")
    assert editor.told() == []


def test_a_rewrite_by_a_real_model_is_one_undo_step(editor):
    before = "LIMIT = 3\n\n\ndef add(a, b):\n    return a + b\n\n\nprint(add(LIMIT, 1))\n"
    editor.open("rewritten.py", before.replace("return", "‸return"), line_end="\r\n")
    editor.press(":Kogd rewrite Add int type hints<CR>")
    after = outcome(editor, before)
    assert "\r" not in after
    limit, function, call = ast.parse(after).body
    assert [ast.unparse(argument) for argument in function.args.args] == ["a: int", "b: int"]
    assert (ast.unparse(limit), ast.unparse(call)) == ("LIMIT = 3", "print(add(LIMIT, 1))")
    editor.press("u")
    assert editor.text() == before


def test_a_fill_by_a_real_model_is_one_undo_step(editor):
    before = 'def double(n):\n    """Return twice n."""\n    pass\n'
    editor.open("filled.py", before.replace("pass", "‸pass"))
    editor.press(":Kogd fill<CR>")
    namespace = {}
    exec(outcome(editor, before), namespace)
    assert namespace["double"](21) == 42
    editor.press(":Kogd fill<CR>")
    editor.wait_for_message("double already has a body")
    editor.press("u")
    assert editor.text() == before


def test_restart_replaces_the_server_and_checkhealth_finds_all_well(editor):
    old = server_of(editor)
    editor.command("Kogd restart")
    eventually(lambda: has_ended(old.pid))
    check_typing_suggests(editor, "restarted.py")
    report = editor.health()
    assert "pocket-fim" in report and "the daemon answers" in report
    assert "ERROR" not in report and "WARNING" not in report


class TestWithAScriptedDaemon:
    @pytest.fixture(scope="class")
    @staticmethod
    def redirected(running, holding_daemon):
        running.lua("require('kogd').setup({ address = ... })", holding_daemon.address)
        yield
        running.lua("require('kogd').setup()")

    @pytest.fixture
    def daemon(self, redirected, holding_daemon):
        holding_daemon.reset()
        return holding_daemon

    @pytest.mark.parametrize("said", PAST_THE_CLOSER)
    def test_accepting_by_words_goes_on_past_a_closer(self, editor, daemon, said):
        daemon.says = lambda request: said if request.typed.endswith("isinstance(") else ""
        editor.insert("words.py", OPEN_CALL)
        editor.wait_until(editor.is_suggesting, True)
        while editor.is_suggesting():
            editor.press("<C-Right>")
        assert editor.text() == OPEN_CALL.replace("‸)", said)

    @pytest.mark.parametrize(("keys", "screen"), [("", "x = 1\n"), ("<Esc>", "x =\n")])
    def test_a_slow_request_is_a_sign_of_work_until_it_is_answered_or_left(self, editor, daemon, keys, screen):
        daemon.reason = None
        editor.insert("slow.py", "x = ‸\n")
        request = daemon.held_completion("x = ")
        editor.wait_until(editor.status, "kogd working")
        assert editor.screen() == "x =  …\n"
        editor.press(keys)
        daemon.say(request, "1", "stop")
        editor.wait_until(editor.status, lambda status: "working" not in status)
        editor.wait_until(editor.screen, screen)

    def test_a_fill_outlasts_a_save_that_tidies(self, editor, daemon):
        editor.open("tidied.py", STUB)
        editor.command(r"autocmd BufWritePre <buffer> silent %s/\s\+$//e")
        editor.press(":Kogd fill<CR>")
        daemon.held_chat()
        editor.press(":silent write<CR>")
        editor.lua("""
            local is_answered  -- then the server has had the edit
            require("kogd.server").request("kogd/why", vim.empty_dict(), function() is_answered = true end)
            vim.wait(60000, function() return is_answered end, 1)
        """)
        daemon.answer_chat(FILLED)
        assert outcome(editor, STUB) == FILLED

    def test_an_edit_during_a_fill_stops_the_model(self, editor, daemon):
        editor.open("edited.py", STUB)
        editor.press(":Kogd fill<CR>")
        chat = daemon.held_chat()
        daemon.answer_chat(None)
        editor.press("x")
        editor.wait_for_message("the answer was dropped")
        eventually(lambda: chat.id in daemon.cancels.queue)


def commit_plugin(git, repository):
    shutil.copytree(PLUGIN, repository / PLUGIN.relative_to(ROOT))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Add the plugin"]):
        subprocess.run([git, *arguments], cwd=repository, check=True, capture_output=True)


def test_a_new_user_follows_the_manual_and_installs_the_program_last(tmp_path, require_program, daemon):
    commit_plugin(require_program("git"), tmp_path / "repository")
    manual = (ROOT / "docs" / "guide" / "neovim.md").read_text(encoding="utf-8")
    init = re.search(r"```lua\n(.*?)```", manual, re.DOTALL)[1]
    init = init.replace("file:///path/to/kogd", (tmp_path / "repository").as_uri())
    path = os.pathsep.join([".", *(entry for entry in os.get_exec_path() if not shutil.which("kogd", path=entry))])
    environment = daemon.editor_environment(tmp_path) | {"HOME": str(tmp_path), "PATH": path}

    editor = Neovim(require_program("nvim"), tmp_path, environment, init)
    try:
        editor.nvim.input("y")  # vim.pack asks before it installs
        editor.wait_until(lambda: editor.nvim.funcs.exists(":Kogd"), 2)
        editor.command("help kogd-install")
        assert editor.nvim.current.buffer.name.startswith(str(tmp_path / "data"))
        editor.command("helpclose")

        program = Path(sysconfig.get_path("scripts")) / "kogd"
        (editor.folder / "kogd").symlink_to(program)  # a repository's own must not be run
        editor.nvim.chdir(str(editor.folder))
        for name in ("a.py", "b.py"):
            editor.insert(name, "‸\n")
            editor.press("x")
        assert editor.status() == "kogd not found"
        assert [told for told in editor.told() if "kogd:" in told] == [
            "kogd: the kogd program is not installed; see :help kogd-install"
        ]
        assert "pipx install" in editor.health()

        (tmp_path / ".local" / "bin").mkdir(parents=True)
        (tmp_path / ".local" / "bin" / "kogd").symlink_to(program)
        editor.wait_until(editor.state, "ready")
        check_typing_suggests(editor, "installed.py")
        server = server_of(editor)
        assert Path(server.cwd()) == tmp_path.resolve()  # at home, where no PYTHONPATH leads into the repository
    finally:
        editor.close()
    eventually(lambda: has_ended(server.pid))


def test_the_help_tags_are_current(tmp_path, running):
    shutil.copy(PLUGIN / "doc" / "kogd.txt", tmp_path)
    running.command(f"helptags {running.nvim.funcs.fnameescape(str(tmp_path))}")
    assert (tmp_path / "tags").read_text() == (PLUGIN / "doc" / "tags").read_text()

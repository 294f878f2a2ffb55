"""Real Helix and real Emacs, set up as the manual says, with the real language server and a scripted daemon."""

import contextlib
import os
import re
import select
import subprocess
import termios

import pyte
import pytest

from tests.daemon.harness import PATIENCE_S, ROOT, eventually
from tests.editors.harness import scripted_environment

MANUAL = ROOT / "docs" / "guide" / "other-editors.md"
BEFORE = 'def double(n):\n    pass\n\n\ndef shout(words):\n    if "é😀" in words\n'
SUGGESTED = "split():\n        return words"
COMPLETED = BEFORE.replace("in words", f"in words.{SUGGESTED}")
FILLED_IN = "def double(n):\n    return 2 * n"
NEXT_EDIT = "kogd: In line 2, change `n` to `count`"
AFTER = COMPLETED.replace("(n):\n    pass", "(count):\n    return 2 * count")


def set_up_in_manual(language):
    return re.search(rf"```{language}\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)[1]


@pytest.fixture
def daemon(holding_daemon):
    holding_daemon.says = lambda request: SUGGESTED if request.typed.endswith("words.") else ""
    holding_daemon.answer_chat(FILLED_IN)
    return holding_daemon


@pytest.fixture
def environment(tmp_path, daemon):
    return scripted_environment(tmp_path, daemon) | {"TERM": "xterm"}


@pytest.fixture
def source(tmp_path):
    """With CRLF, which Helix shows the server and Emacs does not."""
    path = tmp_path / "project" / "shout.py"
    path.parent.mkdir()
    path.write_text(BEFORE, encoding="utf-8", newline="\r\n")
    return path


class Terminal:
    """A program on a pseudo-terminal, whose screen is emulated."""

    def __init__(self, command, **options):
        self._screen = pyte.Screen(120, 30)
        self._stream = pyte.ByteStream(self._screen)
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (self._screen.lines, self._screen.columns))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self._process = subprocess.Popen(command, start_new_session=True, **streams, **options)
        os.close(theirs)

    def close(self):
        self._process.kill()
        self._process.wait()
        os.close(self._ours)

    def press(self, keys):
        os.write(self._ours, keys.encode())

    def screen(self):
        while select.select([self._ours], [], [], 0)[0]:
            output = os.read(self._ours, 65536)
            if b"\x1b[c" in output:  # a program may wait until its terminal has named itself
                self.press("\x1b[?6c")
            self._stream.feed(output)
        return "\n".join(self._screen.display)

    def wait_for(self, words):
        try:
            eventually(lambda: words in self.screen())
        except AssertionError:
            pytest.fail(f"{words!r} never showed:\n{self.screen()}")


def test_helix_accepts_a_completion_and_runs_code_actions(tmp_path, require_program, environment, source):
    (settings := tmp_path / ".config" / "helix").mkdir(parents=True)
    (settings / "languages.toml").write_text(set_up_in_manual("toml"))
    # A lone Escape could be read as Alt with the key after it.
    (settings / "config.toml").write_text('[keys.insert]\nC-g = "normal_mode"\n')
    (log := tmp_path / "helix.log").touch()
    command = [require_program("hx"), "-v", "--log", log, f"{source}:6"]
    with contextlib.closing(Terminal(command, env=environment, cwd=source.parent)) as helix:
        eventually(lambda: helix.screen() and "textDocument/didOpen" in log.read_text(encoding="utf-8"))
        helix.press("A.")
        helix.wait_for("split(): …")
        helix.press("\t\r\x07gg a")
        helix.wait_for("kogd: Write the body")
        helix.press("\r")
        helix.wait_for("return 2 * n")
        helix.press("ggf(;lccount\x07 a")
        helix.wait_for(NEXT_EDIT)
        helix.press("\r")
        helix.wait_for("return 2 * count")
        helix.press(":write\r")
        helix.wait_for("NOR   shout.py  ")  # no longer marked as changed
    assert source.read_bytes().decode() == AFTER.replace("\n", "\r\n")


EMACS_SESSION = f"""
(require 'eglot)
(setq eglot-sync-connect t eglot-connect-timeout {PATIENCE_S} jsonrpc-default-request-timeout {PATIENCE_S})
(find-file (car command-line-args-left))
(call-interactively #'eglot)

(search-forward "in words")
(execute-kbd-macro (kbd ". C-M-i"))

(goto-char (point-min))
(setq last-nonmenu-event ?\\r)  ; so that Eglot asks in the minibuffer, and not in a menu for the mouse
(setq completing-read-function (lambda (&rest _) "kogd: Write the body"))
(call-interactively #'eglot-code-actions)
(while (not (string-search "2 * n" (buffer-string)))
  (accept-process-output nil 0.05))
(save-buffer)  ; which also sends the change, since no idle timer runs in batch mode

(goto-char (point-min))
(search-forward "(")
(execute-kbd-macro (kbd "C-d count"))
(setq last-nonmenu-event ?\\r completing-read-function (lambda (&rest _) "{NEXT_EDIT}"))
(call-interactively #'eglot-code-actions)
(save-buffer)
(kill-emacs)
"""


def test_emacs_accepts_a_completion_and_runs_code_actions(tmp_path, require_program, environment, source):
    (script := tmp_path / "session.el").write_text(set_up_in_manual("elisp") + EMACS_SESSION)
    command = [require_program("emacs"), "--batch", "--load", script, source]
    result = subprocess.run(command, env=environment, input=b"", capture_output=True, timeout=PATIENCE_S)
    assert result.returncode == 0, result.stderr.decode()
    assert source.read_bytes().decode() == AFTER.replace("\n", "\r\n")

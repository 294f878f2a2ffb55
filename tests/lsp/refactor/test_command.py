"""`kogd refactor` as a person uses it: targets, previews, questions and notes."""

import contextlib
import itertools
import os
import pty
import stat
import time

import pytest

from kogd_comm.wire.messages import Failed
from kogd_lsp.refactor.apply import previews
from tests.lsp.refactor.harness import PATIENCE_S, code_in, fenced, git, start_command

BOXES = "class Box:\n    def size(self):\n        return 1\n\n\nclass Lid:\n    def size(self):\n        return 1\n"
THREE = "def f():\n    return 1\n\n\ndef g():\n    return 1\n\n\ndef h():\n    return 1\n"


@pytest.fixture
def file(project, model):
    model.replaces("1", "2")
    (project / "a.py").write_text(THREE)
    return project / "a.py"


def returned(path):
    return [int(line.split()[1]) for line in path.read_text().splitlines() if "return" in line]


def answer_differently_each_time(model):
    numbers = itertools.count(2)
    model.says = lambda code: code.replace("1", str(next(numbers)))


def test_a_preview_changes_nothing(refactor, file):
    result = refactor("a.py::g", "return 2")
    assert (result.status, result.said, file.read_text()) == (0, "", THREE)
    assert result.diff.decode() == (
        "diff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n@@ -3,7 +3,7 @@\n"
        " \n \n def g():\n-    return 1\n+    return 2\n \n \n def h():\n"
    )


def test_write_applies_exactly_the_last_preview(refactor, file, model, tmp_path):
    answer_differently_each_time(model)
    refactor("a.py::f", "a.py::g", "change it")
    preview = refactor("a.py::f", "a.py::g", "change it")
    (kept,) = (tmp_path / "home/refactor/previews").iterdir()
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    written = refactor(f"{file}::g", "./a.py::f", "change it", "--write")
    assert (written.status, written.diff, returned(file), len(model.chats)) == (0, preview.diff, [4, 5, 1], 4)
    assert not kept.exists() and "no preview" not in written.said


def test_another_instruction_has_no_preview(refactor, file, model):
    answer_differently_each_time(model)
    refactor("a.py::f", "change it")
    result = refactor("a.py::f", "change it otherwise", "--write")
    assert returned(file) == [3, 1, 1]
    assert "no preview matches" in result.said and b"-    return 1\n+    return 3\n" in result.diff


def test_a_preview_of_a_file_that_has_changed_is_never_applied(refactor, file, model):
    refactor("a.py::f", "change it")
    file.write_text(THREE + "# new\n")
    for _ in range(2):
        assert "a.py has changed since the preview" in refactor("a.py::f", "change it", "--write").error
    assert (file.read_text(), len(model.chats)) == (THREE + "# new\n", 1)


@pytest.mark.parametrize("fate", ["old", "damaged", "other version", "crowded out"])
def test_a_lost_preview_is_not_replaced_silently(refactor, file, tmp_path, monkeypatch, fate):
    refactor("a.py::f", "change it")
    (kept,) = (tmp_path / "home/refactor/previews").iterdir()
    if fate == "old":
        os.utime(kept, (0, time.time() - previews.LIFETIME_S - 1))
    elif fate == "damaged":
        kept.write_bytes(kept.read_bytes()[:-9])
    elif fate == "other version":
        monkeypatch.setattr(previews, "VERSION", 2)
    else:
        monkeypatch.setattr(previews, "MAX_PREVIEWS", 1)
        os.utime(kept, (0, time.time() - 5))
        refactor("a.py::g", "change it")
    assert "without --write" in refactor("a.py::f", "change it", "--write").error
    assert file.read_text() == THREE


@pytest.mark.parametrize(
    ("typed", "numbers"),
    [("y\nn\nY\n", [2, 1, 2]), ("n\nwhat\na\n", [1, 2, 2]), ("y\nq\n", [2, 1, 1]), ("", [1, 1, 1])],
)
def test_interactive_asks_for_each_definition(refactor, file, typed, numbers):
    result = refactor("a.py", "return 2", "--interactive", typed=typed)
    assert (result.status, returned(file), result.diff.count(b"+    return 2")) == (0, numbers, numbers.count(2))
    assert "+    return 2\n" in result.said.partition("Apply to a.py:1 f?")[0]


def test_refused_definitions_are_listed_and_the_others_go_through(refactor, file, model):
    model.says = lambda code: "def g(:" if "def g" in code else code.replace("1", "2")
    for arguments in ((), ("--write",)):
        result = refactor("a.py", "return 2", *arguments)
        assert result.status == 1 and "refused a.py:5 g: the answer does not parse" in result.said
    assert returned(file) == [2, 1, 2]


@pytest.mark.parametrize("options", [(), ("--write",), ("--interactive",)])
@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (Failed(error="the worker died; try again"), "stop"),
        (Failed(error="the upstream is limiting requests", code="busy"), "stop"),
        ("```\ndef g():\n    ret", "cancelled"),
        ("def g():\n    return 2\n", "cancelled"),
        (fenced("def g():\n    return helper()"), "cancelled"),
        ("", "an end that a later daemon has"),
    ],
)
def test_a_failure_in_mid_run_writes_nothing_and_leaves_no_preview(refactor, file, model, options, answer, reason):
    def says(code):
        model.reason = reason if "def g" in code else "stop"
        return answer if "def g" in code else code.replace("1", "2")

    model.says = says
    result = refactor("a.py", "return 2", *options, typed="a\n")
    assert (result.status, result.diff, file.read_text()) == (1, b"", THREE)
    assert result.said.endswith("; no file was changed\n")
    model.reason = "stop"
    model.replaces("1", "3")
    assert (refactor("a.py", "return 2", "--write").status, returned(file)) == (0, [3, 3, 3])


def test_a_definition_that_the_daemon_finds_too_long_is_no_failure_of_the_run(refactor, file, model):
    model.says = lambda code: Failed(error="too long", code="too_long") if "def g" in code else code.replace("1", "2")
    assert "refused a.py:5 g: it is too long" in refactor("a.py", "return 2", "--write").said
    assert returned(file) == [2, 1, 2]


def test_targets_that_overlap_are_rewritten_once(refactor, project, model):
    (project / "a.py").write_text(BOXES)
    (project / "link.py").symlink_to("a.py")
    model.replaces("1", "1 + 1")
    assert refactor("a.py::Box.size", "link.py:1", ".", "a.py:8", "add one", "--write").status == 0
    assert (project / "a.py").read_text() == BOXES.replace("1", "1 + 1")
    assert [code_in(chat).split()[0] for chat in model.chats] == ["class", "def"]


def test_a_folder_respects_gitignore_exclusions_and_secrets(refactor, project, model):
    git(project, "init", "-q")
    (project / ".gitignore").write_text("ignored/\n")
    (project / ".kogd.toml").write_text('exclude = ["private.py"]\n')
    for name in ("a.py", "deep/b.py", "ignored/c.py", "private.py", "notes.txt", ".env"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(f"def f():\n    return 1  # {name}\n")
    model.replaces("1", "2")
    result = refactor(".", "return 2")
    assert [code_in(chat).split()[-1] for chat in model.chats] == ["a.py", "deep/b.py"]
    assert result.status == 0 and "1 of 2 definitions" in result.said
    assert "excluded" in refactor("private.py", "return 2").error
    assert "never reads" in refactor(".env", "return 2").error


def test_faulty_repository_settings_stop_the_run_and_ignored_ones_are_noted(refactor, project, file):
    (project / ".kogd.toml").write_text("exclude = [")
    assert ".kogd.toml" in refactor(".", "return 2").error
    (project / ".kogd.toml").write_text('model = "a/b"')
    result = refactor(".", "return 2")
    assert result.status == 0 and result.diff and ".kogd.toml" in result.said


def test_the_model_sees_what_the_file_imports_from_others(refactor, project, model):
    (project / "tools.py").write_text("def clamp(value, low, high):\n    return 0\n")
    (project / "a.py").write_text("from tools import clamp\n\n\ndef f():\n    return 1\n")
    model.says = fenced
    refactor("a.py", "use it")
    assert "def clamp(value, low, high)" in model.chats[0].turns[-1]["content"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a.py::sise", "x"], "no definition of sise; choose from Box.size (line 2), Lid.size (line 7), "),
        (["a.py::size", "x"], "ambiguous; give the full name or FILE:LINE of one of Box.size (line 2), Lid.size"),
        (["a.py:4", "x"], "line 4 is blank"),
        (["a.py:9", "x"], "from 1 to 8"),
        (["a.py:0", "x"], "from 1 to 8"),
        (["a.py::", "x"], "not a target"),
        (["a.py", "add", "hints"], "add does not exist; check the path, and put the instruction in quotes"),
        (["a.py"], "say what should change"),
        (["a.py", "a.py::Box"], "say what should change"),
        (["a.py", " "], "instruction is empty"),
        (["a.py", "x" * 5000], "shorten it"),
        (["a.py", "x", "--check", ""], "--check is empty"),
        (["binary.py", "x"], "binary file"),
        (["pipe.py", "x"], "not a regular file"),
        (["large.py", "x"], "larger than 2 MiB"),
        (["deep.py", "x"], "nested too deeply"),
        (["a.sql::Box", "x"], "finds no definitions in this kind of file"),
        (["empty", "x"], "no function or class in empty"),
        (["locked.py", "x", "--write"], "read-only"),
    ],
)
def test_bad_input_gets_one_line_and_no_model(refactor, project, model, arguments, words):
    for name in ("a.py", "a.sql", "locked.py"):
        (project / name).write_text(BOXES)
    (project / "locked.py").chmod(0o444)
    (project / "binary.py").write_bytes(bytes(range(256)))
    (project / "large.py").write_text("#" * 2**21 + "\n")
    (project / "deep.py").write_text("".join(" " * level + "if a:\n" for level in range(600)))
    (project / "empty").mkdir()
    os.mkfifo(project / "pipe.py")
    assert words in refactor(*arguments).error
    assert not model.chats


def test_a_terminal_gets_colour_a_bar_and_no_control_characters_of_the_models(project, file, model):
    model.says = lambda code: fenced(code.replace("1", '"\x1b]0;title\x07\u202e\x9b"'))
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    process = start_command(project, "a.py::f", "x", stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    seen = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):  # Linux ends a terminal so
        while data := terminal.read(4096):
            seen += data
    assert process.wait(PATIENCE_S) == 0
    assert rb'+    return "\x1b]0;title\x07\u202e\x9b"' in seen and b"\x1b]" not in seen
    assert b"\x1b[31m-    return 1\x1b[0m" in seen and b"0/1" in seen and b"add --write" in seen

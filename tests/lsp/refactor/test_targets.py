"""Every kind of target, through the command. The cases are invented, and model-labelled."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.lsp.refactor.harness import code_in, fenced, git

_CHANGE = re.compile("«([^→]*)→([^»]*)»")
_VERBATIM = "(as it is)\n"
_SECTIONS = re.split(r"(?m)^=== (.*)\n", Path(__file__).with_name("target_cases.txt").read_text("utf-8"))
CASES = dict(zip(_SECTIONS[1::2], _SECTIONS[2::2], strict=True))


def files_in(project):
    return {each.relative_to(project).as_posix(): each.read_bytes() for each in project.rglob("*") if each.is_file()}


def run_case(text, refactor, project, model, saved=str.encode):
    command, *parts = re.split(r"(?m)^@@ (.*)\n", text.removesuffix("\n"))
    sections = list(zip(parts[::2], parts[1::2], strict=True))
    files = {name: body for name, body in sections if name not in ("answer", "refused")}
    before, after = (
        {name: saved(text) for name, body in files.items() if (text := _CHANGE.sub(side, body)).strip()}
        for side in (r"\1", r"\2")
    )
    for name, data in before.items():
        (project / name).write_bytes(data)
    answers = [body for name, body in sections if name == "answer"]
    model.says = lambda _: answers.pop(0).removeprefix(_VERBATIM) if _VERBATIM in answers[0] else fenced(answers.pop(0))
    result = refactor(*shlex.split(command), "--write")
    assert files_in(project) == after, result.said
    reason = dict(sections).get("refused", "").strip()
    assert (result.status, answers) == (int(bool(reason)), []), result.said
    assert reason in result.said
    return before


@pytest.mark.parametrize("title", CASES)
def test_the_marked_changes_are_written(title, refactor, project, model):
    run_case(CASES[title], refactor, project, model)


@pytest.mark.parametrize("title", [each for each in CASES if each.startswith("imports")][::4])
def test_a_file_keeps_its_mark_and_line_ends(title, refactor, project, model):
    run_case(CASES[title], refactor, project, model, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"))


def test_targets_see_the_new_file_and_each_other_and_one_undo_removes_it(refactor, project, model):
    before = run_case(CASES["new file: shared code goes into it"], refactor, project, model)
    first, _, last = (chat.turns[1]["content"] for chat in model.chats)
    assert 'x.strip().lower() + "!"' in first and 'x.strip().lower() + "?"' in first
    assert "def norm(x):" in last and 'norm(x) + "!"' in last
    assert refactor("--undo").status == 0
    assert {each.name: each.read_bytes() for each in project.iterdir()} == before


@pytest.mark.parametrize("ending", ["undo", "failing check", "preview"])
def test_a_new_files_folders_come_and_go_with_it(ending, refactor, project, model):
    (project / "kept").mkdir()
    model.says = fenced("X = 1")
    arguments = "kept/a/b/x.py", "kept/a/y.py", "create them"
    if ending == "undo":
        refactor(*arguments)
        assert refactor(*arguments, "--write").status == 0
        assert files_in(project) == {"kept/a/b/x.py": b"X = 1\n", "kept/a/y.py": b"X = 1\n"}
        assert refactor("--undo").status == 0
    elif ending == "failing check":
        check = f"test ! -d kept/a || ! {sys.executable} -ESc 'import kept.a.b.x'"
        assert "the check failed after" in refactor(*arguments, "--write", "--check", check).said
    else:
        assert b"+++ b/kept/a/b/x.py" in refactor(*arguments).diff
    assert list(project.rglob("*")) == [project / "kept"]


def test_undo_keeps_a_new_folder_that_has_gained_a_file(refactor, project, model):
    model.says = fenced("X = 1")
    refactor("a/x.py", "create it", "--write")
    (project / "a/mine.py").touch()
    assert (refactor("--undo").status, files_in(project)) == (0, {"a/mine.py": b""})


def test_a_long_definition_moves_with_room_for_it_in_the_prompt_and_the_answer(refactor, project, model):
    code = "def f():\n" + "".join(f"    print(os.sep, 'the line with the number {each}')\n" for each in range(150))
    (project / "a.py").write_text(f"import os\n\n\n{code}")
    model.says = lambda old: fenced("" if old else f"import os\n\n\n{code}")
    assert refactor("a.py::f", "b.py", "move it to b.py", "--write").status == 0
    assert f"import os\n\n{code}" in model.chats[0].turns[1]["content"] and model.chats[0].max_tokens > len(code) / 2
    assert files_in(project) == {"a.py": b"", "b.py": f"import os\n\n\n{code}".encode()}


@pytest.mark.parametrize(
    ("text", "line", "shown"),
    [
        ("x = (1,\n", 2, "x = (1,"),
        ("x = 1\n\n\n\n\ny = 2\nz = 3\n", 3, "x = 1\n\n\n\n\ny = 2"),
        ("\nx = 1\n", 1, "x = 1"),
    ],
)
def test_a_linter_can_name_a_blank_line_or_the_end_of_a_file(text, line, shown, refactor, project, model):
    (project / "a.py").write_text(text)
    model.says = lambda code: fenced(code.replace(",", ",)"))
    result = refactor("-", "-m", "fix these", typed=f"a.py:{line}:1: something is wrong\n")
    assert (result.status, code_in(model.chats[0])) == (0, shown), result.said
    assert "something is wrong" in model.chats[0].turns[1]["content"]


def test_generated_files_among_many_are_skipped(refactor, project, model):
    files = {"a.py": "", "b: c.py": "# Generated by a tool. DO NOT EDIT.\n", "d_pb2.py": "", "package-lock.json": ""}
    for name, header in files.items():
        (project / name).write_text(f"{header}def f():\n    return 1\n")
    model.replaces("1", "2")
    results = json.loads(refactor("-m", "return 2", "--json", *files).diff)["targets"]
    assert {each["file"]: each["result"] for each in results} == dict.fromkeys(files, "skipped") | {"a.py": "changed"}


def test_a_linter_can_name_a_definition_that_does_not_parse(refactor, project, model):
    (project / "a.py").write_text("def f(:\n    return 1\n")
    model.replaces("(:", "():")
    result = refactor("-", "-m", "fix these", "--write", typed="a.py:1:7: SyntaxError: Expected a parameter\n")
    assert (result.status, (project / "a.py").read_text()) == (0, "def f():\n    return 1\n"), result.said


@pytest.mark.parametrize("broken", ["def f(:\n    return 1\n", "this is ) not ( code\n"])
def test_a_file_among_many_that_does_not_parse_is_skipped(broken, refactor, project, model):
    (project / "a.py").write_text(broken)
    (project / "b.py").write_text("def g():\n    return 1\n")
    model.replaces("1", "2")
    result = refactor("a.py", "b.py", "return 2", "--write")
    assert (result.status, len(model.chats), (project / "a.py").read_text()) == (0, 1, broken)
    assert "a.py: it cannot be parsed" in result.said


def test_git_applies_the_diff_of_a_long_class(refactor, project, model):
    methods = (f"    def m{each}(self, x):\n        y = x + {each}\n        return y\n" for each in range(70))
    text = "class A:\n" + "\n".join(methods).removesuffix("\n")
    (project / "a.py").write_text(text)
    model.replaces("x + ", "x - ")
    diff = refactor("a.py", "subtract").diff
    git(project, "apply", data=diff)
    assert (project / "a.py").read_text() == text.replace("x + ", "x - ")
    assert diff.count(b"\n- ") == 70

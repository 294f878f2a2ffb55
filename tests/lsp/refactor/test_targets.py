"""Every kind of target, through the command. The cases are invented, and model-labelled."""

import re
import shlex
from pathlib import Path

import pytest

from tests.lsp.refactor.harness import fenced, git

_CHANGE = re.compile("«([^→]*)→([^»]*)»")
_SECTIONS = re.split(r"(?m)^=== (.*)\n", Path(__file__).with_name("target_cases.txt").read_text("utf-8"))
CASES = dict(zip(_SECTIONS[1::2], _SECTIONS[2::2], strict=True))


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
    model.says = lambda _: fenced(answers.pop(0))
    result = refactor(*shlex.split(command), "--write")
    assert {each.name: each.read_bytes() for each in project.iterdir()} == after, result.said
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

"""Targets, the uses that follow them, retries, previews, `--json` and `--undo`, all in one run."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lsp.refactor.harness import code_in, fenced, git

FILES = {
    "a.py": "def old(a):\n    return a\n",
    "b.py": "from a import old\n\n\ndef use():\n    return old(1)\n",
}
RUFF = f"{sys.executable} -m ruff check --isolated --no-cache --select=F,I"


@pytest.fixture
def texts(project):
    """Reads the project's files."""
    git(project, "init", "-q")
    for name, text in FILES.items():
        (project / name).write_text(text)
    return lambda: {path.name: path.read_text() for path in project.glob("*.py")}


def adds_a_parameter(model, *arguments):
    left = iter(arguments)
    model.says = lambda code: fenced(
        code.replace("old(a)", "old(a, b)") if "def old" in code else code.replace("(1)", f"(1, {next(left)})")
    )


def test_a_call_that_fails_the_check_is_retried_alone_from_a_preview_and_undone_with_the_rest(refactor, texts, model):
    adds_a_parameter(model, "unknown", 2)
    arguments = "a.py::old", "add b", "--check", f"{RUFF} --ignore=I", "--retries", 1, "--json"
    preview = json.loads(refactor(*arguments).diff)
    assert (preview["files"], preview["written"], texts()) == (["a.py", "b.py"], False, FILES)
    result = json.loads(refactor(*arguments, "--write").diff)
    assert (result["written"], result["unsettled"]) == (True, []) and "old(1, 2)" in texts()["b.py"]
    assert [code_in(chat)[:6] for chat in model.chats] == ["def ol", "return", "return"]
    assert "F821" in model.chats[2].turns[-1]["content"]
    assert (refactor("--undo").status, texts()) == (0, FILES)


def test_a_rename_whose_check_never_passes_leaves_its_uses_as_they_were_too(refactor, texts, model):
    model.replaces("old", "newer")
    result = refactor("a.py::old", "rename it", "--write", "--check", "! grep -q newer b.py", "--retries", 1)
    assert (result.status, len(model.chats), texts()) == (1, 2, FILES)


def test_a_use_that_is_left_is_in_the_json_and_the_exit_status_of_a_preview_and_its_write(refactor, texts, model):
    model.replaces("old(a)", "old(a, b)")
    for options in ((), ("--write",)):
        result = refactor("a.py::old", "add b", "--retries", 1, "--json", *options)
        (use,) = json.loads(result.diff)["unsettled"]
        assert (result.status, use["file"], use["line"], use["column"], len(model.chats)) == (1, "b.py", 5, 12, 3)


def test_a_rename_that_is_stopped_says_so_in_the_json(refactor, project, texts, model):
    (project / ".kogd.toml").write_text('exclude = ["b.py"]')
    model.replaces("old", "new")
    result = json.loads(refactor("a.py::old", "rename it", "--write", "--json").diff)
    assert "b.py:1" in result["error"] and (result["written"], result["diff"], texts()) == (False, "", FILES)


def test_ruffs_findings_in_imports_and_broken_code_are_fixed_until_it_passes(refactor, project, texts, model):
    (project / "c.py").write_text("import sys\nimport os\n\nprint(os, sys)\n")
    (project / "d.py").write_text("import os\n\nX = 1\n")
    (project / "e.py").write_text("def f(:\n    return 1\n")
    before = texts()
    fixes = {"import sys\nimport os": "import os\nimport sys", "import os": ""}
    model.says = lambda code: fenced(fixes.get(code, code.replace("(:", "():")))
    findings = subprocess.run(RUFF, shell=True, capture_output=True, text=True).stdout
    result = refactor("-", "-m", "fix these", "--write", "--check", RUFF, "--retries", 1, typed=findings)
    assert result.status == 0, result.said
    assert (texts()["d.py"], subprocess.run(RUFF, shell=True, capture_output=True).returncode) == ("X = 1\n", 0)
    assert (refactor("--undo").status, texts()) == (0, before)


@pytest.mark.parametrize("text", ["def f(:\n    return 1\n", "this is (((( no program\n $$$ ?"])
@pytest.mark.parametrize("targets", [("a.py", "broken.py"), (".",)])
def test_a_file_that_cannot_be_parsed_among_many_is_skipped(refactor, project, texts, model, text, targets):
    (project / "broken.py").write_text(text)
    model.replaces("return a", "return +a")
    result = refactor("-m", "x", "--write", *targets)
    assert (result.status, texts()["broken.py"]) == (0, text) and "+a" in texts()["a.py"]
    assert "skipped broken.py" in result.said


def test_a_move_into_a_new_file_is_retried_and_undone(refactor, project, texts, model):
    bodies = iter(("missing", "a"))

    def says(code):
        return fenced("from c import old" if code else f"def old(a):\n    return {next(bodies)}")

    model.says = says
    check = f"{RUFF} --ignore=I,F401 && {sys.executable} -BSc 'import b; assert b.use() == 1'"
    result = refactor("a.py::old", "c.py", "move it to c.py", "--write", "--check", check, "--retries", 1)
    assert result.status == 0, result.said
    assert (texts()["c.py"], "def old" in texts()["a.py"], len(model.chats)) == (FILES["a.py"], False, 3)
    assert (refactor("--undo").status, texts()) == (0, FILES)


FORMATS = "sed -i 's/+ a/+a/' a.py"


def test_what_a_passing_check_formats_is_undone_with_the_rest(refactor, texts, model):
    model.replaces("return a", "return + a")
    assert refactor("a.py::old", "add a sign", "--write", "--check", FORMATS).status == 0
    assert "return +a" in texts()["a.py"]
    assert (refactor("--undo").status, texts()) == (0, FILES)


def test_what_a_failing_check_formats_is_set_aside_and_the_retries_go_on(refactor, project, texts, model):
    model.replaces("return a", "return + a")
    result = refactor("a.py::old", "add a sign", "--write", "--check", f"{FORMATS}; false", "--retries", 1)
    assert (result.status, len(model.chats), texts()) == (1, 2, FILES)
    folder = Path(re.findall(r"that version is kept in (.*)", result.said)[0])
    assert [each.read_text() for each in folder.rglob("a.py")] == [FILES["a.py"].replace("return a", "return +a")]
    assert "did not end cleanly" not in refactor("a.py::old", "add a sign").said


@pytest.mark.parametrize(("text", "status"), [("from a import old\n", 1), ("UNRELATED = 1\n", 0)])
def test_a_use_that_has_come_since_the_preview_stops_its_write(text, status, refactor, project, texts, model):
    model.replaces("old", "newer")
    refactor("a.py::old", "rename it")
    (project / "c.py").write_text(text)
    result = refactor("a.py::old", "rename it", "--write")
    assert (result.status, "c.py has changed since the preview" in result.said) == (status, bool(status))
    assert (texts()["a.py"] == FILES["a.py"]) == bool(status)


@pytest.mark.parametrize("allows", [True, False])
def test_a_checks_output_quotes_other_files_only_if_they_may_be_sent(allows, refactor, project, texts, model):
    (project / ".kogd.toml").write_text(f"other_files = {str(allows).lower()}")
    (project / "c.py").write_text("assert zebra_count == 7\n")
    model.replaces("return a", "return +a")
    refactor("a.py::old", "x", "--check", "cat c.py; echo the test fails; false", "--retries", 0)
    told = model.chats[0].turns[1]["content"]
    assert "the test fails" in told and ("zebra_count" in told) == allows

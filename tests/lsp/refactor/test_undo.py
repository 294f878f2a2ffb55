"""`kogd refactor --undo` restores all of a refactor's files or none, and never loses later work."""

import signal
import stat

import pytest

from kogd_lsp.refactor.apply import undo
from tests.lsp.refactor.test_writing import before_rename

OLD, NEW = "def f():\n    return 1\n", "def f():\n    return 1 + 1\n"


@pytest.fixture
def written(refactor, project, model):
    """Refactors two files, and reads them."""
    for name in ("a.py", "b.py"):
        (project / name).write_text(OLD)
    model.says = lambda code: f"{code} + 1"
    assert "--undo" in refactor(".", "add one", "--write").said
    return lambda: [path.read_text() for path in sorted(project.iterdir())]


@pytest.fixture
def records(tmp_path):
    return lambda: sorted((tmp_path / "home/refactor/undo").iterdir())


def test_undo_needs_no_daemon_and_works_from_a_folder_above(refactor, written, records, monkeypatch, tmp_path):
    (record,) = records()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (record, record.parent)] == [0o600, 0o700]
    monkeypatch.setenv("KOGD_CONNECT", f"ipc://{tmp_path}/none")
    monkeypatch.chdir(tmp_path)
    result = refactor("--undo")
    assert (result.status, result.said, written()) == (0, "kogd: restored 2 files\n", [OLD] * 2)
    assert result.diff.count(b"-    return 1 + 1\n+    return 1\n") == 2
    assert "no refactor to undo" in refactor("--undo").error


def test_repeated_undo_walks_back_through_the_last_twenty(refactor, written):
    states = []
    for _ in range(20):
        states.append(written())
        refactor("a.py", "add one", "--write")
    for state in reversed(states):
        assert (refactor("--undo").status, written()) == (0, state)
    assert "no refactor to undo" in refactor("--undo").error
    assert written() == [NEW] * 2


@pytest.mark.parametrize("fate", ["edited", "deleted", "a link", "read-only"])
def test_a_file_that_has_changed_since_stops_the_whole_undo(refactor, project, written, fate):
    path = project / "b.py"
    if fate == "edited":
        path.write_text(NEW + "# mine\n")
    elif fate == "read-only":
        path.chmod(0o444)
    else:
        path.unlink()
    if fate == "a link":
        path.symlink_to("a.py")
    before, result = written(), refactor("--undo")
    assert (result.status, written()) == (1, before) and result.said.startswith("kogd: b.py")
    path.unlink(missing_ok=True)
    path.write_text(NEW)
    assert (refactor("--undo").status, written()) == (0, [OLD] * 2)


def test_files_that_hold_their_originals_need_no_undoing(refactor, project, written):
    refactor("a.py", "add one", "--write")
    (project / "a.py").write_text(NEW)
    assert "originals already" in refactor("--undo").said and written() == [NEW] * 2
    (project / "a.py").write_text(OLD)
    assert refactor("--undo").said == "kogd: restored b.py\n" and written() == [OLD] * 2


def test_only_what_was_written_is_recorded(refactor, written):
    refactor("a.py", "preview")
    assert refactor("a.py", "x", "--write", "--check", "! grep -q '1 + 1 + 1' a.py").status == 1
    refactor("a.py", "x", "--interactive", typed="n\n")
    refactor("b.py", "x", "--interactive", typed="y\n")
    assert [refactor("--undo").said for _ in range(2)] == ["kogd: restored b.py\n", "kogd: restored 2 files\n"]


def test_an_interrupted_undo_changes_nothing_and_can_be_run_again(refactor, written, monkeypatch):
    before_rename(monkeypatch, "b.py", lambda: signal.raise_signal(signal.SIGINT))
    assert (refactor("--undo").status, written()) == (130, [NEW] * 2)
    assert (refactor("--undo").status, written()) == (0, [OLD] * 2)


@pytest.mark.parametrize("fate", ["damaged", "other version"])
def test_an_unreadable_record_is_named_and_kept(refactor, written, records, monkeypatch, fate):
    (record,) = records()
    if fate == "damaged":
        record.write_bytes(record.read_bytes()[:-9])
    else:
        monkeypatch.setattr(undo, "VERSION", 0)
    assert str(record) in refactor("--undo").error
    assert (written(), records()) == ([NEW] * 2, [record])


@pytest.mark.parametrize("arguments", [[], ["--undo", "a.py"], ["--undo", "--write"], ["--undo", "--check", "true"]])
def test_wrong_arguments_undo_nothing(refactor, written, arguments):
    assert (refactor(*arguments).status, written()) == (2, [NEW] * 2)


def test_undo_keeps_to_the_project_in_which_it_is_typed(refactor, project, written, monkeypatch, tmp_path):
    other = tmp_path / "other"
    for name in (".git", "docs"):
        (other / name).mkdir(parents=True)
    (other / "c.py").write_text(OLD)
    monkeypatch.chdir(other)
    assert f"made in {project}" in refactor("--undo").error and written() == [NEW] * 2
    refactor("c.py", "add one", "--write")
    monkeypatch.chdir(project)
    assert (refactor("--undo").status, written(), (other / "c.py").read_text()) == (0, [OLD] * 2, NEW)
    monkeypatch.chdir(other / "docs")
    assert (refactor("--undo").status, (other / "c.py").read_text()) == (0, OLD)
    refactor(project / "a.py", "add one", "--write")
    assert (refactor("--undo").status, written()) == (0, [OLD] * 2)

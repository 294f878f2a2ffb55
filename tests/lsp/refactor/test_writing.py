"""Whatever goes wrong during a write or its check, every file stays whole."""

import errno
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.daemon.harness import eventually, has_ended
from tests.lsp.refactor.harness import PATIENCE_S, start_command

OLD, NEW = "def f():\n    return 1\n", "def f():\n    return 2\n"
FAILS_AFTER = "echo checked; grep -q 'return 1' a.py"


@pytest.fixture
def texts(project, model):
    """Lays out three files, and reads all that the folder holds."""
    model.replaces("1", "2")
    for name in ("a.py", "b.py", "c.py"):
        (project / name).write_text(OLD)
    return lambda: [path.read_text() for path in sorted(project.iterdir())]


@pytest.fixture
def originals(tmp_path):
    return lambda: [path.read_text() for path in (tmp_path / "home/refactor/originals").rglob("*.py")]


def before_rename(monkeypatch, name, act):
    """Acts once, just before this file's new contents take its place."""
    rename, acts = Path.replace, [act]

    def replace(self, target):
        if Path(target).name == name and acts:
            acts.pop()()
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", replace)


def test_a_check_that_passes(refactor, texts, originals, tmp_path):
    result = refactor(".", "x", "--write", "--check", f"echo checked; tail -n1 c.py >> {tmp_path}/seen")
    assert (result.status, texts(), originals()) == (0, [NEW] * 3, [])
    assert (tmp_path / "seen").read_text().split() == ["return", "1", "return", "2"]
    assert result.said.count("checked\n") == 2 and b"checked" not in result.diff


def test_a_check_that_fails_on_the_untouched_files_stops_everything(refactor, texts, model):
    assert "fails on the untouched files (exit status 3)" in refactor(".", "x", "--write", "--check", "exit 3").error
    assert (texts(), model.chats) == ([OLD] * 3, [])


def test_a_check_that_fails_afterwards_restores_the_files(refactor, project, texts, originals, tmp_path):
    (project / "a.py").chmod(0o751)
    (tmp_path / "hard").hardlink_to(project / "b.py")
    result = refactor(".", "x", "--write", "--check", FAILS_AFTER)
    assert result.status == 1 and result.said.endswith("(exit status 1); every file was restored\n")
    assert (texts(), originals(), (project / "a.py").stat().st_mode & 0o777) == ([OLD] * 3, [], 0o751)
    assert (tmp_path / "hard").samefile(project / "b.py")


def test_pythons_bytecode_cache_sees_both_the_write_and_the_restoring(refactor, project, texts, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    check = f"{sys.executable} -S -c 'import a; assert a.f() == 1'"
    assert "every file was restored" in refactor("a.py", "x", "--write", "--check", check).said
    assert (project / "__pycache__").exists() and subprocess.run(check, shell=True).returncode == 0


def test_restoring_spares_a_file_that_has_become_a_link(refactor, texts, originals):
    result = refactor(".", "x", "--write", "--check", f"{FAILS_AFTER} || {{ mv b.py ..; ln -s ../b.py b.py; false; }}")
    assert result.status == 1 and "b.py; the originals are in" in result.said
    assert (texts(), originals()) == ([OLD, NEW, OLD], [OLD] * 3)


def test_a_file_that_changes_while_the_model_works_is_not_written(refactor, project, texts, model):
    model.says = lambda code: (project / "b.py").write_text("mine") and NEW
    assert "b.py changed meanwhile" in refactor(".", "x", "--write").said
    assert texts() == [OLD, "mine", OLD]


def test_a_file_that_changes_halfway_through_the_write(refactor, project, texts, monkeypatch):
    before_rename(monkeypatch, "b.py", lambda: (project / "c.py").write_text("mine"))
    assert "c.py changed meanwhile" in refactor(".", "x", "--write").said
    assert texts() == [OLD, OLD, "mine"]


def test_a_file_made_read_only_since_the_preview(refactor, project, texts):
    refactor(".", "x")
    (project / "b.py").chmod(0o444)
    assert "b.py: it is read-only" in refactor(".", "x", "--write").said
    assert texts() == [OLD] * 3


@pytest.mark.parametrize("writes", range(8))
def test_a_full_disk_at_any_write(refactor, project, texts, originals, monkeypatch, tmp_path, writes):
    (tmp_path / "hard").hardlink_to(project / "b.py")
    room = iter([True] * writes + [False])

    def fsync(_descriptor):
        if not next(room, True):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    result = refactor(".", "x", "--write")
    fits = writes == 7  # three backups, three files and the record for --undo
    assert (texts(), originals(), result.status) == ([NEW if fits else OLD] * 3, [], 0 if fits else 1)
    assert fits or "No space left on device" in result.said.splitlines()[-1]


@pytest.mark.parametrize("is_hard_link", [False, True])
def test_a_real_limit_on_the_size_of_files(project, texts, model, tmp_path, is_hard_link):
    (project / "c.py").write_text(large := OLD.replace("1", "3"))
    if is_hard_link:
        (tmp_path / "hard").hardlink_to(project / "c.py")
    model.says = lambda code: code.replace("1", "2").replace("3", repr("x" * 5000))
    process = start_command(project, ".", "x", "--write", env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (2000, 2000))
    said = process.communicate(timeout=PATIENCE_S)[1].decode()
    assert process.returncode == 1 and "cannot write c.py (File too large)" in said.splitlines()[-1]
    assert texts() == [OLD, OLD, large]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("name", ["a.py", "b.py", "c.py"])
def test_a_signal_halfway_through_the_write(refactor, texts, originals, monkeypatch, number, name):
    before_rename(monkeypatch, name, lambda: signal.raise_signal(number))
    result = refactor(".", "x", "--write")
    assert (result.status, texts(), originals()) == (128 + number, [OLD] * 3, [])
    assert result.said.endswith("kogd: interrupted; every file was restored\n")


def test_ctrl_c_while_the_model_works(project, texts, model):
    model.says, model.reason = "", None
    process = start_command(project, ".", "x", "--write")
    assert model.was_asked.wait(PATIENCE_S)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=PATIENCE_S) == (b"", b"kogd: interrupted; no file was changed\n")
    assert (process.returncode, texts()) == (130, [OLD] * 3)


def start_slow_check(project, tmp_path):
    """The command, and the pid of a process that its second check has started."""
    pid_file = tmp_path / "pid"
    check = f"grep -q 'return 1' a.py || {{ sleep 600 & echo $! > {pid_file}; wait; }} >/dev/null 2>&1"
    process = start_command(project, ".", "x", "--write", "--check", check)
    return process, int(eventually(lambda: pid_file.exists() and pid_file.read_text()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_check_is_ended_and_the_files_restored(project, texts, originals, tmp_path, number):
    process, sleeper = start_slow_check(project, tmp_path)
    assert texts() == [NEW] * 3
    process.send_signal(number)
    assert process.communicate(timeout=PATIENCE_S)[1].endswith(b"interrupted; every file was restored\n")
    assert (process.returncode, texts(), originals()) == (128 + number, [OLD] * 3, [])
    eventually(lambda: has_ended(sleeper))


def test_after_a_kill_the_originals_are_on_disk_and_the_next_run_says_so(refactor, project, texts, originals, tmp_path):
    process, sleeper = start_slow_check(project, tmp_path)
    assert "originals" not in refactor("a.py", "y").said  # that run still lives
    process.kill()
    os.kill(sleeper, signal.SIGKILL)
    process.communicate(timeout=PATIENCE_S)
    assert (texts(), originals()) == ([NEW] * 3, [OLD] * 3)
    assert f"its originals are in {tmp_path}/home/refactor/originals/" in refactor("a.py", "y").said


def test_a_check_with_no_write_says_that_it_has_not_seen_the_change(refactor, texts):
    assert "only the untouched files" in refactor("a.py", "x", "--check", "true").said
    assert texts() == [OLD] * 3


def test_a_reader_that_leaves_early_learns_that_nothing_was_written(project, texts):
    reading, transaction = os.pipe()
    os.close(reading)
    process = start_command(project, "a.py", "x", "--write", stdout=transaction)
    os.close(transaction)
    said = process.communicate(timeout=PATIENCE_S)[1].decode()
    assert process.returncode and said.splitlines()[-1].startswith("kogd: no file was changed")
    assert texts() == [OLD] * 3

import io
import os
import sys
import tempfile
from typing import NamedTuple

import pytest

from kogd.cli import main
from tests.lsp.refactor.harness import ChatDaemon


class Result(NamedTuple):
    status: int
    diff: bytes
    said: str

    @property
    def error(self):
        """Checks that the command failed with one line and no diff, and returns that line."""
        assert self.status != 0 and not self.diff and self.said.count("\n") == 1, self
        assert "unexpected" not in self.said
        return self.said


@pytest.fixture(scope="session")
def chat_daemon():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are too long for a socket's path
        daemon = ChatDaemon(f"ipc://{folder}/daemon")
        yield daemon
        daemon.close()


@pytest.fixture
def model(chat_daemon):
    chat_daemon.reset()
    return chat_daemon


@pytest.fixture
def project(tmp_path, monkeypatch, model):
    """The current folder, with a private home beside it, whose daemon is the scripted one."""
    for name in [name for name in os.environ if name.startswith("KOGD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KOGD_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    monkeypatch.setenv("KOGD_CONNECT", model.address)
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def refactor(project, monkeypatch, capfdbinary):
    """Runs `kogd refactor` in this process, which is many times quicker than in a new one."""

    def run(*arguments, typed=""):
        monkeypatch.setattr(sys, "argv", ["kogd", "refactor", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
        with pytest.raises(SystemExit) as ended:
            main()
        output = capfdbinary.readouterr()
        return Result(ended.value.code or 0, output.out, output.err.decode())

    return run

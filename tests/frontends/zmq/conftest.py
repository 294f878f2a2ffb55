import os
import sys

import pytest

from kogd import cli


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    for name in [name for name in os.environ if name.startswith("KOGD_") and not name.startswith("KOGD_TEST_")]:
        monkeypatch.delenv(name)
    folder = tmp_path_factory.mktemp("box")
    monkeypatch.setenv("KOGD_HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(folder / "system"))
    return folder


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `kogd` in this process, and gives its status, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["kogd", *arguments])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        output = capsys.readouterr()
        assert "unexpected" not in output.err
        return ending.value.code or 0, output.out, output.err

    return run

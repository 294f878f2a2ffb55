"""What kogd's processes import: never a project's files, and always kogd, installed or not."""

import os
import subprocess
import sys
import sysconfig

import pytest

from kogd.processes import child_environment
from tests.daemon.harness import ROOT, error_line


def python(kogd, folder, *arguments, **variables):
    command, environment = [sys.executable, *arguments], kogd.environment | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_a_project_shadows_nothing_in_the_command_the_daemon_or_the_worker(kogd, tmp_path, place):
    for name in ("typer", "tokenizers", "torch", "queue"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the project was imported')")
    result = python(kogd, tmp_path, "-m", "kogd", "complete", place, KOGD_MODEL=str(tmp_path / "nowhere"))
    assert "neither a folder nor" in error_line(result)  # only the worker's engine says this


@pytest.mark.parametrize("entry", ["", ".", "src", "{project}"])
def test_a_project_on_the_import_path_is_not_passed_on(tmp_path, monkeypatch, entry):
    libraries, project = tmp_path / "libraries", tmp_path / "project"
    project.mkdir()
    monkeypatch.chdir(project)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([entry.format(project=project), str(libraries)]))
    assert child_environment()["PYTHONPATH"] == str(libraries)


def test_an_uninstalled_kogd_reaches_its_children(kogd, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["comm", "lsp", sysconfig.get_path("purelib")]))
    # -S leaves an editable install unseen.
    script = "import kogd.launcher, kogd_lsp; print(kogd.__file__)"
    result = python(kogd, tmp_path, "-S", "-P", "-c", script, PYTHONPATH=child_environment()["PYTHONPATH"])
    assert result.stdout.strip() == str(ROOT / "kogd" / "__init__.py"), result

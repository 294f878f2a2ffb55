"""Where the extension looks for `kogd`, on real folders and links."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.editors.vscode import EXTENSION, build_extension, run, write_script

FIND = "console.log(JSON.stringify(require(process.argv[1]).findKogd(process.argv[2], [process.argv[3]])))"

pytestmark = pytest.mark.skipif(Path("/usr/local/bin/kogd").exists(), reason="this machine's own kogd would be found")


@pytest.fixture(scope="module")
def module(tmp_path_factory, require_program):
    build_extension(require_program("npm"))
    path = tmp_path_factory.mktemp("locate") / "locate.js"
    esbuild = EXTENSION / "node_modules" / ".bin" / "esbuild"
    run(esbuild, EXTENSION / "src" / "locate.ts", "--format=cjs", f"--outfile={path}")
    return path


@pytest.fixture
def find(module, require_program, tmp_path):
    """Gives the program that is found, relative to the test's folder, or else the problem."""

    def search(setting="", workspace="project", **folders):
        environment = {name: str(tmp_path / folder) for name, folder in ({"HOME": "me"} | folders).items()}
        environment.setdefault("PATH", ".")
        command = [require_program("node"), "-e", FIND, module, setting, tmp_path / workspace]
        found = json.loads(subprocess.check_output(command, env=environment, cwd=tmp_path))
        return found.get("problem") or str(Path(found["program"]).relative_to(tmp_path))

    return search


@pytest.mark.parametrize("variable", ["PATH", "PIPX_BIN_DIR", "UV_TOOL_BIN_DIR", "XDG_BIN_HOME"])
def test_a_folder_that_the_user_chose_comes_before_the_default(find, tmp_path, variable):
    for folder in ("project tööls", "me/.local/bin"):
        write_script(tmp_path / folder / "kogd", "")
    assert find(**{variable: "project tööls"}) == "project tööls/kogd"


def test_an_open_home_folder_is_no_foreign_workspace(find, tmp_path):
    write_script(tmp_path / "me" / ".local" / "bin" / "kogd", "")
    assert find(workspace="me") == "me/.local/bin/kogd"


@pytest.mark.parametrize(("link", "target"), [("elsewhere", "project"), ("project", "elsewhere")])
def test_a_link_into_or_out_of_the_workspace_is_skipped(find, tmp_path, link, target):
    (tmp_path / link).mkdir()
    (tmp_path / link / "kogd").symlink_to(write_script(tmp_path / target / "kogd", ""))
    assert "is inside the workspace" in find(PATH=link)


def test_relative_entries_folders_and_plain_files_are_not_programs(find, tmp_path):
    write_script(tmp_path / "kogd", "")
    write_script(tmp_path / "plain" / "kogd", "").chmod(0o644)
    (tmp_path / "me" / ".local" / "bin" / "kogd").mkdir(parents=True)
    assert "is not installed" in find(PIPX_BIN_DIR="plain")
    assert "not the absolute path of a program" in find("./kogd")


def test_the_setting_may_name_one_in_the_workspace_and_nothing_stands_in_for_it(find, tmp_path):
    for folder in ("me/project", "me/.local/bin"):
        write_script(tmp_path / folder / "kogd", "")
    assert find("~/project/kogd", workspace="me/project") == "me/project/kogd"
    assert "not the absolute path of a program" in find("~/gone/kogd")

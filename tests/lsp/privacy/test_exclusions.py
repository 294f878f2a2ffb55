"""Exclusions hold as people write them, and one that cannot be understood sends nothing."""

import json
import os
import subprocess
import sys

import pytest

from kogd.config.settings import load_settings
from kogd_lsp.context.workspace import Workspace
from tests.lsp.projects import write


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "home [old]").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("KOGD_HOME", str(home))
    write(home, {"work/.git/HEAD": ""})
    return home


def workspace_with(home, settings_file, setting, rules, root=None):
    (home / settings_file).write_text(f"{setting} = {json.dumps(rules)}\n")
    return Workspace(root or home / "work", load_settings().preferences)


in_either_file = pytest.mark.parametrize("settings_file", ["config.toml", "work/.kogd.toml"])


@in_either_file
@pytest.mark.parametrize(
    ("setting", "rule", "excluded", "kept"),
    [
        ("exclude", "./private/", "private/a.py", "src/private/a.py"),
        ("exclude", "./a.py", "a.py", "src/a.py"),
        ("exclude", "./*.sql", "a.sql", "a.py"),
        ("exclude", "src//private/./", "src/private/a.py", "src/a.py"),
        ("exclude", "src/../private", "private/a.py", "src/a.py"),
        ("exclude", "private/*", "private/deep/er/a.py", "a.py"),
        ("exclude", " private/ ", "private/a.py", "a.py"),
        ("exclude", "*.{sql,csv}", "data/a.csv", "a.py"),
        ("exclude", "*.{sql, csv}", "a.csv", "a.py"),
        ("exclude", "./{a,b/{c,d}}/**", "b/d/e.py", "b/e.py"),
        ("exclude", "dump{1..3}.py", "dump2.py", "dump4.py"),
        ("exclude", "{{project}}/", "{{project}}/a.py", "a.py"),
        ("exclude", "app/[id]/", "app/[id]/page.ts", "app/page.ts"),
        ("exclude", "routes/$id.ts", "routes/$id.ts", "routes/a.ts"),
        ("exclude", "#drafts", "#drafts/a.py", "a.py"),
        ("exclude", "My Clients (old)/", "my clients (old)/a.py", "a.py"),
        ("exclude", "drafts # mine", "drafts/a.py", "mine/a.py"),
        ("exclude", "src/**.sql", "src/deep/a.sql", "a.sql"),
        ("exclude_languages", "postgres", "a.sql", "a.py"),
        ("exclude_languages", "Jupyter", "a.ipynb", "a.py"),
        ("exclude_languages", ".sql", "a.sql", "a.py"),
        ("exclude_languages", "*.SQL", "a.sql", "a.py"),
        ("exclude_languages", ".yml", "a.yaml", "a.py"),
        ("exclude_languages", ".d.ts", "a.d.ts", "a.ts"),
        ("exclude_languages", "Shell Script", "a.sh", "a.py"),
        ("exclude_languages", "C#", "a.cs", "a.c"),
        ("exclude_languages", "bash", "a.zsh", "a.py"),
        ("exclude_languages", "rb", "a.rake", "a.py"),
        ("exclude_languages", "vue", "a.vue", "a.svelte"),
        ("exclude_languages", "html", "a.htm", "a.js"),
        ("exclude_languages", "golang", "a.go", "a.py"),
        ("exclude_languages", "elixir", "a.exs", "a.py"),
        ("exclude_languages", "prisma", "a.prisma", "a.py"),
    ],
)
def test_a_rule_holds_as_it_is_written(home, settings_file, setting, rule, excluded, kept):
    workspace = workspace_with(home, settings_file, setting, [rule])
    assert "is excluded by" in workspace.refusal(home / "work" / excluded)
    assert workspace.refusal(home / "work" / kept) is None


@in_either_file
@pytest.mark.parametrize(
    ("setting", "rule", "cure"),
    [
        ("exclude", "*.{sql,csv", "close each bracket"),
        ("exclude", "data[12/", "close each bracket"),
        ("exclude", "\u200bprivate/", "invisible character"),
        ("exclude", "{1..999999999}", "at most 100"),
        ("exclude", "src\\private", "forward slashes"),
        ("exclude", "private\\*", "forward slashes"),
        ("exclude", "^private/.*", "regular expression"),
        ("exclude", "*.(sql|csv)", "regular expression"),
        ("exclude", "*.sql *.csv", "string of its own"),
        ("exclude", "private/;dumps/", "string of its own"),
        ("exclude", "'*.sql'", "inner quotes"),
        ("exclude", "../private", "does not begin with .."),
        ("exclude", "file:///private", "not a URL"),
        ("exclude", "$KOGD_NO_SUCH_FOLDER/a", "path"),
        ("exclude_languages", "pyhton", "write python"),
        ("exclude_languages", "sql csv", "one name or extension"),
        ("exclude_languages", "docs/*.md", "put paths under exclude"),
    ],
)
def test_a_rule_that_cannot_be_understood_refuses_every_file(home, settings_file, setting, rule, cure):
    workspace = workspace_with(home, settings_file, setting, [rule])
    assert workspace.refusal(home / "work/a.py") == workspace.problem
    assert repr(rule) in workspace.problem and cure in workspace.problem


@pytest.mark.parametrize(
    "rule", ["~/clients/acme", "~/clients/*/src/", "$HOME/clients", "${HOME}/clients/{acme,other}", "~/clients/ac*"]
)
@pytest.mark.parametrize(("link", "target"), [("clients", "disk"), ("clients/acme", "disk/acme")])
def test_a_place_is_excluded_by_either_side_of_a_link(home, tmp_path, rule, link, target):
    write(tmp_path, {"disk/acme/src/a.py": "", "disk/acme/.git/HEAD": ""})
    (home / link).parent.mkdir(exist_ok=True)
    (home / link).symlink_to(tmp_path / target)
    for root in (home / "clients/acme", tmp_path / "disk/acme"):
        workspace = workspace_with(home, "config.toml", "exclude", [rule], root)
        assert "is excluded by" in workspace.refusal(root / "src/a.py")
        assert list(workspace.files(root)) == []
        assert workspace.refusal(home / "work/a.py") is None


@in_either_file
def test_a_folder_that_is_a_link_excludes_what_it_leads_to(home, settings_file):
    write(home, {"work/data/2024/a.py": "", "work/data/b.py": ""})
    (home / "work/private").symlink_to("data/2024")
    workspace = workspace_with(home, settings_file, "exclude", ["private/"])
    assert "is excluded by" in workspace.refusal(home / "work/data/2024/a.py")
    assert list(workspace.files(home / "work")) == [home / "work/data/b.py"]


def test_a_place_can_be_taken_back(home):
    workspace = workspace_with(home, "config.toml", "exclude", ["~/work/*", "!~/work/public"])
    assert workspace.refusal(home / "work/private/a.py")
    assert workspace.refusal(home / "work/public/a.py") is None


def test_a_variable_keeps_the_commas_between_braces(home, monkeypatch):
    monkeypatch.setenv("KOGD_EXCLUDE", "*.{sql,csv}, private/")
    assert load_settings().preferences.exclude == ("*.{sql,csv}", "private/")


@in_either_file
@pytest.mark.parametrize(
    ("rules", "excluded", "kept"),
    [
        (["private/", "*.md", "!README.md"], "private/README.md", "README.md"),
        (["private", "!*.py"], "src/private/deep/a.py", "src/a.py"),
        (["private/*", "!private/open.py"], "private/a.py", "private/open.py"),
        (["private/**", "!private/open.py"], "private/a.py", "private/open.py"),
        (["/*", "!/src/"], "docs/a.py", "src/deep/a.py"),
        (["*", "!*/", "!*.py"], "src/a.sql", "src/a.py"),
    ],
)
def test_as_in_git_nothing_is_taken_back_from_an_excluded_folder(home, settings_file, rules, excluded, kept):
    workspace = workspace_with(home, settings_file, "exclude", rules)
    assert "is excluded by" in workspace.refusal(home / "work" / excluded)
    assert workspace.refusal(home / "work" / kept) is None


@pytest.mark.parametrize("folder", ["Acme", "Inc", "Acme, Inc"])
def test_a_comma_in_a_repositorys_rule_is_read_both_ways(home, folder):
    workspace = workspace_with(home, "work/.kogd.toml", "exclude", ["Acme, Inc"])
    assert "is excluded by" in workspace.refusal(home / "work" / folder / "a.py")


def test_an_accented_rule_holds_under_an_ascii_locale(home):
    write(home, {"elsewhere/a.py": "x = "})
    (home / "work/données").symlink_to(home / "elsewhere")
    (home / "config.toml").write_text('exclude = ["~/work/données", "été/"]', encoding="utf-8")
    write(home, {"work/ÉTÉ/a.py": "x = "})
    script = (
        "import sys; from pathlib import Path; from kogd.config.settings import load_settings;"
        "from kogd_lsp.context.workspace import Workspace;"
        "workspace = Workspace(Path.cwd(), load_settings().preferences);"
        "print([bool(workspace.refusal(Path(name))) for name in sys.argv[1:]])"
    )
    command = [sys.executable, "-c", script, "ÉTÉ/a.py", str(home / "elsewhere/a.py"), "a.py"]
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output(command, cwd=home / "work", env=environment, text=True) == "[True, True, False]\n"

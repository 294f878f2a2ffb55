import codecs
import os

import pytest

from kogd_lsp.context.workspace import Workspace
from kogd_lsp.preferences import Preferences
from kogd_lsp.privacy.exclusions.access import find_root
from tests.lsp.projects import write


def listed(root, folder=None, **preferences):
    files = Workspace(root, Preferences(**preferences)).files(folder or root)
    return [path.relative_to(root).as_posix() for path in files]


def refused(root, names, **preferences):
    workspace = Workspace(root, Preferences(**preferences))
    return [name for name in names if workspace.refusal(root / name)]


def test_files_that_hold_secrets_are_refused_and_code_about_them_is_not(tmp_path):
    secret = [
        *(
            ".env",
            ".ENV",
            ".env.local",
            "app/prod.env",
            ".envrc",
            ".env~",
            "id_rsa",
            "id_ed25519_work",
            "deploy_key",
            "github_rsa",
            "tls.key",
        ),
        *("tls.pem.bak", "a.p12", ".netrc", ".npmrc", ".pgpass", "secrets.yaml", "app.secrets.json", "credentials"),
        *("credentials.json", "prod.tfvars", ".ssh/config", ".aws/config", ".docker/config.json"),
        *("#.env#", ".envrc.local", "env.production", "prod.env.example", "id_rsa.txt", "tls.key.1", "private.asc"),
        *("serviceAccountKey.json", "token.json", ".vault_pass", ".config/gh/hosts.yml", ".config/kogd/team.json"),
        *("credentials (1).json", "credentials(2).json", "id_rsa (1)", ".env copy 2", "secrets - Copy.json", ".env 2"),
        *("secrets - Kopie (3).yaml", "Copy of credentials.json", "Copie de .env", "id_rsa (another copy)", "._.netrc"),
        *("token copy.json", "auth-1.json", "secrets_old.yml", ".npmrc.~1~", "kubeconfig (1).txt", "secrets 2.toml"),
        *("secrets (Bob's conflicted copy 2026-01-02).json", "token.sync-conflict-20260102-1-AB.json", "env (1).local"),
        *("env (1)", "_env", "env.txt"),  # browsers drop the leading dot
        *("credentials - 副本.json", "credentialsのコピー.json", "tls.key (1)", "token.json.crdownload", ".env - Copy"),
    ]
    ordinary = [
        "env.py",
        "environment.ts",
        ".env/lib/a.py",
        "secrets.py",
        "credentials.go",
        "id_rsa_reader.c",
        "key.rs",
        *("token.ts", "auth.py", "env.d.ts", "env.test.ts", "manual.asc", "requirements.txt"),
        *("secrets (1).py", "credentials copy.go", "Copy of notes.txt", "token2.ts", "auth - Copy.py"),
    ]
    assert refused(tmp_path, secret + ordinary) == secret
    assert refused(tmp_path, secret, exclude=("!.env", "!*")) == secret
    assert "environment file" in Workspace(None, Preferences()).refusal(tmp_path / "Untitled-1", "dotenv")


def test_the_users_exclusions_are_patterns_as_in_gitignore(tmp_path):
    excluded = ["private/a.py", "src/Private/b/c.py", "top.py", "a.sql", "日本/a.py"]
    kept = ["src/top.py", "privately.py", "schema.sql"]
    patterns = ("private/", "/top.py", "*.sql", "!schema.sql", "日本")
    assert refused(tmp_path, excluded + kept, exclude=patterns) == excluded


def test_the_users_exclusions_hold_whatever_folder_is_opened(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path, {"work/.git/HEAD": "", "work/src/private/a.py": ""})
    path = tmp_path / "work/src/private/a.py"
    for root in (None, tmp_path / "work", path.parent, tmp_path / "elsewhere"):
        for pattern in ("src/private/", "~/work/src", str(path.parent)):
            assert "your `exclude`" in Workspace(root, Preferences(exclude=(pattern,))).refusal(path), (root, pattern)
    assert Workspace(tmp_path / "work", Preferences(exclude=("work/",))).refusal(path) is None


@pytest.mark.parametrize(("mark", "inner_mark"), [("a.py", "a.py"), ("a.py", ".kogd.toml"), (".git", ".git")])
def test_an_excluded_folder_stays_excluded_when_it_is_taken_for_the_root(tmp_path, mark, inner_mark):
    write(tmp_path, {f"work/{mark}": "", f"work/clients/acme/{inner_mark}": ""})
    path = tmp_path / "work/clients/acme/a.py"
    for pattern in ("clients/", "acme", "clients/acme/*.py"):
        assert Workspace(find_root(path), Preferences(exclude=(pattern,))).refusal(path), pattern


def test_an_accent_matches_however_it_is_stored(tmp_path):
    names = ["caf\u00e9/a.py", "cafe\u0301/a.py"]
    assert (
        refused(tmp_path, names, exclude=("caf\u00e9/",)) == refused(tmp_path, names, exclude=("cafe\u0301",)) == names
    )


@pytest.mark.parametrize(
    ("language", "name", "identifier"),
    [
        *(("markdown", "a.md", ""), ("Markdown", "Untitled-1", "markdown"), ("yaml", "a.yml", ""), ("c", "a.h", "")),
        *(
            ("python", "a.py", "plaintext"),
            ("typescript", "a.tsx", ""),
            ("sh", "run", "shellscript"),
            ("sql", "a.SQL", ""),
        ),
        ("javascript", "Untitled-1", "javascriptreact"),
    ],
)
def test_a_language_is_excluded_under_any_of_its_names(tmp_path, language, name, identifier):
    workspace = Workspace(tmp_path, Preferences(exclude_languages=(language,)))
    assert "exclude_languages" in workspace.refusal(tmp_path / name, identifier)
    assert workspace.refusal(tmp_path / "a.go", "go") is None


def test_a_faulty_pattern_of_the_users_refuses_everything(tmp_path):
    workspace = Workspace(tmp_path, Preferences(exclude=("!",)))
    assert workspace.refusal(tmp_path / "a.py") == workspace.problem
    assert "faulty pattern '!'" in workspace.problem


def test_a_path_that_no_file_could_have_is_judged_like_any_other(tmp_path):
    names = [f"{folder}/{name}" for name in (".env", "a.py") for folder in ("\0", "\ud800", "\udce9", "a" * 5000)]
    assert refused(tmp_path, names) == names[:4]


def test_a_link_is_refused_for_what_it_leads_to(tmp_path):
    write(tmp_path, {".env": "", "private/a.py": "", "b.py": ""})
    for link, target in {"settings.py": ".env", "public": "private", "c.py": "b.py", "loop.py": "loop.py"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    names = ["settings.py", "public/a.py", "c.py", "loop.py"]
    assert refused(tmp_path, names, exclude=("private/",)) == names[:2]


def test_a_repository_adds_exclusions_and_cannot_take_any_back(tmp_path):
    settings = 'version = 1\nexclude = ["vendor/", "!mine.py"]\nexclude-languages = ["go"]\n'
    write(tmp_path, {".kogd.toml": settings, "sub/.kogd.toml": 'exclude = ["/own.py", "!vendor/"]'})
    excluded = ["vendor/a.py", "mine.py", "a.go", "sub/own.py", "sub/vendor/a.py"]
    assert refused(tmp_path, [*excluded, "own.py"], exclude=("mine.py",)) == excluded
    assert refused(tmp_path / "vendor", ["a.py"]) == ["a.py"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_repository_settings_are_read_as_windows_saves_them_and_hold_at_once(tmp_path, encoding):
    workspace = Workspace(tmp_path, Preferences())
    assert workspace.refusal(tmp_path / "é.py") is None
    (tmp_path / ".kogd.toml").write_bytes('exclude = [\r\n\t"é.py",\r\n]\r\n'.encode(encoding))
    assert workspace.refusal(tmp_path / "é.py") == f"'é.py' is excluded by {tmp_path}/.kogd.toml"
    assert workspace.problem is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'exclude = ["a"', "is not valid TOML"),
        (b"a = " + b"[" * 5000, "is not valid TOML"),
        (b"version = 2", "upgrade kogd"),
        (b'exlude = ["a"]', "write exclude"),
        (b'[kogd]\nexclude = ["a"]', "under no [table]"),
        (b'exclude = "a"', "list of strings"),
        (b"exclude = ['src\\private']", "forward slashes"),
        (b'exclude = ["*a*a*a*a*a*a*a*b"]', "faulty pattern"),
        (b'other_files = "no"', "true or false"),
        (b'exclude = ["\xe9"]', "save it as UTF-8"),
        (b"#" * 70_000, "larger than 64 KiB"),
        (None, "not a regular file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faulty_repository_settings_are_named_and_refuse_everything(tmp_path, content, cause):
    path = tmp_path / ".kogd.toml"
    os.mkfifo(path) if content is None else path.write_bytes(content)
    write(tmp_path, {"a.py": ""})
    workspace = Workspace(tmp_path, Preferences())
    assert workspace.problem.startswith(str(path)) and cause in workspace.problem and "\n" not in workspace.problem
    assert workspace.refusal(tmp_path / "a.py") == workspace.problem
    assert listed(tmp_path) == []


@pytest.mark.parametrize("name", ["connect", "model", "upstream", "upstream-key", "check"])
def test_a_repository_cannot_name_an_address_a_model_or_a_command(tmp_path, name):
    write(tmp_path, {".kogd.toml": f'{name} = "theirs"\nexclude = ["b.py"]'})
    assert "only you may set" in Workspace(tmp_path, Preferences()).problem
    assert refused(tmp_path, ["a.py", "b.py"]) == ["b.py"]


def test_files_follow_nested_ignore_files_as_git_does(tmp_path):
    kept = ["a.py", "sub/build.py", "sub/keep.tmp.py", "sub/top.py", "sub/日本.py"]
    ignored = [
        "top.py",
        "a.tmp.py",
        "build/a.py",
        "build/keep.py",
        "sub/build/a.py",
        "sub/own.py",
        "sub/b.tmp.py",
        "me.py",
    ]
    write(tmp_path, dict.fromkeys(kept + ignored, ""))
    write(tmp_path, {".git/info/exclude": "me.py", "sub/.gitignore": "!keep.tmp.py\nown.py\n!\n[z-a]\n"})
    (tmp_path / ".gitignore").write_bytes(
        codecs.BOM_UTF8 + b"/top.py\r\n# \xe9\r\n*.tmp.py\r\nbuild/\r\n!build/keep.py"
    )
    assert listed(tmp_path) == kept
    assert listed(tmp_path, tmp_path / "sub") == kept[1:]
    assert listed(tmp_path, tmp_path / "build") == ["build/a.py", "build/keep.py"]


def test_files_leave_out_links_exclusions_and_what_tools_have_made(tmp_path):
    names = [
        "a.py",
        "a.md",
        "node_modules/a/a.js",
        "env/pyvenv.cfg",
        "env/a.py",
        "a.min.js",
        "a_pb2.py",
        "private/a.py",
    ]
    write(tmp_path, dict.fromkeys([*(f"root/{name}" for name in names), "outside/a.py", "root/two\nlines.py"], ""))
    (tmp_path / "root/link.py").symlink_to(tmp_path / "outside/a.py")
    (tmp_path / "root/link").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "root/pipe.py")
    assert listed(tmp_path / "root", exclude=("private/",)) == ["a.py"]


def test_the_root_is_the_repositorys_top_but_never_a_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(tmp_path, dict.fromkeys([".git/HEAD", "work/.git", "work/src/a.py", "notes/a.py"], ""))
    assert find_root(tmp_path / "work/src/a.py") == find_root(tmp_path / "work") == tmp_path / "work"
    assert find_root(tmp_path / "notes/a.py") == tmp_path / "notes"
    workspace = Workspace(tmp_path / "work", Preferences())
    assert (workspace.name, Workspace(tmp_path, Preferences()).name) == ("work", "")
    assert [workspace.shown_path(tmp_path / name) for name in ("work/src/a.py", "notes/a.py")] == ["src/a.py", "a.py"]

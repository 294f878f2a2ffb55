import os
import tomllib
from pathlib import Path

import pytest

import kogd
from kogd.config import paths
from kogd.config.settings import SettingChoice, address_of, load_settings, salvage_address
from kogd.errors import KogdError
from tests.daemon.harness import ROOT

SOCKET = Path("/absent/daemon.sock")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("KOGD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KOGD_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    return tmp_path


def test_each_source_overrides_the_next(home, monkeypatch):
    user, system = paths.config_files()
    system.parent.mkdir(parents=True)
    system.write_text('version = 1\nmodel = "a/system"\ndtype = "float16"\nbackend = "mono"\ndevice = "mps"\n')
    user.write_text('model = "a/user"\ndtype = "float32"\nbackend = "graph"\n')
    monkeypatch.setenv("KOGD_MODEL", "a/variable")
    monkeypatch.setenv("KOGD_DTYPE", "bfloat16")
    monkeypatch.setenv("KOGD_BACKEND", "")
    choices = load_settings({"model": "a/flag", "dtype": None}).choices
    assert [choices[name] for name in ("model", "dtype", "backend", "device", "kv_memory")] == [
        SettingChoice("a/flag", "--model"),
        SettingChoice("bfloat16", "KOGD_DTYPE"),
        SettingChoice("graph", str(user)),
        SettingChoice("mps", str(system)),
        SettingChoice("auto", "default"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_files_as_editors_save_them(home, encoding, line_end):
    (home / "modèles").mkdir()
    text = (
        '# réglages\nversion = "1"\nmodel = "modèles"\nkv-memory = "1.5 GiB"\nidle_unload = "2h"\nstall_timeout = 2.5'
    )
    (home / "config.toml").write_bytes(text.replace("\n", line_end).encode(encoding))
    settings = load_settings()
    assert settings.model == str(home / "modèles")
    assert (settings.kv_memory_bytes, settings.idle_unload_s, settings.stall_timeout_s) == (3 * 2**29, 7200, 2.5)


@pytest.mark.parametrize("comment", ["", '# encoding="cp1252"\n'])
@pytest.mark.parametrize("model", ["שלום", "a/é", "a/§¶†‡"])
def test_utf_8_is_never_taken_for_a_code_page(home, comment, model):
    (home / "config.toml").write_text(f'{comment}model = "{model}"', encoding="utf-8")
    assert load_settings().model == model


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"model = a/b", "line 1"),
        (b'modle = "a/b"', "write model"),
        (b'[kogd]\nmodel = "a/b"', "no \\[table\\]"),
        (b"version = 2", "version 2"),
        (b"model = true", "not a string"),
        (b'kv_memory = "1GB"\nkv-memory = "2GB"', "twice"),
        (b'kv_memory = "lots"', "such as 2GB"),
        (b'kv_memory = "999999999999TB"', "such as 2GB"),
        (b"stall_timeout = 0", "above zero"),
        (b'idle_unload = "-5m"', "or never"),
        (b'device = "cuda:2;3"', "cuda:2,3"),
        (b'backend = "fast"', "mono, graph, torch or llama"),
        (b'connect = "somewhere"', "ipc://PATH"),
        (b'listen = "ipc:///' + b"x" * 200 + b'"', "at most 103"),
        (b"model = " + b"[" * 5000, "not valid TOML"),
        (bytes(range(256)), "binary"),
        ('model = "modèles"'.encode("cp1252"), "legacy encoding; save it as UTF-8"),
        (b"#" * 2**21, "over 1,048,576 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cure(home, content, words):
    (home / "config.toml").write_bytes(content)
    with pytest.raises(KogdError, match=words) as raised:
        load_settings()
    assert str(home / "config.toml") in str(raised.value) and "\n" not in str(raised.value)


@pytest.mark.parametrize("typo", ["model = a/b", 'modle = "a/b"', 'device = "gpu"', 'connect = "tpc://"', "listen = 1"])
def test_a_typo_hides_no_address(home, typo):
    (home / "config.toml").write_text(typo)
    assert salvage_address() == address_of(paths.default_socket())
    (home / "config.toml").write_text(f'listen = "ipc://{SOCKET}"\n{typo}')
    assert salvage_address() == address_of(SOCKET)


def test_a_typo_never_leads_to_the_teams_daemon(home):
    user, system = paths.config_files()
    system.parent.mkdir(parents=True)
    system.write_text(f'connect = "ipc://{SOCKET}"')
    user.write_text("connect = ipc:///unquoted")
    assert salvage_address() == address_of(paths.default_socket())


def test_a_variable_still_names_the_daemon_beside_an_unreadable_file(home, monkeypatch):
    (home / "config.toml").mkdir()
    monkeypatch.setenv("KOGD_CONNECT", f"ipc://{SOCKET}")
    assert salvage_address() == address_of(SOCKET)
    monkeypatch.setenv("KOGD_CONNECT", "somewhere")
    with pytest.raises(KogdError, match="KOGD_CONNECT"):
        salvage_address()


def test_a_socket_folder_that_is_a_link_is_refused(home):
    socket = home / "run" / "daemon.sock"
    if socket != paths.default_socket():
        pytest.skip("the temporary folder's path is too long to hold a socket")
    (home / "elsewhere").mkdir()
    socket.parent.symlink_to(home / "elsewhere")
    with pytest.raises(KogdError, match="is a link"):
        paths.prepare_socket_folder(socket)


def test_the_version_is_the_wheels():
    assert kogd.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

import asyncio
import os
import pty
import select
import subprocess
import sys
from contextlib import asynccontextmanager, closing

import pytest

from kogd_comm.wire.client import DaemonClient
from kogd_lsp.completion import file_completion
from kogd_lsp.completion.file_completion import MAX_FILE_BYTES, InputError, complete_position, read_position
from kogd_lsp.preferences import Preferences
from tests.lsp.harness import WAIT_S

SOURCE = '# Größe, 日本語 😀\ndef size(items):\n    """Counts the café\'s items."""\n    \n'


def complete(daemon, path, line, column):
    @asynccontextmanager
    async def connect():
        with closing(DaemonClient(daemon.address)) as client:
            yield client

    return asyncio.run(complete_position(read_position(path, line, column, Preferences()), connect))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_they_are_saved_give_the_same_suggestion(daemon, tmp_path, encoding, line_end):
    daemon.says = "total = len(items)\n    return total\n\n\ndef other():"
    path = tmp_path / "size.py"
    path.write_bytes(SOURCE.replace("\n", line_end).encode(encoding))
    completion = complete(daemon, path, 4, 5)
    assert completion.text == "total = len(items)\n    return total"
    assert completion.document == (SOURCE[:-1] + completion.text + "\n").replace("\n", line_end)
    assert {"context_ms", "first_token_ms", "total_ms"} <= completion.timings.keys()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("text", ["# שלום\n", 'open("é", encoding="cp1252")\n', "# coding: latin-1\né = '\x1b[0m§¶'\n"])
def test_unicode_is_never_taken_for_a_code_page(tmp_path, text, encoding):
    (tmp_path / "a.py").write_bytes(text.encode(encoding))
    assert read_position(tmp_path / "a.py", 1, 1, Preferences()).source.document.text == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("# coding: cp1252\n# café\n", "cp1252"),
        ("#!/usr/bin/python\n# -*- coding: koi8-r -*-\n# я\n", "koi8-r"),
        ("# coding: shift_jis\nx = '表\\n~'\n", "shift_jis"),
        ("# 日本語\n", "shift_jis"),
        ("# 返回总数\n", "gbk"),
        ("# Считает сумму", "cp1251"),
    ],
)
def test_a_legacy_encoding_is_read(tmp_path, text, encoding):
    (tmp_path / "a.py").write_bytes(text.encode(encoding))
    assert read_position(tmp_path / "a.py", 1, 1, Preferences()).source.document.text == text


def test_context_comes_from_a_file_in_a_legacy_encoding(daemon, tmp_path, monkeypatch):
    monkeypatch.setattr(file_completion, "INDEX_WAIT_S", WAIT_S)
    monkeypatch.setitem(daemon.welcome, "infills", True)
    (tmp_path / ".git").mkdir()
    (tmp_path / "tools.py").write_bytes('def measure(unit="квадратный метр"):\n    return 1\n'.encode("cp1251"))
    (tmp_path / "a.py").write_text("from tools import measure\nsize = measure(\n")
    daemon.reset()
    complete(daemon, tmp_path / "a.py", 2, 16)
    assert "квадратный метр" in daemon.requests.get(timeout=WAIT_S).files[0].text


def test_columns_are_characters_and_a_closer_is_replaced(daemon, tmp_path):
    daemon.says = "1);\n"
    path = tmp_path / "a.js"
    path.write_text("f('😀', )\n", encoding="utf-8")
    assert complete(daemon, path, 1, 8).document == "f('😀', 1);\n"


def test_counts_are_reported_when_the_stop_rule_ends_the_text(daemon, tmp_path):
    daemon.says, daemon.reason = "return 1\n\n\ndef other():\n    return 2\n", None
    (tmp_path / "a.py").write_text("def one():\n    \n")
    completion = complete(daemon, tmp_path / "a.py", 2, 5)
    assert completion.text == "return 1"
    counts = [completion.timings[name] for name in ("prompt_tokens", "cached_tokens", "output_tokens")]
    assert counts == [1, 0, 7]


@pytest.mark.parametrize("infills", [True, False])
def test_definitions_come_from_the_repository_if_the_model_can_use_them(daemon, tmp_path, monkeypatch, infills):
    monkeypatch.setattr(file_completion, "INDEX_WAIT_S", WAIT_S)
    monkeypatch.setitem(daemon.welcome, "infills", infills)
    for folder in (".git", "source"):
        (tmp_path / folder).mkdir()
    (tmp_path / "tools.py").write_text('def measure(unit, password="q7Lw2Zp9Xk4Vt8Rb"):\n    return 1\n')
    (tmp_path / "source/a.py").write_text("from tools import measure\nsize = measure(\n")
    daemon.reset()
    complete(daemon, tmp_path / "source/a.py", 2, 16)
    request = daemon.requests.get(timeout=WAIT_S)
    assert (request.path, request.repository) == ("source/a.py", tmp_path.name * infills)
    assert ["def measure(unit" in file.text for file in request.files] == [True] * infills
    assert "q7Lw" not in repr(request)


def test_a_refused_file_gets_its_reason_and_reaches_no_daemon(tmp_path):
    (tmp_path / ".env").write_text("A=\n")
    completion = complete(None, tmp_path / ".env", 1, 3)
    assert (completion.text, completion.document) == ("", "A=\n")
    assert "environment file" in completion.rule


def test_an_empty_file_has_one_position(daemon, tmp_path):
    daemon.says = "import os\nimport re\n"
    (tmp_path / "a.py").touch()
    assert complete(daemon, tmp_path / "a.py", 1, 1).document == "import os"


@pytest.mark.parametrize(
    ("content", "line", "column", "message"),
    [
        (b"ab\n", 3, 1, "line 3 is outside .* from 1 to 2"),
        (b"ab\n", 0, 1, "line 0 is outside"),
        (b"ab\r\n", 1, 4, "column 4 is outside line 1 .* from 1 to 3"),
        (b"ab\n", 1, 0, "column 0 is outside"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), 1, 1, "binary"),
        (bytes(4096), 1, 1, "binary"),
    ],
    ids=["line past", "line zero", "column past", "column zero", "image", "zeros"],
)
def test_bad_content_or_position(tmp_path, content, line, column, message):
    (tmp_path / "a.py").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_position(tmp_path / "a.py", line, column, Preferences())


def test_bad_paths(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    messages = {"missing": "No such file", ".": "not a regular file", "pipe": "not a regular file", "huge": "32 MiB"}
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            read_position(tmp_path / name, 1, 1, Preferences())


def test_a_slow_request_shows_a_sign_of_work_on_a_terminal_and_never_in_the_output(daemon, tmp_path):
    daemon.reset()
    daemon.reason = None
    (tmp_path / "a.py").write_text("def one():\n    \n")
    environment = os.environ | {"KOGD_HOME": str(tmp_path / "home"), "KOGD_CONNECT": daemon.address, "TERM": "xterm"}
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "kogd", "complete", f"{tmp_path}/a.py:2:5"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment)
    try:
        seen = b""
        while b"waiting for the suggestion" not in seen:
            assert select.select([ours], [], [], WAIT_S)[0], seen
            seen += os.read(ours, 4096)
        daemon.say(daemon.requests.get(timeout=WAIT_S), "return 1\n", "stop")
        assert process.communicate(timeout=WAIT_S)[0] == b"return 1\n"
        assert os.read(ours, 2**16).endswith(b"\x1b[2K")  # the line is erased
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def test_imports_neither_the_server_libraries_nor_torch():
    script = "import sys, kogd_lsp.completion.file_completion; print(*sys.modules)"
    modules = set(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split())
    assert "tree_sitter" in modules
    assert not modules & {"pygls", "lsprotocol", "torch"}

"""The command line where no model is needed."""

import tempfile
from pathlib import Path

import pytest

from kogd import __version__
from tests.daemon.harness import error_line


def test_version_and_config(kogd):
    assert kogd.run("--version").stdout == f"kogd {__version__}\n"
    rows = [line.split() for line in kogd.run("config", KOGD_STALL_TIMEOUT="3s").stdout.splitlines()]
    assert ["stall_timeout", "3s", "KOGD_STALL_TIMEOUT"] in rows and ["model", "auto", "default"] in rows


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["status"], "no daemon"),
        (["serve", "--turbo"], "--turbo"),
        (["serve", "--kv-memory", "lots"], "--kv-memory"),
        (["serve", "--quantize", "int3"], "use int8, int4, fp8 or none"),
        (["doctor", "--backend", "fast"], "--backend"),
        (["complete"], "FILE:LINE:COLUMN"),
        (["complete", "{folder}/text.py"], "FILE:LINE:COLUMN"),
        (["complete", "{folder}/text.py:9:1"], "line"),
        (["complete", "{folder}/text.py:1:99"], "column"),
        (["complete", "{folder}/missing.py:1:1"], "missing.py"),
        (["complete", "{folder}/binary.py:1:1"], "binary"),
    ],
)
def test_bad_input_gets_one_line_and_starts_nothing(kogd, tmp_path, arguments, words):
    (tmp_path / "text.py").write_text("x = 1\n")
    (tmp_path / "binary.py").write_bytes(bytes(range(256)) * 8)
    result = kogd.run(*(argument.format(folder=tmp_path) for argument in arguments))
    assert words.lower() in error_line(result).lower()
    assert not list(kogd.home.iterdir())


def test_with_an_address_configured_a_client_starts_nothing(kogd, place):
    with tempfile.TemporaryDirectory() as folder:
        assert "kogd serve" in error_line(kogd.run("complete", place, KOGD_CONNECT=f"ipc://{folder}/absent"))
    assert not list(kogd.home.iterdir())


def test_listening_never_replaces_a_file(kogd):
    with tempfile.TemporaryDirectory() as folder:
        notes = Path(folder) / "notes"
        notes.write_text("precious")
        assert "not a socket" in error_line(kogd.run("serve", "--listen", f"ipc://{notes}"))
        assert notes.read_text() == "precious"

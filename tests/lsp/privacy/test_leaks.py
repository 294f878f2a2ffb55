"""What reaches a daemon when a file is completed at its end, and what comes back for a masked value."""

import asyncio
import json
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from kogd.config.settings import load_settings
from kogd_comm.wire.client import DaemonClient
from kogd_lsp.completion.file_completion import complete_position, read_position
from kogd_lsp.privacy.masking.masker import mask_window, redact_source_file
from kogd_lsp.privacy.masking.placeholders import RestoredStream
from tests.lsp.projects import write

SECRET = "Tq7vLm2xWp9z"  # invented, as the cases are
CASES = [json.loads(line) for line in Path(__file__).with_name("leaks.jsonl").read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def complete(daemon, tmp_path, monkeypatch):
    monkeypatch.setenv("KOGD_HOME", str(tmp_path / "home"))
    write(tmp_path, {"work/.git/HEAD": ""})
    daemon.reset()

    @asynccontextmanager
    async def connect():
        with closing(DaemonClient(daemon.address)) as client:
            yield client

    def at_end(name, text):
        write(tmp_path / "work", {name: text})
        lines = text.split("\n")
        position = read_position(tmp_path / "work" / name, len(lines), len(lines[-1]) + 1, load_settings().preferences)
        return asyncio.run(complete_position(position, connect))

    return at_end


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['kind']} {case['file']}")
def test_a_secret_never_leaves_the_client(complete, daemon, tmp_path, case):
    write(tmp_path, {"home/config.toml": case.get("user", ""), "work/.kogd.toml": case.get("repository", "")})
    complete(case["file"], case["text"])
    completion = complete(case["file"], case["text"] + "\nx = ")
    sent = repr(list(daemon.requests.queue))
    assert SECRET not in sent
    if case["kind"] == "value":
        assert "MASKED_SECRET" in sent
    else:
        assert sent == "[]" and ("is excluded by" if case["kind"] == "exclusion" else "never reads") in completion.rule


TESTS = 'login(password="test")\nlogin(password="wrong")\nlogin(password="it\'s")\nagain = '


@pytest.mark.parametrize(
    ("said", "suggested"),
    [
        ('login(password="MASKED_SECRET")', 'login(password="test")'),
        ("same('MASKED_2_SECRET', 'MASKED_SECRET')", "same('wrong', 'test')"),
        ('login(password="MASKED_3_SECRET")', 'login(password="it\'s")'),
        ("MASK", "MASK"),
        ("login(password='MASKED_3_SECRET')", ""),  # the value would end its new quotes
        ('login(password="MASKED_4_SECRET")', ""),
        ('login(password="MASKED_2")', ""),
    ],
)
def test_a_masked_value_that_the_model_copies_is_put_back(complete, daemon, said, suggested):
    daemon.says = said
    assert complete("a.py", TESTS).text == suggested
    assert "wrong" not in repr(list(daemon.requests.queue))


def test_another_files_masked_value_is_not_taken_for_one_of_this_file(complete, daemon, tmp_path):
    write(tmp_path, {"work/util.py": 'def login(password="theirs"):\n    pass\n'})
    text = 'from util import login\nlogin(password="ours")\nagain = '
    daemon.says = 'login("MASKED_SECRET")'
    assert complete("a.py", text).text == ""
    assert "MASKED_SECRET" in daemon.requests.get().files[0].text
    daemon.says = 'login("MASKED_1_SECRET")'
    assert complete("a.py", text).text == 'login("ours")'


@pytest.mark.parametrize("value", [SECRET, "correct horse battery"])
def test_a_value_that_was_put_back_is_not_sent_from_its_new_place(complete, daemon, value):
    daemon.says = 'connect("bob", "MASKED_SECRET")'
    accepted = complete("a.py", f'password = "{value}"\nlink = ').document
    assert accepted.count(value) == 2
    complete("a.py", accepted + "\nx = ")
    complete("a.py", accepted[:-5])
    assert daemon.requests.qsize() == 2 and value[:5] not in repr(list(daemon.requests.queue))


@pytest.mark.parametrize(
    "definition",
    [
        f'# the password of the administrator\nSHARED = "{SECRET}"\n',
        f'def f():\n    password = "{SECRET}"\nSHARED = "{SECRET}"\n',
        f'SHARED = {{\n    "value": "{SECRET}",\n    "note": "{"and so on " * 22}",\n    "name": "DB_PASSWORD",\n}}\n',
    ],
)
def test_another_files_summary_hides_what_only_the_whole_file_tells(complete, daemon, tmp_path, definition):
    write(tmp_path, {"work/util.py": definition})
    complete("a.py", "from util import SHARED\nagain = ")
    summary = daemon.requests.get().files[0].text
    assert "MASKED_SECRET" in summary and SECRET not in summary


def test_a_credential_is_hidden_wherever_the_search_of_a_long_text_pauses():
    for length in range(15_970, 16_010):
        above = "x" * length + "\n"
        assert (
            redact_source_file(f'{above}password = "walnut"\n', lambda: None) == f'{above}password = "MASKED_SECRET"\n'
        )


def test_values_are_put_back_however_the_stream_is_cut():
    placeholders, said = mask_window((), TESTS, "").placeholders, 'MAX("MASKED_3_SECRET", MASKED_SECRET) + MASK'
    for size in range(1, len(said)):
        stream = RestoredStream(placeholders, "")
        chunks = [stream.push(said[start : start + size]) for start in range(0, len(said), size)]
        assert "".join(chunks) + stream.push("", is_last=True) == 'MAX("it\'s", test) + MASK'

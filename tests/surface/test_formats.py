"""What an earlier release stored or sent still opens, whole. test_keys.py and test_versions.py do keys and frames."""

import asyncio
import contextlib
import hashlib
import json
import os
import shutil
import socket
import tomllib
from pathlib import Path

import filelock
import msgspec
import pytest

from kogd.config.settings import UpstreamSettings, load_settings
from kogd_lsp.preferences import Preferences
from kogd_lsp.privacy.exclusions.repository_settings import read_settings
from kogd_lsp.refactor.apply import backups
from kogd_lsp.refactor.apply.diffs import FileChange
from kogd_lsp.refactor.apply.previews import Preview
from kogd_lsp.refactor.apply.proposal import Proposal
from kogd_lsp.refactor.apply.undo import UndoHistory
from kogd_lsp.refactor.targets import Target
from kogd_lsp.why import link
from tests.frontends.zmq.test_versions import keeps
from tests.lsp.harness import ScriptedDaemon
from tests.surface.running import empty_home, kogd

FORMATS = Path(__file__).parent / "formats"


@pytest.fixture(autouse=True)
def home():
    with empty_home() as folder:
        yield folder


@pytest.mark.parametrize("source", ["config.toml", "variables"])
def test_every_setting_keeps_its_meaning(home, monkeypatch, source):
    if source == "config.toml":
        shutil.copy(FORMATS / "config-1.toml", home / source)
    else:
        monkeypatch.chdir(home)
        for name, value in tomllib.loads((FORMATS / "config-1.toml").read_text(encoding="utf-8")).items():
            text = ",".join(value) if isinstance(value, list) else str(value)
            os.environ[f"KOGD_{name.upper().replace('-', '_')}"] = text
    expected = {
        "model": str(home / "models" / "coder"),
        "refactor_model": "upstream",
        "replicas": 2,
        "device": "cuda:2,3",
        "dtype": "bfloat16",
        "quantize": "fp8",
        "backend": "graph",
        "infill": "chat",
        "kv_memory_bytes": 3 * 2**29,
        "stall_timeout_s": 0.5,
        "hang_timeout_s": 180,
        "idle_unload_s": 7200,
        "drain_timeout_s": 45,
        "listen_tcp": "tcp://*:7411",
        "connect": "tcp://gpu-box.example:7411",
        "http": ("::1", 8012),
        "http_hosts": ("kogd.example", "box.example"),
        "upstream": UpstreamSettings(
            url="https://upstream.example/v1",
            model="big-coder",
            key="throwaway-key-for-tests",
            format="starcoder2",
            suffix_apart=True,
            timeout_s=90,
        ),
        "fallback_queue": 0,
        "preferences": Preferences(
            exclude=("private/", "*.sql", "données/"),
            exclude_languages=("markdown", "yaml"),
            other_files=False,
            anchor=False,
        ),
    }
    settings = load_settings()
    assert {name: getattr(settings, name) for name in expected} == expected


def test_a_repositorys_settings_keep_their_meaning(home):
    shutil.copy(FORMATS / "repository-1.toml", home / ".kogd.toml")
    settings = read_settings(str(home))
    assert settings.exclude == ("customer-data/", "*.fixture.json", "!public.fixture.json")
    assert (settings.exclude_languages, settings.other_files, settings.problem) == (("sql",), False, None)


def test_a_preview_is_found_again_by_its_targets_and_instruction(home):
    folder = shutil.copytree(FORMATS / "previews-1", home / "previews", copy_function=shutil.copy)  # dated today
    targets = [Target(Path("/project/one.py"), "one"), Target(Path("/project/two.py"), line=3)]
    change = FileChange(b"/project/caf\xe9.py", b"def one():\r\n    pass\r\n", b"def one():\r\n    return 1\r\n")
    assert Preview(folder, targets, "return 1").load() == Proposal(
        [change], ["two.py: it does not parse"], ["one is used elsewhere"]
    )


def test_a_written_refactor_can_be_undone(home, monkeypatch):
    monkeypatch.chdir(home)  # the sample's path is relative, where kogd writes full ones
    monkeypatch.setattr("kogd_lsp.refactor.apply.undo.find_root", lambda folder: Path("/project"))
    before, after = b"def one():\r\n    pass  # caf\xe9\r\n", b"def one():\r\n    return 1  # caf\xe9\r\n"
    Path("one.py").write_bytes(after)
    assert UndoHistory(FORMATS / "undo-1").last()[1] == [FileChange(b"one.py", after, before)]


def test_the_originals_of_a_killed_refactor_are_found(home):
    [found] = backups.abandoned(shutil.copytree(FORMATS / "originals-1", home / "originals"))
    assert (found / "files/project/notes.txt").read_text() == "the original\n"


def test_why_reaches_an_editor_that_has_run_since_before_an_upgrade(home):
    card, questions = json.loads((FORMATS / "editor-card-1.json").read_text()), []
    path = home / f"{hashlib.sha256(os.fsencode(socket.gethostname())).hexdigest()[:8]}-0.json"

    async def reply(reader, writer):
        questions.append(json.loads(await reader.readline()))
        writer.write(b'{"text":"no requests yet","active_at_s":1.5}\n')
        writer.close()

    async def ask():
        async with await asyncio.start_server(reply, "127.0.0.1", 0) as server:
            path.write_text(json.dumps(card | {"port": server.sockets[0].getsockname()[1]}))
            return await link.ask_all(home, 3, False)

    with filelock.FileLock(path.with_suffix(".lock")):
        assert asyncio.run(ask()) == [link.WhyReply("no requests yet", 1.5)]
    assert keeps(questions, [{"password": card["password"], "count": 3, "full": False}])


def test_status_shows_all_of_an_earlier_daemons_report(home):
    report = msgspec.msgpack.decode((FORMATS / "report-1.msgpack").read_bytes())

    class EarlierDaemon(ScriptedDaemon):
        def _replies(self, request):
            yield report | {"id": request.id}

    with contextlib.closing(EarlierDaemon(f"ipc://{home}/daemon")) as daemon:
        os.environ["KOGD_CONNECT"] = daemon.address
        printed, table = json.loads(kogd("status", "--json")), kogd("status")
    assert keeps(printed, {name: report[name] for name in report.keys() - {"type", "id", "version", "config_digest"}})
    assert "kogd 0.1.0" in table and "12 tokens/s" in table

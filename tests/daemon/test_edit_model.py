"""Which model predicts next edits, how its work gives way to completions, and the way from a query to a rewrite."""

import asyncio
import contextlib
import shutil

import msgspec
import pytest
import tokenizers

from kogd.config.settings import load_settings
from kogd.daemon import edits
from kogd.daemon.reload import Reloader
from kogd.daemon.reports import report_on, served_models
from kogd.display import describe_status
from kogd.errors import KogdError
from kogd.prompts.edits.choice import choose_edit_model
from kogd.prompts.edits.formats import EDIT_FORMATS
from kogd.prompts.tokenizer import Tokenizer
from kogd.worker.edit_models import check_edit_model, recommend_edit_model
from kogd_comm.wire.client import DaemonClient, DaemonError
from kogd_comm.wire.messages import PredictEdit
from kogd_engine import EngineError
from kogd_lsp.connection import DaemonConnection
from kogd_lsp.next_edit.model import DaemonEditModel, client
from kogd_lsp.next_edit.query import NoAnswerError, Rewrite
from tests.daemon.harness import PATIENCE_S, SCRIPTED, Kogd, collect, eventually
from tests.daemon.small_models import edit_json, write_llama
from tests.daemon.staged import until
from tests.engine.gguf_files import write_gguf
from tests.lsp.harness import Editor
from tests.lsp.next_edit.model_queries import query, source_file
from tests.lsp.server.test_next_edits import Buffer
from tests.prompts.test_edit_formats import BEFORE, CURRENT, TYPED, WANTED, ZETA_EXAMPLE
from tests.providers.upstream.mock_server import STALL, MockUpstream

SWEEP = "sweepai/sweep-next-edit-1.5B"
EDIT = PredictEdit(path="a.py", window="x = 1\n", cursor=0)
ROOMY = {"max_rows": 4, "context_tokens": 2**20}
ENDLESS = 2**19
UPSTREAM = {"upstream": "http://127.0.0.1:9/v1"}  # only parsed


def ask_edit(stage, user="eve"):
    """It goes on for longer than any test."""
    prompt = EDIT_FORMATS["sweep-1.5b"].prompt(EDIT)
    return stage.ask(user, msgspec.structs.replace(prompt, max_tokens=ENDLESS))


@pytest.fixture
def choose(tmp_path, monkeypatch):
    for name in ("KOGD_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path))
    return lambda flags: choose_edit_model(load_settings(flags))


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        ({}, None),
        ({"model": "Qwen/Qwen2.5-Coder-7B"}, None),
        ({"model": SWEEP, "edit_model": "none"}, None),
        ({"model": SWEEP}, ("main", SWEEP, "sweep-1.5b")),
        ({"model": SWEEP, "edit_model": SWEEP}, ("main", SWEEP, "sweep-1.5b")),
        ({"model": "Qwen/Qwen2.5-Coder-7B", "edit_format": "Sweep"}, ("main", "Qwen/Qwen2.5-Coder-7B", "sweep")),
        ({"edit_model": "zed-industries/zeta-2"}, ("own", "zed-industries/zeta-2", "zeta-2")),
        ({"edit_model": "upstream:zeta-2.1:q8", **UPSTREAM}, ("upstream", "zeta-2.1:q8", "zeta-2.1")),
        ({"model": "none", "upstream_model": SWEEP, **UPSTREAM}, ("upstream", SWEEP, "sweep-1.5b")),
        ({"model": "none", **UPSTREAM}, None),
    ],
)
def test_which_model_predicts_edits(choose, flags, chosen):
    assert choose(flags) == (chosen and (*chosen[:2], EDIT_FORMATS[chosen[2]]))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"edit_model": "some/model"}, "set edit_format to one of zeta-2.1"),
        ({"edit_format": "zeta"}, "edit_format cannot be 'zeta'"),
        ({"edit_model": "upstream:zeta-2"}, "set upstream too"),
    ],
)
def test_settings_that_cannot_work_are_refused(choose, flags, words):
    with pytest.raises(KogdError, match=words):
        choose(flags)


@pytest.mark.parametrize(
    ("gpu_gb", "words"),
    [(None, SWEEP), (6, "no room"), (8, SWEEP), (12, SWEEP), (16, 'zeta-2.1"` with `quantize = "int8"`')],
)
def test_the_doctor_names_the_best_that_fits(gpu_gb, words):
    assert words in recommend_edit_model(gpu_gb and gpu_gb * 10**9).text


@pytest.mark.parametrize("flags", [{"model": SWEEP}, {"edit_model": SWEEP}], ids=["shared", "apart"])
def test_a_prediction_pauses_for_a_completion_and_then_goes_on(play, flags, monkeypatch):
    monkeypatch.setattr(edits, "PATIENCE_S", PATIENCE_S)

    async def scene(stage):
        await stage.ready()
        edit = ask_edit(stage)
        await until(lambda: edit.text)
        assert len(stage.workers) == 1 + ("edit_model" in flags)
        rows = stage.workers[-1].rows
        assert [run.draft for run in rows.runs.values()] == [True]
        edit.job.promote()
        for priority in ("interactive", "speculative"):
            completion = stage.ask("ada", max_tokens=ENDLESS, priority=priority)
            assert "e" not in str(rows) and "a" in str(stage.workers[0].rows).lower()
            await until(lambda completion=completion: len(completion.text) > 20)
            assert "e" not in str(rows)
            completion.job.cancel()
            await until(lambda: str(rows) == "e")
        assert not edit.ends

    play(scene, ROOMY, **flags)


def test_in_a_busy_team_an_older_prediction_gives_way_only_to_its_own_user(play, monkeypatch):
    monkeypatch.setattr(edits, "PATIENCE_S", 0)

    async def scene(stage):
        [worker] = await stage.ready()
        stage.ask("ada", max_tokens=ENDLESS)
        ask_edit(stage, "eve")
        assert str(worker.rows) == "Ae"
        stage.ask("bob", max_tokens=ENDLESS, priority="speculative")  # there is no third row
        assert str(worker.rows) == "Ab"

    play(scene, ROOMY | {"max_rows": 2}, model=SWEEP)


def test_a_prediction_never_falls_back_on_the_upstream_and_status_shows_the_fault(play):
    async def scene(stage):
        stage.broken = SWEEP
        await stage.ready()
        assert "is damaged" in (await ask_edit(stage).end()).error
        assert (await stage.ask().end()).reason == "length" and not upstream.calls
        status = describe_status(report_on(stage.router, stage.metrics, automatic=False))
        assert f"{SWEEP}, in a worker of its own, in the format of Sweep's 1.5B" in status and "is damaged" in status
        assert [model.name for model in served_models(stage.router) if model.purpose == "edit"] == [SWEEP]

    with MockUpstream() as upstream:
        play(scene, edit_model=SWEEP, upstream=upstream.url)


def test_a_reload_adds_keeps_and_removes_the_model(play, tmp_path):
    async def scene(stage):
        async def reload(config):
            (tmp_path / "config.toml").write_text(config)
            return await Reloader(stage.router).begin()

        await stage.ready()
        assert await reload(f'edit_model = "{SWEEP}"') is None
        assert stage.router.editing.healthiest.state == "ready"
        edit = ask_edit(stage)
        stage.broken = "zeta-2"
        assert "zeta-2 is damaged" in await reload('edit_model = "zeta-2"')
        assert "set edit_format" in await reload('edit_model = "unknown"')
        assert stage.router.edit_model.name == SWEEP and not edit.ends
        assert await reload("") is None
        assert (await edit.end()).reason == "cancelled" and stage.router.edit_model is None

    play(scene, ROOMY)


def with_model(kogd, conversation, told=None):
    async def connect():
        return DaemonClient(kogd.address)

    async def main():
        with contextlib.closing(DaemonConnection(connect, tell_user=(told if told is not None else []).append)) as link:
            model = DaemonEditModel(link)
            assert not model.is_ready
            await link.link()
            return await asyncio.wait_for(conversation(model), PATIENCE_S)

    return asyncio.run(main())


@pytest.fixture(autouse=True)
def patient_handshake(monkeypatch):
    monkeypatch.setattr(client, "HANDSHAKE_WAIT_S", PATIENCE_S)


@pytest.fixture(scope="module")
def zeta_upstream(tmp_path_factory):
    with MockUpstream() as upstream, contextlib.closing(Kogd(tmp_path_factory.mktemp("zeta"))) as kogd:
        kogd.start("serve", "--model", "none", "--upstream", upstream.url, "--edit-model", "upstream:zeta-2.1")
        kogd.wait_for("ready")
        yield kogd, upstream


def test_an_upstream_gets_the_exact_prompt_and_only_a_whole_answer_counts(zeta_upstream):
    kogd, upstream = zeta_upstream

    async def conversation(model):
        assert model.is_ready
        upstream.script = ["<|mark", f"er_1|>{WANTED}", "<|marker_2|><[end▁of", "▁sentence]>more"]
        assert await model.rewrite(query(BEFORE, TYPED)) == Rewrite(0, 3, WANTED)
        body = upstream.calls[-1].body
        assert (body["model"], body["prompt"], body["temperature"]) == ("zeta-2.1", ZETA_EXAMPLE, 0)
        upstream.script = ["<|marker_1|><|marker_1|>"]
        assert await model.rewrite(query(BEFORE, TYPED)) == Rewrite(0, 3, CURRENT)
        upstream.script = [f"<|marker_1|>{WANTED}<|marker_7|>"]
        with pytest.raises(NoAnswerError, match=client.MALFORMED):
            await model.rewrite(query(BEFORE, TYPED))
        upstream.script, upstream.finish_reason = [f"<|marker_1|>{WANTED}<|marker_2|>"], "length"
        with pytest.raises(NoAnswerError, match=client.CUT_OFF):
            await model.rewrite(query(BEFORE, TYPED))

        upstream.script, upstream.finish_reason, upstream.calls = [STALL], "stop", []
        stale = asyncio.create_task(model.rewrite(query(BEFORE, TYPED)))
        await until(lambda: upstream.calls)
        stale.cancel()
        await until(upstream.calls[0].hung_up.is_set)

    with_model(kogd, conversation)


def test_when_the_frozen_history_gives_nothing_the_true_one_is_tried(zeta_upstream, monkeypatch):
    monkeypatch.setattr(client, "BURST_PAUSE_S", 0)
    monkeypatch.setattr("kogd_lsp.next_edit.model.request.BURST_PAUSE_S", PATIENCE_S)
    (kogd, upstream), source = zeta_upstream, source_file()
    upstream.calls = []
    upstream.script = lambda body: [f"<|marker_1|>{WANTED * (body['prompt'] == ZETA_EXAMPLE) or CURRENT}<|marker_2|>"]

    async def conversation(model):
        await model.rewrite(query(BEFORE, TYPED.replace(", h", ","), source=source))
        assert (await model.rewrite(query(BEFORE, TYPED, source=source))).text == WANTED

    with_model(kogd, conversation)
    assert ["+def area(w,):" in call.body["prompt"] for call in upstream.calls] == [True, True, False]


def test_a_daemon_without_the_model_says_so_and_is_not_asked(kogd, tiny_model):
    kogd.start("serve", "--model", tiny_model, **SCRIPTED)
    eventually(kogd.report)

    async def conversation(model):
        assert not model.is_ready

    with_model(kogd, conversation)
    for ask in (lambda daemon: collect(daemon, EDIT), lambda daemon: daemon.hello(purpose="edit")):
        with pytest.raises(DaemonError, match="set edit_model"):
            kogd.talk(ask)


def test_a_model_without_the_formats_tokens_is_reported_once_and_completion_goes_on(kogd, tiny_model):
    kogd.start("serve", "--model", tiny_model, KOGD_EDIT_FORMAT="zeta-2", **SCRIPTED)
    eventually(kogd.report)

    async def conversation(model):
        with pytest.raises(NoAnswerError, match=r"no token <\[fim-suffix\]>"):
            await model.rewrite(query(BEFORE, TYPED))
        assert not model.is_ready

    with_model(kogd, conversation, told := [])
    assert len(told) == 1 and "the edit model cannot be used" in told[0]
    assert kogd.complete()[1].output_tokens == 8


REWRITTEN = "A1B2C3D4E5F6G7H8I9J0K"  # no token comes twice in it
KEPT_OUT = ("excluded.py", "ignored.py", "people.csv")
ZETA_MARKERS = ["<|marker_1|>", "<|marker_2|>"]


def write_sweep_gguf(folder):
    """As Sweep releases it. The weights are built to answer a line end with the rewritten window."""
    tokenizer = Tokenizer.load(folder)
    write_llama(folder, [[*tokenizer.encode([f"\n{REWRITTEN}"]).tolist(), tokenizer.control_ids["<|file_sep|>"]]])
    edit_json(folder / "config.json", eos_token_id=tokenizer.control_ids["<|endoftext|>"])
    return write_gguf(folder, folder.parent / "sweep-next-edit-1.5b.q8_0.gguf", types=lambda name: "Q8_0", pre="gpt-2")


def write_zeta(folder):
    zeta, library = EDIT_FORMATS["zeta-2.1"], tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    library.add_special_tokens([*zeta.control_tokens, *zeta.stops, *ZETA_MARKERS])
    library.save(str(folder / "tokenizer.json"))
    write_llama(folder, [library.encode(f"<[fim-middle]>{REWRITTEN.join(ZETA_MARKERS)}{zeta.stops[0]}").ids])
    return folder.rename(folder.with_name("zeta-2.1"))


@pytest.mark.parametrize("write_model", [write_sweep_gguf, write_zeta])
def test_an_editor_gets_the_edit_from_a_checkpoint_on_either_core(kogd, tiny_model, backend, write_model):
    model = write_model(shutil.copytree(tiny_model, kogd.home / "model"))
    with MockUpstream() as upstream:
        kogd.start("serve", "--model", "none", "--upstream", upstream.url, "--edit-model", model, "--backend", backend)
        eventually(lambda: (report := kogd.report()) and report.workers[0].state == "ready")  # with no request
        with contextlib.closing(Editor(kogd.address)) as editor:
            buffer = Buffer(editor, "file:///project/a.py", "A1\n")
            buffer.replace(2, 2, REWRITTEN[2:-3])
            eventually(buffer.edits)
            buffer.replace(buffer.cursor, buffer.cursor, "X")
            [edit] = buffer.edits()
            buffer.replace(*buffer.span(edit), edit["text"])
            assert buffer.text == f"{REWRITTEN}\n" and not upstream.calls
    activity = kogd.report().activity
    assert activity["cached_tokens"] > 0
    assert activity["accepted_drafts_per_pass"] > 0 or backend == "llama"  # which drafts by the times that it measures


def test_no_part_of_a_prompt_holds_a_credential_or_a_file_that_is_kept_out(kogd):
    """Sweep's server shows the most: the history, the file as it was opened, and the window before the edits."""
    old, new, hidden = "Tq7vLm2xWp9z", "Zr4kNb8sYd1c", "takeover"
    (project := kogd.home / "project").mkdir()
    (project / ".gitignore").write_text("ignored.py\n")

    def opened(name, text):
        (project / name).write_text(text)
        return Buffer(editor, (project / name).as_uri(), text)

    with MockUpstream() as upstream:
        upstream.script = ["x"]
        kogd.start("serve", "--model", "none", "--upstream", upstream.url, "--edit-model", "upstream:sweep-next-edit")
        kogd.wait_for("ready")
        with contextlib.closing(Editor(kogd.address, folders=[project.as_uri()], KOGD_EXCLUDE="excluded.py")) as editor:
            for name in KEPT_OUT:
                opened(name, f"{name[:4]} = 1\n").retype("1", hidden)
            opened("other.py", "colour = 1\n").retype("1", "purple")
            buffer = opened("a.py", f'password = "{old}"\n\n\n\n\nport = 80\n')
            buffer.retype(old, new)
            buffer.retype("80", "8080")
            eventually(lambda: buffer.edits() is not None and upstream.calls)
            buffer.retype("\n\n", "\nuser = 1\n")  # the window now holds the credential
            buffer.edits()
    prompts = "".join(call.body["prompt"] for call in upstream.calls)
    assert all(text in prompts for text in ("colour = purple", "port = 8080", "password = ", "user = 1"))
    assert not [text for text in (old[:5], old[-5:], new[:5], new[-5:], hidden, *KEPT_OUT) if text in prompts]


def test_the_doctor_checks_a_local_model_and_downloads_none(kogd, tiny_model, choose):
    folder = shutil.copytree(tiny_model, kogd.home / "zeta-2")
    assert check_edit_model(choose({"edit_model": str(folder), "edit_format": "sweep"})).outcome == "ok"
    assert "has not been downloaded" in check_edit_model(choose({"edit_model": "nobody/zeta-2"})).text
    with pytest.raises(EngineError, match="There is no file"):
        check_edit_model(choose({"edit_model": f"{folder}.gguf"}))
    result = kogd.run("doctor", KOGD_EDIT_MODEL=folder, KOGD_BACKEND="llama")
    assert "has no token <[fim-suffix]>" in result.stdout and "a fault in: edit model;" in result.stderr

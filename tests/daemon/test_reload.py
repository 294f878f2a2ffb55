"""A daemon takes new settings while it serves."""

import asyncio
import shutil
import signal
import string
from contextlib import closing

import pytest

from kogd.daemon.reload import Reloader
from kogd.display import describe_status
from kogd.doctor.connection import _judge
from kogd_comm.wire.client import DaemonError
from kogd_comm.wire.messages import Finished
from tests.daemon.harness import SCRIPTED, collect, eventually, has_ended, request
from tests.daemon.staged import until
from tests.daemon.team import Team


@pytest.fixture
def reloading(play, tmp_path):
    """Runs `scene(stage, reloader)` with the model `old` loaded, and `new` in config.toml."""

    def run(scene, config='model = "new"', **flags):
        async def prepared(stage):
            await stage.ready()
            (tmp_path / "config.toml").write_text(config)
            await scene(stage, Reloader(stage.router))

        (tmp_path / "config.toml").write_text('model = "old"')
        play(prepared, {"max_rows": 2, "context_tokens": 2**16}, model=None, **flags)

    return run


async def under_load(stage, reload):
    """The reload's error. Meanwhile three users keep asking, and their suggestions preempt each other's long work."""

    async def keep_asking(user, **fields):
        asked = []
        while not reload.done():
            asked.append(stage.ask(user, **fields))
            await asked[-1].end()
            await asyncio.sleep(0.002)
        return asked

    kinds = ({"max_tokens": 300, "priority": "long"}, {"max_tokens": 6})
    answers = await asyncio.gather(*(keep_asking(user, **kind) for user in ("ada", "bo", "cy") for kind in kinds))
    for asked in (each for some in answers for each in some):
        [end] = asked.ends
        assert isinstance(end, Finished) and end.output_tokens == asked.job.request.max_tokens
        assert asked.text[1:] in string.ascii_lowercase * 13  # no letter is lost or repeated
    return reload.result()


def live_models(stage):
    stage.router.poll()
    return [worker.load.model for worker in stage.workers if not worker.has_ended]


@pytest.mark.parametrize(
    ("room", "loads"), [(2, ["old", "new"]), (1, ["old", "new", "new"])], ids=["both fit", "one fits"]
)
def test_a_swap_under_load_fails_no_request(reloading, room, loads):
    async def scene(stage, reloader):
        stage.room = room
        assert await under_load(stage, reloader.begin()) is None
        await until(lambda: live_models(stage) == ["new"])
        assert [worker.load.model for worker in stage.workers] == loads
        await stage.ask("dee").end()
        assert stage.workers[-1].rows.users[-1] == "dee"

    reloading(scene)


@pytest.mark.parametrize("room", [2, 1], ids=["both fit", "one fits"])
def test_the_old_model_stays_if_the_new_one_fails(reloading, room):
    async def scene(stage, reloader):
        stage.room, stage.broken = room, "new"
        assert await under_load(stage, reloader.begin()) == "the daemon keeps its old settings: new is damaged"
        assert isinstance(await stage.ask().end(), Finished)
        assert live_models(stage) == ["old"] and stage.router.settings.model == "old"

    reloading(scene)


def test_an_answer_is_finished_by_the_model_that_began_it(reloading):
    async def scene(stage, reloader):
        running = [stage.ask(user, max_tokens=60_000) for user in ("ada", "bo")]
        await until(lambda: all(asked.text for asked in running))
        stage.workers[0].is_frozen = True
        waiting = stage.ask("ada", prefix=("x = 1\n" * 6000,))  # long enough to be tokenised while it waits
        await until(lambda: waiting.job.decoding)
        assert await reloader.begin() is None
        assert isinstance(await waiting.end(), Finished) and stage.workers[1].rows.users == ["ada"]
        assert live_models(stage) == ["old", "new"] and not any(asked.ends for asked in running)
        stage.workers[0].is_frozen = False
        for asked in running:
            asked.job.cancel()
        await until(lambda: live_models(stage) == ["new"])

    reloading(scene)


def test_without_room_a_request_that_outlasts_the_drain_stops_the_reload_and_is_not_stopped(reloading):
    async def scene(stage, reloader):
        stage.room, running = 1, stage.ask(max_tokens=60_000)
        await until(lambda: running.text)
        stage.workers[0].is_frozen = True
        assert "raise drain_timeout" in await reloader.begin()
        stage.workers[0].is_frozen = False
        assert isinstance(await stage.ask("bo").end(), Finished) and not running.ends and live_models(stage) == ["old"]

    reloading(scene, 'model = "new"\ndrain_timeout = "50ms"')


def test_without_room_the_download_comes_before_anyone_waits(reloading, monkeypatch):
    async def scene(stage, reloader):
        stage.room, reload = 1, reloader.begin()
        await until(lambda: reload.done() or "downloading" in (reloader.activity or ""))
        assert isinstance(await stage.ask().end(), Finished)
        assert "no/such" in await reload and not stage.workers[0].has_ended

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    reloading(scene, 'model = "no/such"')


def test_a_later_reload_takes_over_from_one_that_is_stuck(reloading, tmp_path):
    async def scene(stage, reloader):
        stage.is_held, stuck = True, reloader.begin()
        await until(lambda: len(stage.workers) == 2)
        (tmp_path / "config.toml").write_text('model = "newer"')
        later = reloader.begin()
        await until(stuck.done)
        stage.is_held = False
        assert await later is None and stuck.cancelled()
        await until(lambda: live_models(stage) == ["newer"])

    reloading(scene)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("model = ", "not valid TOML"),
        ('http = "127.0.0.1:1"', "http has changed"),
        ('model = "none"', "set upstream"),
        ('model = "new"\nrefactor_model = "broken"', "broken is damaged"),
    ],
)
def test_settings_that_cannot_be_used_are_refused_by_name(reloading, config, words):
    async def scene(stage, reloader):
        stage.broken = "broken"
        assert words in await reloader.begin() and live_models(stage) == ["old"]

    reloading(scene, config)


def test_a_failure_is_reported_only_until_the_file_is_edited(reloading, tmp_path):
    async def scene(stage, reloader):
        assert await reloader.begin() == reloader.error is not None
        (tmp_path / "config.toml").write_text('model = "old"')
        assert reloader.error is None

    reloading(scene, "model = ")


def test_a_daemon_that_is_stopping_loads_nothing(reloading):
    async def scene(stage, reloader):
        stage.router.refusal = "the daemon is stopping"
        assert "is stopping" in await reloader.begin() and len(stage.workers) == 1

    reloading(scene)


def test_flags_still_come_first(reloading):
    async def scene(stage, reloader):
        assert await reloader.begin() is None and stage.workers[-1].load.dtype == "float16"

    reloading(scene, 'model = "new"\ndtype = "float32"', dtype="float16")


def test_a_real_daemon_says_that_its_file_has_changed_and_reloads_on_a_command_or_a_signal(tmp_path, tiny_model):
    def name_model(name):
        shutil.copytree(tiny_model, tmp_path / name)
        (tmp_path / "config.toml").write_text(f'model = "{name}"')

    async def swap(ada, bo, cy):
        assert (await ada.hello()).model == str(tmp_path / "first")
        with pytest.raises(DaemonError, match="only its owner can reload"):
            await bo.reload()
        command = asyncio.create_task(asyncio.to_thread(team.run, "reload"))
        while not command.done():
            await asyncio.gather(*(collect(client, request(max_tokens=20)) for client in (ada, bo, cy)))
        assert command.result().returncode == 0 and f"serves {tmp_path / 'second'}" in command.result().stderr
        assert (await ada.hello()).model == str(tmp_path / "second")

    name_model("first")
    with closing(Team(tmp_path, **SCRIPTED)) as team:
        [first] = team.wait_for_workers()
        name_model("second")
        report = team.report()
        assert "config.toml has changed; `kogd reload`" in describe_status(report)
        assert _judge(report, "").outcome == "note"
        team.together(swap)
        assert not team.report().config_changed and team.metric("kogd_errors_total") == 0
        eventually(lambda: has_ended(first.pid))

        name_model("third")
        team.serving.send_signal(signal.SIGHUP)
        eventually(lambda: team.report().model == str(tmp_path / "third"))

"""`kogd refactor --retries`: refused answers and failing checks go back to the model."""

import asyncio
import json
import signal
import sys

import pytest

from kogd_comm.wire.client import DaemonError
from kogd_comm.wire.messages import Failed
from kogd_lsp.refactor.rewrite import model as model_module
from tests.lsp.refactor.harness import PATIENCE_S, code_in, fenced, start_command

OLD = "def f():\n    return 1\n"
TWO = OLD + "\n\ndef g():\n    return 1\n"
WANTS_333 = 'grep -q 333 a.py || { echo "got $(tail -n1 a.py | tr -dc 0-9)"; false; }'
NO_22 = "! grep -q 22 a.py"


@pytest.fixture
def file(project):
    (project / "a.py").write_text(OLD)
    return project / "a.py"


def answers(model, *numbers):
    """Numbers of different lengths spare a test the wait that keeps caches from confusing two versions of a file."""
    left = iter(numbers)
    model.says = lambda code: fenced(code.replace("1", str(next(left))))


def last_turn(chat):
    return chat.turns[-1]["content"]


def test_a_refused_answer_goes_back_with_the_reason(refactor, file, model):
    answers(model, "(", "...\n    # rest unchanged", 2)
    result = refactor("a.py", "return 2", "--retries", 2, "--write")
    assert (result.status, file.read_text()) == (0, OLD.replace("1", "2"))
    first, second, third = model.chats
    assert [turn["role"] for turn in second.turns] == ["system", "user", "assistant", "user"]
    assert second.turns[:2] == first.turns and "return (" in second.turns[2]["content"]
    assert "does not parse" in last_turn(second) and "placeholder" in last_turn(third)
    assert [chat.temperature > 0 for chat in model.chats] == [False, False, True]


@pytest.mark.parametrize(("options", "asked"), [((), 1), (("--retries", 0), 1), (("--retries", 2), 3)])
def test_retries_are_counted(refactor, file, model, options, asked):
    model.replaces("1", "(")
    result = refactor("a.py", "x", "--write", *options)
    assert (result.status, len(model.chats), file.read_text()) == (1, asked, OLD)


def test_a_short_context_gets_the_reason_without_the_old_answer(refactor, file, model):
    model.context_bytes = 1000
    answers(model, "(" + " 1," * 150, 2)
    assert refactor("a.py", "x", "--retries", 1).status == 0
    assert len(model.chats[1].turns) == 2 and "does not parse" in last_turn(model.chats[1])


def test_a_check_that_fails_at_the_start_is_the_task(refactor, file, model):
    answers(model, 22, 333)
    result = refactor("a.py", "mend it", "--write", "--check", WANTS_333, "--retries", 3)
    assert (result.status, file.read_text()) == (0, OLD.replace("1", "333"))
    assert [last_turn(chat).count(f"got {number}") for chat, number in zip(model.chats, (1, 22), strict=True)] == [1, 1]
    assert result.diff.count(b"diff --git") == 1 and b"-    return 1\n+    return 333\n" in result.diff
    assert "got 22\n" in result.said and "the check passes" in result.said
    assert (refactor("--undo").status, file.read_text()) == (0, OLD)
    assert "no refactor to undo" in refactor("--undo").error


@pytest.mark.parametrize(("check", "numbers"), [(WANTS_333, (22, 4444)), (WANTS_333, (1, 1)), (NO_22, (22, 1))])
def test_a_check_that_never_passes_leaves_every_file_as_it_was(refactor, project, file, model, check, numbers):
    answers(model, *numbers)
    result = refactor("a.py", "x", "--write", "--check", check, "--retries", 1)
    assert (result.status, result.diff, len(model.chats)) == (1, b"", 2)
    assert "no answer made the check pass" in result.said.splitlines()[-1]
    assert (list(project.iterdir()), file.read_text()) == ([file], OLD)
    assert "no refactor to undo" in refactor("--undo").error


def test_a_command_that_does_not_exist_is_no_task(refactor, file, model):
    result = refactor("a.py", "x", "--write", "--check", "no-such-check", "--retries", 1)
    assert (result.status, model.chats) == (1, []) and "cannot run it" in result.said


@pytest.mark.parametrize(
    ("printed", "retried"),
    [("a.py:6:12: too large", ["g"]), ("assert g() == 1", ["g"]), ("a.py:4: odd", ["f", "g"]), ("no", ["f", "g", "h"])],
)
def test_only_the_answers_that_the_check_points_at_are_asked_for_again(refactor, project, model, printed, retried):
    (project / "a.py").write_text(TWO)
    (project / "b.py").write_text(OLD.replace("f()", "h()"))
    answers(model, 55, 22, 66, 777, 777, 777)
    check = f"{NO_22} || {{ echo '{printed}'; false; }}"
    result = json.loads(refactor(".", "x", "--write", "--check", check, "--retries", 1, "--json").diff)
    assert [each["name"] for each in result["targets"] if each["attempts"] == 2] == retried
    assert [code_in(chat)[4] for chat in model.chats[3:]] == retried
    assert ("return 55" in (project / "a.py").read_text()) == ("f" not in retried) and result["written"]


def test_good_answers_are_not_asked_for_again_when_the_check_points_at_a_refused_one(refactor, file, model):
    file.write_text(TWO.replace("def g():", "def g():\n    pass"))
    model.says = lambda code: fenced(code.replace("1", "(" if "pass" in code else "22"))
    result = refactor("a.py", "x", "--write", "--check", "echo a.py:6:5: needless; false", "--retries", 1)
    assert (result.status, [code_in(chat)[4] for chat in model.chats]) == (1, ["f", "g", "g"])


def test_a_preview_runs_none_of_the_models_code_and_write_goes_on_from_it(refactor, file, model):
    answers(model, 22, 333)
    arguments = "a.py", "x", "--check", WANTS_333, "--retries", 1
    preview = refactor(*arguments)
    assert b"+    return 22" in preview.diff and "got 22" not in preview.said
    assert (refactor(*arguments, "--write").status, file.read_text()) == (0, OLD.replace("1", "333"))
    assert len(model.chats) == 2 and "return 22" in model.chats[1].turns[2]["content"]


def test_interactive_asks_only_about_the_new_answers(refactor, file, model):
    file.write_text(TWO)
    answers(model, 55, 22, 777)
    check = f"{NO_22} || {{ echo 'g is wrong'; false; }}"
    result = refactor("a.py", "x", "--interactive", "--check", check, "--retries", 1, typed="y\ny\ny\n")
    assert (result.status, result.said.count("Apply to a.py:1 f"), result.said.count("Apply to a.py:5 g")) == (0, 1, 2)


def test_pythons_bytecode_cache_tells_two_attempts_of_one_size_apart(refactor, file, model, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    answers(model, 22, 33)
    check = f"{sys.executable} -S -c 'import a; assert a.f() == 33'"
    assert refactor("a.py", "x", "--write", "--check", check, "--retries", 1).status == 0


def test_a_retry_stops_at_a_file_that_could_not_be_restored(refactor, file, model):
    answers(model, 22, 333)
    check = f"{NO_22} || {{ mv a.py a; ln -s a a.py; false; }}"
    result = refactor("a.py", "x", "--write", "--check", check, "--retries", 1)
    assert (result.status, len(model.chats)) == (1, 1) and "the originals are in" in result.said


def test_a_daemon_that_fails_during_a_retry(refactor, file, model):
    model.says = lambda code: Failed(error="the worker died") if model.chats[1:] else code.replace("1", "22")
    result = refactor("a.py", "x", "--write", "--check", NO_22, "--retries", 1)
    assert result.said.endswith("the worker died; every file is as it was\n") and file.read_text() == OLD


def test_ctrl_c_during_a_retry(project, file, model):
    def says(code):
        if not model.chats[1:]:
            return code.replace("1", "22")
        model.reason = None
        process.send_signal(signal.SIGINT)
        return ""

    model.says = says
    process = start_command(project, "a.py", "x", "--write", "--check", NO_22, "--retries", "1")
    diff, said = process.communicate(timeout=PATIENCE_S)
    assert (process.returncode, diff, file.read_text()) == (130, b"", OLD)
    assert said.endswith(b"of the answers\nkogd: interrupted; every file is as it was\n")


def test_a_checks_output_is_bounded_text_and_never_a_command(refactor, project, file, model):
    (project / "said.txt").write_text("$(touch ran) `touch ran`; a.py:2:1: \x1b[31m; touch ran\0\n")
    answers(model, 333)
    check = "grep -q 333 a.py || { cat said.txt; seq 100000; echo the end; false; }"
    assert refactor("a.py", "x", "--write", "--check", check, "--retries", 0).status == 0
    prompt = last_turn(model.chats[0])
    assert "$(touch ran) `touch ran`; a.py:2:1: ; touch ran\n1\n" in prompt and prompt.endswith("100000\nthe end")
    assert len(prompt) < 2000 and not (project / "ran").exists()


def test_eight_targets_go_at_a_time_and_the_order_of_the_answers_has_no_effect(refactor, project, model, monkeypatch):
    for number in range(20):
        (project / f"m{number:02}.py").write_text(TWO)
    request_answer, open_tasks, counts = model_module.request_answer, [], []
    has_eight, has_others = asyncio.Event(), asyncio.Event()

    async def answer_the_first_late(client, task, *rest):
        open_tasks.append(task)
        counts.append(len(open_tasks))
        is_first = len(counts) == 1
        for event, is_due in ((has_eight, len(open_tasks) == 8), (has_others, len(counts) == 20)):
            if is_due:
                event.set()
        await asyncio.wait_for((has_others if is_first else has_eight).wait(), PATIENCE_S)
        answer = await request_answer(client, task, *rest)
        open_tasks.remove(task)
        return answer

    monkeypatch.setattr(model_module, "request_answer", answer_the_first_late)
    model.replaces("1", "2")
    targets = json.loads(refactor(".", "x", "--json").diff)["targets"]
    assert max(counts) == 8
    assert [(each["file"], each["name"], each["result"]) for each in targets] == [
        (f"m{number:02}.py", name, "changed") for number in range(20) for name in "fg"
    ]


@pytest.mark.parametrize("code", ["busy", "unavailable"])
def test_a_server_that_takes_one_request_at_a_time_gets_them_so(refactor, project, model, monkeypatch, code):
    for number in range(10):
        (project / f"m{number}.py").write_text(TWO)
    request_answer, serving, turned_away = model_module.request_answer, asyncio.Lock(), []

    async def answer_one_at_a_time(client, task, *rest):
        if serving.locked():
            turned_away.append(task)
            raise DaemonError("the upstream is overloaded", code)
        async with serving:
            while not turned_away:
                await asyncio.sleep(0)
            return await request_answer(client, task, *rest)

    monkeypatch.setattr(model_module, "request_answer", answer_one_at_a_time)
    model.replaces("1", "2")
    result = refactor(".", "x")
    assert (result.status, result.diff.count(b"+    return 2"), len(model.chats)) == (0, 20, 20)
    assert len(turned_away) < 8


def test_a_server_that_fails_alone_too_ends_the_run(refactor, project, model):
    (project / "a.py").write_text("\n\n".join(OLD.replace("f()", f"f{number}()") for number in range(30)))
    model.says = Failed(error="the upstream gave no answer", code="unavailable")
    assert "gave no answer; no file was changed" in refactor("a.py", "x", "--write").error
    assert len(model.chats) == 8 + 1

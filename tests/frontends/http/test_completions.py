"""/v1/completions, /infill and the small routes, against a scripted service."""

import dataclasses
import itertools
import time

import openai
import pytest

from kogd.frontends.http.bodies import NEUTRAL_VALUES
from kogd.frontends.http.infill_limits import LineLimits
from kogd.prompts.requests import Continue
from kogd.prompts.sampling_defaults import MODEL_SAMPLING_FIELDS
from kogd.prompts.stops import StopStrings
from kogd_comm.wire.messages import Complete, ContextFile, Failed
from tests.daemon.harness import ROOT, eventually
from tests.frontends.http.llama_vim import COMPLETION, WARM_UP
from tests.frontends.http.scripted import CODER, HANG, TALKER, events_of, raw_post, refusal

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # openai's view of /v1/completions
COMPLETIONS = "/v1/completions"
VALID = {
    COMPLETIONS: {"prompt": "x"},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "x"}]},
    "/infill": {"input_prefix": "x", "input_suffix": ""},
    "/completion": {"prompt": "x"},
}
HONOURED = {"/v1/chat/completions": {"chat_template_kwargs"}, "/infill": {"n_cmpl"}, "/completion": {"n_cmpl"}}


def test_a_raw_prompt_continues_with_vllms_defaults(server, api):
    reply = api.completions.create(model=CODER.name, prompt="<|fim_prefix|>x")
    assert (reply.object, reply.model, reply.choices[0].text) == ("text_completion", CODER.name, "ab")
    assert reply.choices[0].finish_reason == "stop"
    usage = reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (30, 2, 32)
    assert usage.prompt_tokens_details.cached_tokens == 10
    request = server.service.jobs[0].request
    assert request == Continue(
        prompt="<|fim_prefix|>x", max_tokens=16, temperature=1.0, seed=request.seed, left_to_model=MODEL_SAMPLING_FIELDS
    )


@pytest.mark.parametrize(("mark", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_suffix_asks_for_the_text_at_a_cursor(server, api, mark, line_end):
    before, after = f"{mark}import os{line_end}\tprint(é", f"){line_end}"
    api.completions.create(model="", prompt=before, suffix=after, seed=7, top_p=0.5, extra_body={"top_k": -1})
    sampling = {"max_tokens": 512, "temperature": 0.0, "top_p": 0.5, "seed": 7}
    expected = Complete(path="", prefix=("import os\n",), typed="\tprint(é", suffix=")\n", **sampling)
    assert server.service.jobs[0].request == expected


def test_infill_is_refused_where_the_model_cannot_even_if_that_is_learnt_late(server):
    def load():
        server.service.served = [dataclasses.replace(CODER, infills=False)]

    for stream in (False, True):
        server.service.served, server.service.script = [dataclasses.replace(CODER, infills=None)], [load, "a", HANG]
        assert refusal(server.post(COMPLETIONS, prompt="x", suffix="y", stream=stream), 400)["param"] == "suffix"
    assert [job.end for job in server.service.jobs] == ["cancelled", "cancelled"]
    assert "cannot infill" in refusal(server.post("/infill", **COMPLETION), 501)["message"]
    assert len(server.service.jobs) == 2
    server.service.script = ["a"]
    assert server.post(COMPLETIONS, prompt="x", suffix="").status_code == 200


def test_lists_of_prompts_and_n_give_a_choice_each(server, api):
    reply = api.completions.create(model="", prompt=[[1, 2], [3]], n=2, seed=5, max_tokens=1)
    asked = [(job.request.prompt, job.request.seed) for job in server.service.jobs]
    assert asked == [((1, 2), 5), ((1, 2), 6), ((3,), 5), ((3,), 6)]
    assert [(choice.index, choice.finish_reason) for choice in reply.choices] == [(i, "length") for i in range(4)]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (60, 4)
    assert refusal(server.post(COMPLETIONS, prompt=["x"] * 9, n=2), 400)["param"] == "prompt"


def test_choices_from_two_models_are_never_one_reply(server):
    def answer_the_first_upstream():
        for job in server.service.jobs:
            job.upstream_model = "other"

    server.service.script = [answer_the_first_upstream, "a"]
    assert "another" in refusal(server.post(COMPLETIONS, prompt="x", n=2), 503)["message"]


def test_an_absent_seed_is_random(server):
    for fields in ({}, {}, {"seed": -1}, {"seed": None}):
        server.post(COMPLETIONS, prompt="x", **fields)
    assert len({job.request.seed for job in server.service.jobs}) == 4


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_across_chunks_ends_the_work_at_that_token(server, api, stream):
    server.service.script = ["one E", "N", "o E", "ND two", "three"]
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    reply = api.completions.create(model="", prompt="x", stop=["", "END"], **options)
    events = list(reply) if stream else [reply]
    choices = [choice for event in events for choice in event.choices]
    assert "".join(choice.text for choice in choices) == "one ENo "
    assert [choice.finish_reason for choice in choices] == [None] * (len(choices) - 1) + ["stop"]
    assert events[-1].usage.completion_tokens == 4 and server.service.jobs[0].end == "cancelled"


def splits(text):
    for first, second in itertools.combinations_with_replacement(range(len(text) + 1), 2):
        yield [text[:first], text[first:second], text[second:]]


@pytest.mark.parametrize(
    ("text", "stops", "kept"),
    [("xaaab!", ["aab"], "xa"), ("abc", ["abc", "b"], "a"), ("abc", ["c", "bc"], "a"), ("é\n\n", ["\n\n\n"], "é\n\n")],
)
def test_stop_strings_ignore_chunk_borders(text, stops, kept):
    for chunks in splits(text):
        cutter = StopStrings(stops)
        assert "".join(cutter.push(chunk) for chunk in chunks if not cutter.found) + cutter.flush() == kept


@pytest.mark.parametrize(("text", "kept"), [("a\n  b\n\n\t\tc\n \n d", "a\n  b\n\n\t\tc"), ("a\n  b\n ", "a\n  b\n ")])
def test_the_indent_limit_ignores_chunk_borders(text, kept):
    for chunks in splits(text):
        cutter = LineLimits(min_indent=2)
        assert "".join(cutter.push(chunk) for chunk in chunks if not cutter.is_reached) + cutter.flush() == kept


def test_text_is_streamed_as_it_comes(server, api):
    server.service.script = ["a", HANG]
    stream = api.completions.create(model="", prompt="x", stream=True)
    assert next(stream).choices[0].text == "a"
    server.play(server.service.jobs[0], "b")
    assert [(event.choices[0].text, event.choices[0].finish_reason) for event in stream] == [("b", None), ("", "stop")]


@pytest.mark.parametrize(
    ("name", "completes", "chats"),
    [(None, CODER, TALKER), ("gpt-4o", CODER, TALKER), ("coder-1.5b", CODER, CODER), (TALKER.name, TALKER, TALKER)],
)
def test_the_model_field_picks_a_model_and_the_reply_names_it(server, name, completes, chats):
    for path, model in ((COMPLETIONS, completes), ("/v1/chat/completions", chats)):
        assert server.post(path, model=name, **VALID[path]).json()["model"] == model.name
        assert server.service.jobs[-1].request.purpose == model.purpose


def test_a_refactoring_model_that_is_not_chosen_yet_is_not_offered(server, api):
    server.service.served = [CODER, dataclasses.replace(TALKER, name="auto")]
    assert [model.id for model in api.models.list()] == [CODER.name]
    assert api.completions.create(model="auto", prompt="x", suffix="y").model == CODER.name


@pytest.mark.parametrize("path", VALID)
def test_what_we_lack_is_refused_by_name_unless_it_is_neutral(server, path):
    for name in {*NEUTRAL_VALUES, "logprobs"} - HONOURED.get(path, set()):
        error = refusal(server.post(path, **VALID[path], **{name: True if name == "logprobs" else 7}), 400)
        assert (error["param"], error["code"]) == (name, "unsupported_parameter") and name in error["message"]
    assert not server.service.jobs
    neutral = {"frequency_penalty": 0.0, "repetition_penalty": 1, "logit_bias": {}, "echo": False, "logprobs": None}
    assert server.post(path, **VALID[path], **neutral, n=1, user="ann", unheard_of=[1]).status_code == 200


def test_the_manual_lists_every_field_that_we_lack():
    manual = (ROOT / "docs/reference/http.md").read_text()
    assert [name for name in NEUTRAL_VALUES if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": None}, "prompt"),
        ({"prompt": ""}, "prompt"),
        ({"prompt": [1, -2]}, "prompt"),
        ({"prompt": [1], "suffix": "y"}, "suffix"),
        ({"suffix": "y", "model": TALKER.name}, "suffix"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"temperature": "NaN"}, "temperature"),
        ({"top_p": -0.1}, "top_p"),
        ({"seed": 2**64}, "seed"),
        ({"stop": ["a", 1]}, "stop[1]"),
        ({"stop": "a" * 257}, "stop"),
        ({"logprobs": 0}, "logprobs"),
    ],
)
def test_a_wrong_value_is_named(server, fields, param):
    assert refusal(server.post(COMPLETIONS, **{"prompt": "x"} | fields), 400)["param"] == param


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", VALID)
def test_a_failure_before_the_first_byte_has_its_true_status(server, path, stream):
    for code, status in {"invalid": 400, "too_long": 400, "denied": 403, "busy": 429, "unavailable": 503}.items():
        server.service.script = [Failed(error="cause; cure", code=code)]
        assert refusal(server.post(path, **VALID[path], stream=stream), status)["message"] == "cause; cure"


def test_a_failure_in_mid_stream_is_an_error_event(server, api):
    server.service.script = ["a", Failed(error="the worker died", code="unavailable")]
    stream = api.completions.create(model="", prompt="x", stream=True)
    assert next(stream).choices[0].text == "a"
    with pytest.raises(openai.APIError, match="the worker died"):
        next(stream)
    refusal(server.post(COMPLETIONS, prompt="x"), 503)


@pytest.mark.parametrize("script", [[HANG], ["a", HANG]])
@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_cancels_every_choice(server, stream, script):
    server.service.script = script
    with server.raw(raw_post(prompt="x", n=2, stream=stream)):
        eventually(lambda: len(server.service.jobs) == 2)
        assert [job.end for job in server.service.jobs] == [None, None]
    eventually(lambda: [job.end for job in server.service.jobs] == ["cancelled", "cancelled"])


def test_llama_vim_gets_its_fields_flattened(server):
    server.service.script = ["sum(", "items)\n", "\n", "print", "()"]
    response = server.post("/infill", **COMPLETION)
    assert '"content":"' in response.text  # llama.vim drops a reply without these very characters
    prompt = {"n": 20, "ms": 10.0, "per_token_ms": 0.5, "per_second": 2000.0}
    predicted = {"n": 4, "ms": 4.0, "per_token_ms": 1.333, "per_second": 750.0}
    assert response.json() == {
        "content": "sum(items)",
        "truncated": False,
        "tokens_cached": 34,
        **{f"timings/prompt_{name}": figure for name, figure in prompt.items()},
        **{f"timings/predicted_{name}": figure for name, figure in predicted.items()},
    }
    request = server.service.jobs[0].request
    assert (request.prefix, request.typed) == ((COMPLETION["input_prefix"],), COMPLETION["prompt"])
    assert request.files == (ContextFile("helpers.py", COMPLETION["input_extra"][0]["text"]),)
    assert (request.max_tokens, request.temperature, request.priority) == (128, 0, "interactive")


def test_llama_vims_warm_up_only_fills_the_cache(server):
    assert server.post("/infill", **WARM_UP).json() == {}
    request = server.service.jobs[0].request
    assert (request.max_tokens, request.priority, len(request.files)) == (0, "speculative", 1)


@pytest.mark.parametrize("path", VALID)
def test_a_top_p_of_zero_keeps_only_the_likeliest_token(server, path):
    assert server.post(path, **VALID[path] | {"top_p": 0}).status_code == 200
    assert (server.service.jobs[0].request.top_k, server.service.jobs[0].request.top_p) == (1, 1)


def test_an_infill_takes_llama_cpps_other_spellings(server):
    fields = {"temperature": -1, "top_k": -5, "seed": 2**32 - 1, "max_completion_tokens": 7, "max_tokens": 9}
    for _ in range(2):
        server.post("/infill", input_prefix="x", input_suffix="", **fields)
    first, second = (job.request for job in server.service.jobs)
    assert (first.temperature, first.top_k, first.max_tokens) == (0, 0, 7) and first.seed != second.seed


def test_the_time_limit_ends_an_infill_at_a_line_end(server):
    server.service.script = ["a", lambda: time.sleep(0.01), "b", "c\nd", "e"]
    reply = server.post("/infill", **VALID["/infill"], t_max_predict_ms=1).json()
    assert (reply["content"], reply["stop_type"], reply["tokens_predicted"]) == ("abc", "limit", 3)


def test_an_infill_streams(server):
    server.service.script = ["a", "b;c"]
    events = events_of(server.post("/infill", **VALID["/infill"], stream=True, stop=[";"]))
    assert [(event["content"], event["stop"]) for event in events] == [("a", False), ("b", False), ("", True)]
    assert (events[-1]["stop_type"], events[-1]["stopping_word"]) == ("word", ";")


def test_models_metrics_and_wrong_routes(server, api):
    assert [(model.id, model.max_model_len) for model in api.models.list()] == [(CODER.name, 4096), (TALKER.name, 8192)]
    assert api.models.retrieve(TALKER.name).id == TALKER.name
    assert server.client.get("/metrics").text == "kogd_requests_total 3\n"
    refusal(server.client.get("/v2/completions"), 404)
    assert "POST" in refusal(server.client.get(COMPLETIONS), 405)["message"]


@pytest.mark.parametrize(
    ("state", "status", "word"),
    [("ready", 200, "ok"), ("unloaded", 200, "ok"), ("loading", 503, "loading"), ("failed", 503, "failed")],
)
def test_health_tells_the_truth(server, state, status, word):
    server.service.state = state
    response = server.client.get("/health")
    assert (response.status_code, response.json()) == (status, {"status": word})


def test_a_bug_is_logged_without_the_prompt(server, caplog):
    def fail():
        raise ValueError("secret_source")

    server.service.script = [fail]
    assert "secret_source" not in refusal(server.post(COMPLETIONS, prompt="secret_source"), 500)["message"]
    assert "ValueError" in caplog.text and "secret_source" not in caplog.text

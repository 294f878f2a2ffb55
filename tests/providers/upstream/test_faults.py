"""Each way in which an upstream server fails gets its own line, and never looks like a clean stop."""

import socket

import pytest

from kogd.errors import RequestError
from tests.providers.upstream.asking import ask, collect, complete, using, welcome
from tests.providers.upstream.mock_server import CUT, END, PING, STALL, MockUpstream, Refusal

KEY = "sk-very-secret"


def check_error(error, words, code="unavailable"):
    assert words in str(error)
    assert error.code == code
    assert str(error).isprintable()
    assert KEY not in str(error)
    assert len(str(error)) < 400


def says(status, message):
    return Refusal(status, {"error": {"message": message}})


FAULTS = {
    "401": (says(401, f"bad key {KEY}"), "refused the key", "unavailable"),
    "404": (Refusal(404, "<html>"), "has no /completions", "unavailable"),
    "vLLM's unknown model": (says(404, "The model `m` does not exist."), "has no model", "unavailable"),
    "Ollama's unknown model": (Refusal(404, {"error": "model 'm' not found"}), "upstream_model", "unavailable"),
    "slow": (says(504, "The request took too long"), "HTTP 504", "unavailable"),
    "too long": (says(400, "This model's maximum context length is 2048 tokens"), "2048 tokens", "too_long"),
    "suffix": (says(400, "suffix is not currently supported"), "upstream_suffix", "invalid"),
    "429": (says(429, "too many tokens a minute"), "HTTP 429", "busy"),
    "500": (says(500, f"no\n\x1b[2Jmemory {KEY}" + "x" * 999), "HTTP 500 (no [2Jmemory", "unavailable"),
    "a huge 502": (Refusal(502, "[" * 3_000_000), "HTTP 502", "unavailable"),
    "not a stream": (Refusal(200, {"choices": []}), "not a stream of events", "unavailable"),
    "not JSON": ([b"data: \xff{\n\n"], "no completion", "unavailable"),
    "other JSON": ([{"choices": 3}], "no completion", "unavailable"),
    "endless line": ([b"data: " + b"x" * 1_200_000, STALL], "event of over", "unavailable"),
    "endless answer": (["x" * 500_000] * 5, "wrote over", "unavailable"),
    "cut": (["x", CUT], "broke off", "unavailable"),
    "ended early": (["x", END], "broke off", "unavailable"),
    "done with no reason": (["x", b"data: [DONE]\n\n", END], "broke off", "unavailable"),
    "error event": (["x", {"error": {"message": "out of memory"}}], "mid-answer (out of memory)", "unavailable"),
    "hangs up twice": (CUT, "is unreachable", "unavailable"),
    "DeepSeek's overload": (
        ["x", {"choices": [{"finish_reason": "insufficient_system_resource"}]}],
        "'insufficient_system_resource'",
        "unavailable",
    ),
    "aborted": (["x", {"choices": [{"finish_reason": "abort"}]}], "'abort'", "unavailable"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_and_the_next_request_works(mock, name):
    mock.script, words, code = FAULTS[name]

    async def twice(upstream):
        with pytest.raises(RequestError) as caught:
            await collect(upstream, complete())
        check_error(caught.value, words, code)
        mock.script = ["well"]
        assert (await collect(upstream, complete()))[0] == "well"

    using(mock.url, twice, key=KEY)


@pytest.mark.parametrize(
    ("script", "words"), [([STALL], "gave no answer"), (["x", STALL], "froze"), (["x", PING], "froze")]
)
def test_silence_times_out(mock, script, words):
    mock.script = script
    with pytest.raises(RequestError) as caught:
        ask(mock.url, complete(), timeout_s=1.5)
    check_error(caught.value, words)
    assert mock.calls[0].hung_up.wait(30)


def test_a_cut_after_the_finish_reason_loses_nothing(mock):
    mock.script = ["x", {"choices": [{"text": "y", "finish_reason": "stop"}]}, CUT]
    text, finished = ask(mock.url, complete())
    assert (text, finished.reason, finished.output_tokens) == ("xy", "stop", 2)


def test_a_connection_that_closes_as_the_request_leaves_is_replaced(mock):
    mock.script = lambda body: CUT if len(mock.calls) == 1 else ["well"]
    assert ask(mock.url, complete())[0] == "well"


@pytest.mark.parametrize("reason", ["repetition", "model_length"])
def test_an_answer_that_the_server_ends_early_is_not_whole(mock, reason):
    mock.finish_reason = reason
    assert ask(mock.url, complete())[1].reason == "length"


def test_unreachable():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(RequestError, match="is unreachable"):
            welcome(f"http://127.0.0.1:{closed.getsockname()[1]}/v1")


def test_welcome_names_what_is_wrong(mock):
    with pytest.raises(RequestError, match=r"has no /models.*ends in /v1"):
        welcome(mock.url.removesuffix("/v1"))
    with pytest.raises(RequestError, match="failed TLS"):
        welcome(mock.url.replace("http", "https"))
    mock.models = []
    with pytest.raises(RequestError, match="lists no models"):
        welcome(mock.url)
    mock.key = "another"
    with pytest.raises(RequestError, match="needs a key"):
        welcome(mock.url, model="m")


def test_the_key_goes_to_no_other_host(mock, monkeypatch):
    with MockUpstream() as other:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        mock.script = Refusal(307, headers=(("Location", f"{other.url}/completions"),))
        with pytest.raises(RequestError, match="redirects"):
            ask(mock.url, complete(), key=KEY)
        assert mock.calls[0].headers["Authorization"] == f"Bearer {KEY}"
        assert not other.calls

"""pocket-fim on a real llama.cpp server."""

import pytest

from kogd.errors import RequestError
from kogd.prompts.requests import Continue
from tests.daemon.harness import Kogd, free_port
from tests.providers.upstream.asking import ask, chat, complete, welcome
from tests.providers.upstream.real_servers import ABOVE, BELOW, check_sampling_fields, serving, write_gguf

KEY = "llama-key"
SETTINGS = {"key": KEY, "format": "qwen", "timeout_s": 120}


@pytest.fixture(scope="module")
def url(require_program, pocket_fim, tmp_path_factory):
    program, folder = require_program("llama-server"), tmp_path_factory.mktemp("llama")
    write_gguf(pocket_fim, folder / "pocket-fim.gguf")
    port = free_port()
    options = f"-m pocket-fim.gguf --host 127.0.0.1 --port {port} --api-key {KEY} -c 1024 -np 1 -t 1 -ngl 0"
    with serving([program, *options.split()], folder, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


def test_welcome_finds_the_model_and_its_context(url):
    greeting = welcome(url, **SETTINGS)
    assert (greeting.model, greeting.context_bytes) == ("pocket-fim.gguf", 768 * 3)


def test_it_infills_and_counts(url):
    request = complete(prefix=(), typed=ABOVE, suffix=BELOW, max_tokens=16)
    text, finished = ask(url, request, **SETTINGS)
    assert text.startswith(" contents = f.read")
    assert 0 < ask(url, request, **SETTINGS)[1].cached_tokens < finished.prompt_tokens


def test_any_seed_repeats_its_text(url):
    request = Continue(prompt="def", max_tokens=8, temperature=2.0, seed=2**32 - 1)
    assert ask(url, request, **SETTINGS)[0] == ask(url, request, **SETTINGS)[0]


def test_min_p_and_penalties_take_effect(url):
    check_sampling_fields(url, **SETTINGS)


def test_marker_text_does_not_become_a_control_token(url):
    def tokens(request):
        return ask(url, request, **SETTINGS)[1].prompt_tokens

    marker = "<|fim_middle|>"
    assert tokens(Continue(prompt=marker, max_tokens=1)) == 1
    assert tokens(complete(suffix=marker, max_tokens=1)) > tokens(complete(suffix="", max_tokens=1)) + 4
    assert tokens(chat(marker, max_tokens=1)) > tokens(chat("a", max_tokens=1)) + 4


def test_its_refusals_are_understood(url):
    with pytest.raises(RequestError, match="refused the key"):
        ask(url, complete(), key="wrong")
    with pytest.raises(RequestError, match="too long") as caught:
        ask(url, chat("1" * 2000), **SETTINGS)
    assert caught.value.code == "too_long"
    assert ask(url, complete(prefix=("1\n" * 2000,), max_tokens=2), **SETTINGS)[1].prompt_tokens < 1024


def test_kogd_complete_with_no_model_of_its_own(url, tmp_path):
    path = tmp_path / "a.py"
    path.write_text(ABOVE + BELOW)
    kogd = Kogd(
        tmp_path / "home", KOGD_MODEL="none", KOGD_UPSTREAM=url, KOGD_UPSTREAM_KEY=KEY, KOGD_UPSTREAM_FORMAT="qwen"
    )
    try:
        document = kogd.json("complete", f"{path}:3:8")["document"]
        assert document.startswith(ABOVE + " contents = f.read")
        assert document.endswith(")" + BELOW)
    finally:
        kogd.close()

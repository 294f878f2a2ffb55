"""pocket-fim on a real Ollama, under a chat template that has no place for a suffix, as qwen3-coder's has none."""

import hashlib
import json

import httpx
import pytest

from kogd.errors import RequestError
from kogd.prompts.requests import Continue, HttpChat
from kogd.providers.upstream.answers import AnswerDecoder
from kogd.providers.upstream.ollama import OllamaDetails, decode_event, described_model
from tests.daemon.harness import Kogd, free_port
from tests.providers.upstream.asking import ask, chat, complete, welcome
from tests.providers.upstream.real_servers import ABOVE, BELOW, check_sampling_fields, serving, write_gguf

TEMPLATE = """{{ range .Tools }}{{ .Function.Name }}{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}<tool_call>{{ .Function.Arguments }}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
SETTINGS = {"model": "pocket", "timeout_s": 120}  # the name tells nothing of the FIM format
CONTEXT_TOKENS = 2048  # the model's own
QUESTION = ({"role": "user", "content": "hello"},)
TOOLS = ({"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}},)


@pytest.fixture(scope="module")
def url(require_program, pocket_fim, tmp_path_factory):
    program, folder, host = require_program("ollama"), tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_port()}"
    write_gguf(pocket_fim, folder / "pocket-fim.gguf")
    weights = (folder / "pocket-fim.gguf").read_bytes()
    digest = f"sha256:{hashlib.sha256(weights).hexdigest()}"
    environment = {
        "HOME": str(folder),
        "OLLAMA_MODELS": str(folder / "models"),
        "OLLAMA_HOST": host,
        "OLLAMA_NO_CLOUD": "1",  # or it would ask its makers' site for a list of models
        "OLLAMA_CONTEXT_LENGTH": "256",  # what a request without `num_ctx` would get
    }
    model = {"model": "pocket", "files": {"pocket-fim.gguf": digest}, "template": TEMPLATE, "stream": False}
    with (
        serving([program, "serve"], folder, f"http://{host}/api/version", environment),
        httpx.Client(base_url=f"http://{host}/api", trust_env=False, verify=False, timeout=120) as api,
    ):
        api.post(f"/blobs/{digest}", content=weights).raise_for_status()
        api.post("/create", json=model | {"parameters": {"num_thread": 1}}).raise_for_status()
        yield f"http://{host}/v1"


def test_the_format_and_the_context_are_found(url):
    greeting = welcome(url, "refactor", **SETTINGS)
    assert (greeting.infills, greeting.context_bytes) == (True, CONTEXT_TOKENS * 3)
    with pytest.raises(RequestError, match="has no model 'other'"):
        ask(url, complete(), model="other")


@pytest.mark.parametrize("suffix_apart", [False, True])
def test_it_infills_without_the_chat_template(url, suffix_apart):
    request = complete(prefix=(), typed=ABOVE, suffix=BELOW, max_tokens=16)
    assert ask(url, request, **SETTINGS, suffix_apart=suffix_apart)[0].startswith(" contents = f.read")


def test_a_raw_prompt_is_only_its_own_tokens_and_a_seed_repeats(url):
    request = Continue(prompt="def", max_tokens=8, temperature=2.0, seed=2**32 - 1)
    text, finished = ask(url, request, **SETTINGS)
    assert (finished.prompt_tokens, finished.output_tokens, finished.reason) == (1, 8, "length")
    assert text == ask(url, request, **SETTINGS)[0]


def test_min_p_and_penalties_take_effect(url):
    check_sampling_fields(url, **SETTINGS)


def test_an_answer_that_it_stops_for_repeating_itself_is_cut_short(url):
    text, finished = ask(url, Continue(prompt='x = "' + "0" * 60, max_tokens=90), **SETTINGS)
    assert (set(text), finished.reason) == ({"0"}, "length") and finished.output_tokens < 90


def test_a_long_chat_is_read_whole_or_refused(url):
    def chat_of(digits):  # each is a token
        return chat(turns=({"role": "user", "content": "1" * digits}, *QUESTION), max_tokens=1)

    assert ask(url, chat_of(300), **SETTINGS)[1].prompt_tokens > 300
    with pytest.raises(RequestError, match="too long") as caught:
        ask(url, chat_of(CONTEXT_TOKENS), **SETTINGS)
    assert caught.value.code == "too_long"


def test_tools_and_past_calls_reach_its_template(url):
    def prompt_tokens(digits):
        call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": {"at": "1" * digits}}}
        turns = (*QUESTION, {"role": "assistant", "content": "", "tool_calls": [call]}, *QUESTION)
        request = HttpChat(turns=turns, tools=TOOLS, template_variables={"enable_thinking": False}, max_tokens=1)
        return ask(url, request, **SETTINGS)[1].prompt_tokens

    assert prompt_tokens(11) == prompt_tokens(1) + 10


def test_what_it_cannot_honour_is_named(url):
    for name, request in {
        "`tool_choice`": HttpChat(turns=QUESTION, tools=TOOLS, must_call_tool=True),
        "`chat_template_kwargs`": HttpChat(turns=QUESTION, template_variables={"style": "terse"}),
        "token ids": Continue(prompt=(1, 2)),
    }.items():
        with pytest.raises(RequestError, match=name):
            ask(url, request, **SETTINGS)


def test_kogd_complete_needs_only_its_address(url, tmp_path):
    (path := tmp_path / "a.py").write_text(ABOVE + BELOW)
    kogd = Kogd(tmp_path / "home", KOGD_MODEL="none", KOGD_UPSTREAM=url)
    try:
        assert kogd.json("complete", f"{path}:3:8")["document"].startswith(ABOVE + " contents = f.read")
    finally:
        kogd.close()


@pytest.mark.parametrize(
    ("parameters", "context_tokens"), [("", 16_384), ('stop "x"\nnum_ctx     65536', 65_536), ("num_ctx 999999", 2**18)]
)
def test_a_modelfiles_context_comes_before_ours(parameters, context_tokens):
    facts = {"general.architecture": "new", "new.context_length": 2**18}
    model = described_model("new:1b", OllamaDetails(facts, parameters, ["insert"]), None)
    assert (model.context_tokens, model.suffix_apart) == (context_tokens, True)


def test_its_thinking_and_calls_become_a_qwen_models_text():
    calls = [{"tool_calls": [{"function": {"name": "look", "arguments": {"at": at}}}]} for at in (1, 2)]
    answer = AnswerDecoder()
    events = [decode_event(json.dumps({"message": each}).encode()) for each in ({"thinking": "hm"}, *calls)]
    text = "".join(answer.push(event.choices[0]) for event in events) + answer.finish(is_whole=True)
    call = '<tool_call>\n{"name": "look", "arguments": {"at":%d}}\n</tool_call>'
    assert text == "<think>\nhm\n</think>\n\n" + call % 1 + call % 2

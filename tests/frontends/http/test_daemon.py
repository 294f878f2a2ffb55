"""Real clients against the real daemon: pocket-fim completes, and SmolLM2-135M-Instruct chats."""

import contextlib
import re

import httpx
import openai
import pytest
import tokenizers
from playwright.sync_api import expect

from tests.daemon.harness import PATIENCE_S, Kogd, eventually, free_port
from tests.frontends.http.clients import BODIES, ROUTES
from tests.frontends.http.llama_vim import COMPLETION, WARM_UP
from tests.frontends.http.scripted import refusal

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # openai's view of /v1/completions
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BEFORE, AFTER = COMPLETION["input_prefix"] + COMPLETION["prompt"], COMPLETION["input_suffix"]


class Daemon:
    def __init__(self, home, model, backend="torch"):
        self.kogd = Kogd(home, KOGD_BACKEND=backend)
        self.url = f"http://127.0.0.1:{free_port()}"
        self.token = self.kogd.run("keys", "token", "ann").stdout.strip()
        self.kogd.start("serve", "--model", model, "--refactor-model", CHAT_MODEL, "--http", self.url.split("//")[1])
        self.api = openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.token, max_retries=0, timeout=PATIENCE_S)
        headers = {"Authorization": f"Bearer {self.token}"}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE_S, trust_env=False)

    def is_healthy(self):
        with contextlib.suppress(httpx.ConnectError):
            return self.client.get("/health").status_code == 200

    def complete(self, **fields):
        return self.api.completions.create(**{"model": "pocket-fim", "temperature": 0, "max_tokens": 12} | fields)

    def close(self):
        self.api.close()
        self.client.close()
        self.kogd.close()


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, pocket_fim, backend):
    with contextlib.closing(Daemon(tmp_path_factory.mktemp("http-daemon"), pocket_fim, backend)) as daemon:
        eventually(daemon.is_healthy)
        yield daemon


def text_of(reply):
    return reply.choices[0].text


def test_the_model_reads_the_suffix(daemon):
    for name in ("name", "value"):
        assert name in text_of(daemon.complete(prompt="def ", suffix=f" ():\n    pass\n\n\n{name}()\n"))


def test_streamed_and_whole_replies_agree_and_the_cache_is_counted(daemon):
    fields = {"prompt": BEFORE, "suffix": AFTER}
    whole = daemon.complete(**fields)
    *events, last = daemon.complete(**fields, stream=True, stream_options={"include_usage": True})
    assert "".join(map(text_of, events)) == text_of(whole) != ""
    assert last.usage.total_tokens == whole.usage.total_tokens
    assert last.usage.prompt_tokens_details.cached_tokens >= last.usage.prompt_tokens - 1


def test_a_raw_prompt_is_exactly_its_tokens(daemon, pocket_fim):
    prompt = f"<|fim_prefix|>{BEFORE.rstrip()}<|fim_suffix|>{AFTER}<|fim_middle|>"
    ids = tokenizers.Tokenizer.from_file(str(pocket_fim / "tokenizer.json")).encode(prompt).ids
    from_text, from_ids = daemon.complete(prompt=prompt), daemon.complete(prompt=ids)
    assert text_of(from_text) == text_of(from_ids) != "" and from_text.usage.prompt_tokens == len(ids)


def test_seeds_repeat_and_stops_cut(daemon):
    def sample(**fields):
        return daemon.complete(prompt="import os\n\n\ndef", temperature=1, **fields)

    whole = sample(seed=1)
    assert text_of(whole) == text_of(sample(seed=1)) != text_of(sample(seed=2))
    assert (whole.choices[0].finish_reason, whole.usage.completion_tokens) == ("length", 12)
    stop = text_of(whole)[4:7]
    cut = sample(seed=1, stop=stop)
    assert (text_of(cut), cut.choices[0].finish_reason) == (text_of(whole).split(stop)[0], "stop")
    assert 0 < cut.usage.completion_tokens < 12 and cut.usage.prompt_tokens == whole.usage.prompt_tokens


def test_what_the_model_cannot_take_is_a_400(daemon):
    for stream in (False, True):
        response = daemon.client.post("/v1/completions", json={"prompt": "x = 1\n" * 2000, "stream": stream})
        assert refusal(response, 400)["code"] == "context_length_exceeded"
    refusal(daemon.client.post("/v1/completions", json={"prompt": [10**6]}), 400)
    assert "kogd_" in daemon.client.get("/metrics").text


def test_llama_vim_warms_the_cache_and_completes(daemon):
    assert daemon.client.post("/infill", json=WARM_UP).json() == {}
    fields = [*COMPLETION["response_fields"], "timings/cache_n"]
    reply = daemon.client.post("/infill", json=COMPLETION | {"response_fields": fields}).json()
    assert list(reply) == fields and reply["content"].startswith("result")
    assert reply["timings/cache_n"] > 10  # the other file, from the warm-up


@pytest.mark.parametrize("name", [name for name, body in BODIES.items() if "tools" not in body])  # SmolLM2 takes none
def test_other_peoples_clients_are_served(daemon, name):
    body = BODIES[name]
    response = daemon.client.post(ROUTES[name], json=body | {"n_predict": min(body.get("n_predict", 4), 4), "seed": 1})
    assert response.status_code == 200 and '"error"' not in response.text
    assert bool(re.search(r'"(content|text)":"[^"]', response.text)) == ("warm" not in name)


@pytest.mark.parametrize(
    "change", [{"repetition_penalty": 2}, {"presence_penalty": -2}, {"frequency_penalty": -2}], ids=str
)
def test_each_penalty_reaches_the_model(daemon, change):
    fields = {"prompt": "import os\nimport sys\n", "max_tokens": 24}
    assert text_of(daemon.complete(**fields, extra_body=change)) != text_of(daemon.complete(**fields))


def test_min_p_reaches_the_model(daemon):
    narrowed = daemon.complete(prompt="def", temperature=5, extra_body={"min_p": 1})
    assert text_of(narrowed) == text_of(daemon.complete(prompt="def"))


def test_a_chat(daemon):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    reply = daemon.api.chat.completions.create(model="any", messages=question, temperature=0, max_tokens=9)
    assert reply.model == CHAT_MODEL and "Paris" in reply.choices[0].message.content


def test_the_playground_completes(daemon, page):
    page.goto(daemon.url)
    page.get_by_label("Length").select_option("line")
    page.get_by_label("Token", exact=True).fill(daemon.token)
    page.get_by_role("button", name="Use token").click()
    expect(page.locator("#sign-in")).to_be_hidden()
    page.get_by_label("Code").fill(BEFORE)
    expect(page.get_by_role("status")).to_have_text("Press Tab to accept.")
    expect(page.locator("#ghost")).to_contain_text("result")

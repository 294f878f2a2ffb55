"""pocket-fim on a real llama.cpp server."""

import json
import socket
import subprocess

import httpx
import pytest

from kogd.errors import RequestError
from kogd.prompts.requests import Continue
from tests.daemon.harness import Kogd, eventually
from tests.providers.upstream.asking import ask, chat, complete, welcome

KEY = "llama-key"
SETTINGS = {"key": KEY, "format": "qwen", "timeout_s": 120}
# Only the code below the cursor tells the name that this line must assign.
ABOVE, BELOW = "def read(path):\n    with open(path) as f:\n       ", "\n    return contents\n"


def write_gguf(folder, path):
    import gguf
    import safetensors.torch

    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "qwen2")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_parameters"]["rope_theta"])

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    control = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | control
    names = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(names)
    writer.add_token_types([gguf.TokenType.CONTROL if name in control else gguf.TokenType.NORMAL for name in names])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)

    renamed = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, config["num_hidden_layers"])
    for shard in folder.glob("*.safetensors"):
        for name, tensor in safetensors.torch.load_file(shard).items():
            writer.add_tensor(renamed.get_name(name, try_suffixes=(".weight", ".bias")), tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def url(require_program, pocket_fim, tmp_path_factory):
    program, folder = require_program("llama-server"), tmp_path_factory.mktemp("llama")
    write_gguf(pocket_fim, folder / "pocket-fim.gguf")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    options = f"-m pocket-fim.gguf --host 127.0.0.1 --port {port} --api-key {KEY} -c 1024 -np 1 -t 1 -ngl 0"
    log = folder / "log"

    def is_ready():
        assert server.poll() is None, log.read_text()
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False

    with (
        log.open("w") as output,
        subprocess.Popen([program, *options.split()], cwd=folder, stdout=output, stderr=output) as server,
    ):
        try:
            eventually(is_ready)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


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

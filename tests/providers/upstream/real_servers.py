"""What the tests of real upstream servers share: pocket-fim as a GGUF file, and a server's process."""

import contextlib
import json
import subprocess

import httpx
import psutil

from kogd.prompts.requests import Continue
from tests.daemon.harness import eventually
from tests.providers.upstream.asking import ask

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


@contextlib.contextmanager
def serving(command, folder, health_url, environment=None):
    log = folder / "log"

    def is_ready():
        assert server.poll() is None, log.read_text()
        try:
            return httpx.get(health_url, trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False

    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            eventually(is_ready)
            yield
        finally:
            children = psutil.Process(server.pid).children(recursive=True) if server.poll() is None else []
            for process in (server, *children):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def check_sampling_fields(url, **settings):
    def text(**fields):
        return ask(url, Continue(prompt="import os\nimport sys\n", max_tokens=12, **fields), **settings)[0]

    greedy = text()
    assert text(temperature=5, min_p=1) == greedy != text(temperature=5)
    assert greedy not in (text(repetition_penalty=2), text(frequency_penalty=-2))

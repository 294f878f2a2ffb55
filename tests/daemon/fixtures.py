"""Small models and running daemons, for every test folder. Slow imports wait until a test needs them."""

import functools
import json
from pathlib import Path

import pytest

from kogd.prompts.formats import FORMATS
from tests.daemon.harness import ROOT, Kogd


@pytest.fixture(scope="session")
def real_source():
    return "".join(path.read_text() for path in sorted((ROOT / "kogd").rglob("*.py")))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, real_source):
    """Random weights with Qwen's markers. It repeats its last token for ever, so a request lasts as long as asked."""
    import numpy as np
    import safetensors.numpy
    import tokenizers

    folder = tmp_path_factory.mktemp("tiny-model")
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([real_source], vocab_size=600, show_progress=False)
    tokenizer.add_tokens(list(FORMATS["qwen"].stops))
    tokenizer.save(str(folder / "tokenizer.json"))

    hidden, rows = 64, 640
    random = np.random.default_rng(0)
    weights = {"model.embed_tokens.weight": random.normal(size=(rows, hidden)), "model.norm.weight": np.ones(hidden)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        weights[f"model.layers.0.{name}.weight"] = np.ones(hidden)
    for name in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"):
        weights[f"model.layers.0.{name}_proj.weight"] = random.normal(scale=0.01, size=(hidden, hidden))
    weights = {name: tensor.astype(np.float32) for name, tensor in weights.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    config = {
        "model_type": "llama",
        "hidden_size": hidden,
        "intermediate_size": hidden,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "vocab_size": rows,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="session")
def sentencepiece_folder(tmp_path_factory, real_source):
    from tests.daemon.small_models import write_sentencepiece

    return write_sentencepiece(tmp_path_factory.mktemp("sentencepiece"), real_source, "legacy")


@pytest.fixture(scope="session")
def metaspace_folder(tmp_path_factory, real_source):
    from tests.daemon.small_models import write_sentencepiece

    return write_sentencepiece(tmp_path_factory.mktemp("metaspace"), real_source, "metaspace")


@pytest.fixture(scope="session")
def smollm2_tokenizer_folder():
    import huggingface_hub

    for name in ("generation_config.json", "tokenizer_config.json", "tokenizer.json"):
        path = huggingface_hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)
    return Path(path).parent


@pytest.fixture
def kogd(tmp_path):
    """A home with no daemon yet."""
    runner = Kogd(tmp_path / "home")
    runner.home.mkdir()
    yield runner
    runner.close()


@pytest.fixture(scope="session")
def warm(tmp_path_factory, tiny_model):
    """One daemon on the tiny model, for every test that leaves it serving."""
    runner = Kogd(tmp_path_factory.mktemp("warm"))
    runner.start("serve", "--model", tiny_model)
    runner.wait_for("ready")
    yield runner
    runner.close()


@pytest.fixture(scope="module", params=["torch", "llama"])
def backend(request):
    """One back end of each `EngineCore`. A daemon must behave alike on both."""
    return request.param


@pytest.fixture
def play(tiny_model, tmp_path):
    from tests.daemon import staged

    return functools.partial(staged.play, tiny_model, tmp_path)


@pytest.fixture
def place(tmp_path):
    path = tmp_path / "example.py"
    path.write_text("total = 1\nresult = total")
    return f"{path}:2:15"

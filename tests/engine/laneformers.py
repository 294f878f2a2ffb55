"""Laneformer checkpoints: laneformer-tiny with a changed config, and random ones of other sizes."""

import json
from pathlib import Path

import safetensors.torch
import torch

from tests.engine.checkpoints import VOCABULARY_SIZE, edit_config, write_tensors

TINY = Path(__file__).with_name("laneformer-tiny")
TINY_CONFIG = json.loads((TINY / "config.json").read_text())


def save_tiny_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(TINY_CONFIG))
    edit_config(folder, **changes)
    return folder


def save_tiny(folder, **changes):
    tensors = safetensors.torch.load_file(TINY / "model.safetensors")
    if changes.get("lm_head_type") == "vocab_parallel":
        tensors["lm_head.weight"] = tensors["lm_head.weight"].unflatten(0, (TINY_CONFIG["num_lanes"], -1))
    write_tensors(folder, tensors)
    return save_tiny_config(folder, **changes)


def save_random_laneformer(folder, **changes):
    """Two lanes with the release's heads: four of size 96, on two KV heads. Gives the config and the tensors."""
    sizes = {"num_lanes": 2, "hidden_size": 768, "num_attention_heads": 8, "num_key_value_heads": 4}
    sizes |= {"intermediate_size": 48, "num_hidden_layers": 3, "vocab_size": VOCABULARY_SIZE + 5, "norm_eps": 0.01}
    config = TINY_CONFIG | sizes | changes
    lanes, hidden = config["num_lanes"], config["hidden_size"]
    queries, mlp = hidden // lanes, config["intermediate_size"] // lanes
    keys = queries * config["num_key_value_heads"] // config["num_attention_heads"]
    layer = {"attention_norm": [hidden], "ffn_norm": [hidden], "attention.wo": [lanes, hidden, queries]}
    layer |= {f"attention.w{name}": [lanes, queries if name == "q" else keys, hidden] for name in "qkv"}
    layer |= {f"feed_forward.w{number}": [lanes, mlp, hidden] for number in (1, 3)}
    layer["feed_forward.w2"] = [lanes, hidden, mlp]
    shapes = {
        f"model.layers.{index}.{name}": layer[name] for index in range(config["num_hidden_layers"]) for name in layer
    }
    shapes |= {"model.tok_embeddings": [config["vocab_size"], hidden], "model.norm": [hidden]}
    if not config["tie_word_embeddings"]:
        is_parallel = config["lm_head_type"] == "vocab_parallel"
        shapes["lm_head"] = (
            [lanes, config["vocab_size"] // lanes, hidden] if is_parallel else [config["vocab_size"], hidden]
        )
    generator, tensors = torch.Generator().manual_seed(0), {}
    for name, shape in shapes.items():
        noise = torch.randn(shape, generator=generator)
        tensors[f"{name}.weight"] = (1 + 0.3 * noise if "norm" in name else noise * shape[-1] ** -0.5).bfloat16()
    save_tiny_config(folder, **config)
    write_tensors(folder, tensors)
    return config, tensors

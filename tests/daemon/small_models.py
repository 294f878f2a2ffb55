"""Tokenizers in Llama 2's style, and checkpoints of each family that are built to say a given text."""

import json

import numpy as np
import safetensors.numpy
import safetensors.torch
import tokenizers
import torch
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

HIDDEN, ROWS = 128, 1024
_SPECIALS = ["<unk>", "<s>", "</s>"]


def write_sentencepiece(folder, source, spelling):
    """As in Llama 2: three specials, then the 256 bytes; runs of blanks are tokens; a newline is only ever a byte."""
    trained = tokenizers.Tokenizer(models.BPE())
    trained.normalizer = normalizers.Replace(" ", "▁")
    trained.pre_tokenizer = pre_tokenizers.Split(tokenizers.Regex(r"▁?[A-Za-z]+|▁?\d|▁?[^▁\w]+|▁+(?![^▁])"), "isolated")
    lines = source.encode("ascii", "ignore").decode().splitlines()
    trained.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=700, show_progress=False))
    learned = json.loads(trained.to_str())["model"]
    names = [*_SPECIALS, *(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"]]
    vocabulary, merges = {name: token for token, name in enumerate(names)}, list(map(tuple, learned["merges"]))

    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(_SPECIALS)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(steps)
    if spelling == "legacy":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def write_laneformer(folder, sayings, rows=ROWS):
    lanes, layers = 2, 3
    shapes = {}
    for layer in range(layers):
        for name in ("attention.wq", "attention.wk", "attention.wv", "feed_forward.w1", "feed_forward.w3"):
            shapes[f"model.layers.{layer}.{name}.weight"] = (lanes, HIDDEN // lanes, HIDDEN)
        for name in ("attention.wo", "feed_forward.w2"):
            shapes[f"model.layers.{layer}.{name}.weight"] = (lanes, HIDDEN, HIDDEN // lanes)
        for name in ("attention_norm", "ffn_norm"):
            shapes[f"model.layers.{layer}.{name}.weight"] = (HIDDEN,)
    config = {"model_type": "laneformer", "num_hidden_layers": layers, "num_lanes": lanes, "broadcast_delay": 1}
    config |= {"sliding_window": 8, "swa_layers": [0], "norm_eps": 1e-5, "lm_head_type": "replicate"}
    config |= {"use_comm": True, "use_early_comm": False, "pre_norm_lane_agg": False, "eos_token_id": 2}
    _write(folder, config, shapes, "model.tok_embeddings.weight", sayings, rows)


def write_llama(folder, sayings):
    layer = "model.layers.0"
    names = ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down")
    shapes = {f"{layer}.{name}_proj.weight": (HIDDEN, HIDDEN) for name in names}
    shapes |= {f"{layer}.{name}_layernorm.weight": (HIDDEN,) for name in ("input", "post_attention")}
    config = {"model_type": "llama", "num_hidden_layers": 1, "rms_norm_eps": 1e-6}
    _write(folder, config, shapes, "model.embed_tokens.weight", sayings, ROWS)


def write_mixture(folder, sayings):
    experts, layer = 4, "model.layers.0"
    shapes = {f"{layer}.self_attn.{name}_proj.weight": (HIDDEN, HIDDEN) for name in "qkvo"}
    shapes |= {f"{layer}.self_attn.{name}_norm.weight": (HIDDEN // 4,) for name in "qk"}
    shapes |= {f"{layer}.{name}_layernorm.weight": (HIDDEN,) for name in ("input", "post_attention")}
    shapes[f"{layer}.mlp.gate.weight"] = (experts, HIDDEN)
    for expert in range(experts):
        shapes |= {
            f"{layer}.mlp.experts.{expert}.{name}_proj.weight": (HIDDEN, HIDDEN) for name in ("gate", "up", "down")
        }
    config = {"model_type": "qwen3_moe", "num_hidden_layers": 1, "head_dim": HIDDEN // 4, "norm_topk_prob": True}
    config |= {"num_experts": experts, "num_experts_per_tok": 2, "moe_intermediate_size": HIDDEN}
    _write(folder, config, shapes, "model.embed_tokens.weight", sayings, ROWS)


def store_as_fp8(folder):
    """As Qwen releases its FP8 checkpoints. Each matrix here is one block, so it has one scale."""
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        scale = tensors[name].abs().max() / torch.finfo(torch.float8_e4m3fn).max
        tensors |= {name: (tensors[name] / scale).to(torch.float8_e4m3fn), f"{name}_scale_inv": scale.reshape(1, 1)}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    form = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [HIDDEN, HIDDEN]}
    edit_json(folder / "config.json", quantization_config=form)


def _write(folder, config, shapes, embedding_name, sayings, rows):
    """The layers are too faint to hide the last token, and the head maps each id of a saying to the next one."""
    random = np.random.default_rng(0)
    weights = {
        name: np.ones(shape) if "norm" in name else random.normal(scale=0.02, size=shape)
        for name, shape in (shapes | {"model.norm.weight": (HIDDEN,)}).items()
    }
    embedding, head = random.normal(size=(rows, HIDDEN)), random.normal(scale=0.01, size=(rows, HIDDEN))
    for saying in sayings:
        assert len(set(saying)) == len(saying)
        head[saying[1:]] += embedding[saying[:-1]]
    weights |= {embedding_name: embedding, "lm_head.weight": head}
    weights = {name: tensor.astype(np.float32) for name, tensor in weights.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    sizes = {"hidden_size": HIDDEN, "intermediate_size": HIDDEN, "num_attention_heads": 4, "num_key_value_heads": 4}
    sizes |= {"vocab_size": rows, "max_position_embeddings": 1024, "rope_theta": 10000.0}
    (folder / "config.json").write_text(json.dumps(config | sizes))


def edit_json(path, **changes):
    """A key set to `...` is removed."""
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not ...}))

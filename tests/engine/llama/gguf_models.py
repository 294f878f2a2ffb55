"""Small random GGUF models of architectures that only llama.cpp runs, and ways to drive a `LlamaCore`."""

import gguf
import numpy as np

from kogd_engine.backends.contract import Segment
from kogd_engine.core import CoreRequest
from kogd_engine.llama.model import LlamaContext
from tests.engine.gguf_files import finish

HIDDEN, VOCABULARY_SIZE, WINDOW_TOKENS = 32, 50, 24

_ATTENTION_KEYS = {"attention.head_count": 2, "attention.key_length": 16, "attention.value_length": 16}
_ATTENTION = {f"{name}.weight": (HIDDEN, HIDDEN) for name in ("attn_q", "attn_k", "attn_v", "attn_output")}
_ATTENTION |= {f"ffn_{name}.weight": (HIDDEN, HIDDEN) for name in ("gate", "up", "down")} | {
    "ffn_norm.weight": (HIDDEN,)
}
_GEMMA = {f"post_{name}_norm.weight": (HIDDEN,) for name in ("attention", "ffw")}
_HEAD_NORMS = {f"attn_{name}_norm.weight": (16,) for name in "qk"}
_MAMBA = {"ssm_in.weight": (128, HIDDEN), "ssm_conv1d.weight": (64, 4), "ssm_conv1d.bias": (64,), "ssm_d": (64,)}
_MAMBA |= {"ssm_x.weight": (20, 64), "ssm_dt.weight": (64, 4), "ssm_dt.bias": (64,), "ssm_a": (64, 8)}
_MAMBA |= {"ssm_out.weight": (HIDDEN, 64)}

_CONVOLUTION = {"shortconv.conv.weight": (HIDDEN, 3), "shortconv.in_proj.weight": (3 * HIDDEN, HIDDEN)}
_CONVOLUTION |= {"shortconv.out_proj.weight": (HIDDEN, HIDDEN)}
_CONVOLUTION |= {name: shape for name, shape in _ATTENTION.items() if name.startswith("ffn")}
_LFM2_KEYS = {"shortconv.l_cache": 3, "attention.head_count_kv": [0, 2]}

# Each architecture's own metadata and layers: full attention, a sliding window, a recurrent state, and a hybrid.
ARCHITECTURES = {
    "llama": (_ATTENTION_KEYS, _ATTENTION),
    "gemma3": (_ATTENTION_KEYS | {"attention.sliding_window": WINDOW_TOKENS}, _ATTENTION | _GEMMA | _HEAD_NORMS),
    "lfm2": (_ATTENTION_KEYS | _LFM2_KEYS, _CONVOLUTION, _ATTENTION | _HEAD_NORMS),
    "mamba": ({"ssm.conv_kernel": 4, "ssm.inner_size": 64, "ssm.state_size": 8, "ssm.time_step_rank": 4}, _MAMBA),
}


def write_gguf(path, architecture="llama", *, named=None, without=None, **changed_keys):
    own_keys, *layers = ARCHITECTURES[architecture]
    name, random = named or architecture, np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, name)
    keys = {"block_count": 2, "context_length": 512, "embedding_length": HIDDEN, "feed_forward_length": HIDDEN}
    for key, value in (keys | {"vocab_size": VOCABULARY_SIZE} | own_keys | changed_keys).items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{name}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    shapes = {f"{each}.weight": (VOCABULARY_SIZE, HIDDEN) for each in ("token_embd", "output")}
    shapes["token_embd_norm.weight" if architecture == "lfm2" else "output_norm.weight"] = (HIDDEN,)
    for index, layer in enumerate([layers[0], layers[-1]]):
        shapes |= {f"blk.{index}.{each}": shape for each, shape in (layer | {"attn_norm.weight": (HIDDEN,)}).items()}
    for tensor, shape in shapes.items():
        values = np.ones(shape) if "norm" in tensor else random.normal(size=shape) * 1.5 * shape[-1] ** -0.5
        if tensor != without:
            writer.add_tensor(tensor, (-abs(values) / 8 if tensor.endswith("ssm_a") else values).astype(np.float32))
    return finish(writer, path)


def fresh_logits(core, ids, rows):
    """For the last `rows` of the ids, from a context of their own, with no cache and no other sequence."""
    context = LlamaContext(core.context.model, cells=1024, sequences=1, chunk_tokens=512, threads=1)
    ids, start = np.array(ids, dtype=np.int32), len(ids) - rows
    if start:
        context.decode([Segment(ids[:start], 0, (), prompt_tokens=start)])
    return np.concatenate([context.decode([Segment(ids[at : at + 1], at, ())]).copy() for at in range(start, len(ids))])


def generate(core, ids, max_tokens=4, **options):
    """The tokens, the request's state, and how many steps gave tokens."""
    state, tokens, passes = core.add_request(CoreRequest(ids, max_tokens, **options)), [], 0
    while not core.is_idle:
        tokens += (new := core.step().tokens.get(state, []))
        passes += bool(new)
    return tokens, state, passes

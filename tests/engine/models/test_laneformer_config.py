"""The released config is unknown, so every spelling must mean the same, and nothing may be guessed."""

import pytest

from kogd_engine.loading.checkpoint import read_config
from tests.engine.checkpoints import early_refusal
from tests.engine.laneformers import save_tiny_config

BANDS = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
UNNAMED = {"factor": 8.0, **BANDS}
LLAMA3 = {"rope_type": "llama3", **UNNAMED}
SCALED = {"rope_scaling": LLAMA3}
DEFAULT = {"rope_type": "default"}
SLIDING, FULL = "sliding_attention", "full_attention"
ONE_FLAG = {"use_attention_comm": ..., "use_mlp_comm": ...}


@pytest.mark.parametrize(
    ("spelling", "meaning"),
    [
        ({"norm_eps": ..., "rms_norm_eps": 0.1}, {"norm_eps": 0.1}),
        ({"dtype": ..., "torch_dtype": "float16"}, {"dtype": "float16"}),
        ({"rope_theta": ..., "rope_parameters": {"rope_theta": 500}}, {"rope_theta": 500.0}),
        ({"rope_theta": ..., "rope_parameters": {"rope_theta": 500, **DEFAULT}}, {"rope_theta": 500.0}),
        ({"rope_theta": ..., "rope_parameters": {"rope_theta": 10_000, **LLAMA3}}, SCALED),
        ({"rope_parameters": LLAMA3}, SCALED),
        ({"rope_scaling": ...}, {}),
        ({"rope_scaling": DEFAULT, "rope_scaling_args": None, "rope_parameters": None}, {}),
        ({"rope_scaling": {"rope_type": None, "factor": None}}, {}),
        ({"rope_scaling": {"type": "llama3", **UNNAMED}}, SCALED),
        ({"rope_scaling": UNNAMED}, SCALED),
        ({"rope_scaling": {"scaling_factor": None, **LLAMA3}}, SCALED),
        ({"rope_scaling_args": {"scaling_factor": 8, **BANDS}}, SCALED),
        ({"rope_scaling_args": UNNAMED, "rope_parameters": DEFAULT}, SCALED),
        ({"rope_scaling_args": UNNAMED, "rope_scaling": DEFAULT}, SCALED),
        ({"swa_layers": ..., "layer_types": [FULL, SLIDING, FULL, FULL, SLIDING]}, {"swa_layers": [1, 4]}),
        ({"swa_layers": ..., "sliding_window_n_layers": 2}, {"swa_layers": [0, 1]}),
        ({"swa_layers": ..., "sliding_window_n_layers": -2}, {"swa_layers": [3, 4]}),
        ({"swa_layers": ..., "sliding_window_n_layers": 0, "sliding_window": ...}, {"swa_layers": []}),
        ({"swa_layers": ..., "sliding_window": None}, {"swa_layers": []}),
        ({**ONE_FLAG, "use_comm": True}, {}),
        ({**ONE_FLAG, "use_comm": False}, dict.fromkeys(ONE_FLAG, False)),
        ({"use_comm": True, "use_mlp_comm": False}, {"use_mlp_comm": False}),
        ({"tie_word_embeddings": ..., "replicated_rmsn_scale": ..., "head_dim": 16, "hidden_act": "silu"}, {}),
    ],
    ids=str,
)
def test_another_spelling(tmp_path, spelling, meaning):
    plain, expected = read_config(save_tiny_config(tmp_path)), read_config(save_tiny_config(tmp_path, **meaning))
    assert (expected != plain) == bool(meaning)
    assert read_config(save_tiny_config(tmp_path, **spelling)) == expected


@pytest.mark.parametrize("absent", [..., None], ids=["absent", "null"])
@pytest.mark.parametrize(
    "key",
    [
        *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"),
        *("vocab_size", "max_position_embeddings", "num_lanes", "broadcast_delay", "use_attention_comm"),
        *(
            "use_mlp_comm",
            "use_early_comm",
            "lm_head_type",
            "pre_norm_lane_agg",
            "norm_eps",
            "rope_theta",
            "swa_layers",
        ),
    ],
)
def test_a_missing_key_is_named(tmp_path, key, absent):
    assert key in early_refusal(save_tiny_config(tmp_path, **{key: absent})).replace(str(tmp_path), "")


@pytest.mark.parametrize("key", UNNAMED)
def test_a_missing_scaling_key_is_named(tmp_path, key):
    scaling = {name: value for name, value in LLAMA3.items() if name != key}
    assert f" {key}" in early_refusal(save_tiny_config(tmp_path, rope_scaling=scaling))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"sliding_window": ...}, "lacks sliding_window"),
        ({"replicated_rmsn_scale": False}, "replicated_rmsn_scale false"),
        ({"lm_head_type": "lane"}, "lm_head_type 'lane' is not supported"),
        ({"lm_head_type": "vocab_parallel", "pre_norm_lane_agg": True}, "pre_norm_lane_agg cannot be true"),
        ({"lm_head_type": "vocab_parallel", "vocab_size": 130}, "num_lanes must divide vocab_size"),
        ({"num_key_value_heads": 4}, "num_lanes must divide num_key_value_heads"),
        ({"intermediate_size": 60}, "num_lanes must divide intermediate_size"),
        ({"broadcast_delay": 0}, "broadcast_delay"),
        ({"use_early_comm": "false"}, "use_early_comm"),
        ({"hidden_act": "gelu"}, "'gelu' is not supported"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 2}}, "'yarn' is not supported"),
        ({"rope_scaling": DEFAULT, "rope_parameters": {"type": "linear", "factor": 2}}, "'linear' is not supported"),
        ({"swa_layers": [5]}, "swa_layers names a layer"),
        ({"swa_layers": [-1]}, "swa_layers names a layer"),
        ({"swa_layers": ..., "layer_types": [FULL]}, "one entry for each layer"),
        ({"swa_layers": ..., "layer_types": ["linear_attention"] * 5}, "'linear_attention'"),
    ],
    ids=str,
)
def test_a_refused_option(tmp_path, changes, words):
    assert words in early_refusal(save_tiny_config(tmp_path, **changes))

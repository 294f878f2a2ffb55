"""A key that we do not read may change the maths, so it is listed unless it is known to be harmless."""

from pathlib import Path

import pytest

from kogd_engine.loading.checkpoint import read_config
from tests.engine.checkpoints import edit_config
from tests.engine.laneformers import save_tiny_config

CONFIGS = Path(__file__).parents[3] / "bench" / "configs"


@pytest.mark.parametrize("published", sorted(CONFIGS.iterdir()), ids=lambda path: path.name)
def test_published_configs_have_none(published):
    assert read_config(published).unrecognised_keys == ()


@pytest.mark.parametrize(
    ("changes", "listed"),
    [
        ({"rope_interleaved": False, "_comment": "a note"}, ()),
        ({"rope_interleaved": True}, ("rope_interleaved",)),
        ({"logit_scale": 2, "num_lanes": 8}, ("logit_scale", "num_lanes")),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, ("rope_parameters.partial_rotary_factor",)),
    ],
    ids=str,
)
def test_a_standard_model(folder, changes, listed):
    edit_config(folder, **changes)
    assert read_config(folder).unrecognised_keys == listed


def test_laneformer(tmp_path):
    save_tiny_config(tmp_path, qk_norm=True, rope_interleaved=False, use_cache=True, _note="a note")
    assert read_config(tmp_path).unrecognised_keys == ("qk_norm", "rope_interleaved")

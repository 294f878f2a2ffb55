"""Each matrix is held in a weight format of its own, the head too."""

import dataclasses

import numpy as np
import pytest
import torch

from kogd.config import values as setting_values
from kogd_engine.backends.torch.backend import plain_logits
from kogd_engine.core import no_progress
from kogd_engine.loading.checkpoint import check_checkpoint, fill_weights, read_config
from kogd_engine.models.config import QUANTISATIONS
from kogd_engine.models.model import allocate_model
from kogd_kernels.formats import format_of
from kogd_kernels.formats.contract import gather_rows, storage
from kogd_kernels.mono.sizes import MatrixFormats
from tests.engine.checkpoints import load_oracle, random_ids, save_checkpoint
from tests.engine.loading.test_fp8_models import SIZES


@pytest.mark.parametrize("name", QUANTISATIONS)
@pytest.mark.parametrize("is_tied", [False, True])
def test_only_the_head_and_the_down_projections_are_quantised(tmp_path, name, is_tied):
    folder = save_checkpoint(tmp_path, "llama", **SIZES | {"vocab_size": 216, "tie_word_embeddings": is_tied})
    chosen = QUANTISATIONS[name]
    config = dataclasses.replace(read_config(folder), formats=MatrixFormats(down=chosen, head=chosen))
    assert config.fits_formats and check_checkpoint(folder, config) == []
    model = allocate_model(config, 1, torch.device("cpu"), torch.float32)
    weights = model.weights
    fill_weights(folder, config, weights, no_progress)
    matrices = (weights.head, weights.stacked.down.weight, weights.stacked.gate_up.weight, weights.embedding)
    assert [format_of(matrix) is chosen for matrix in matrices] == [True, True, False, False]

    oracle, ids = load_oracle(folder), random_ids(20)
    pairs = [(oracle.lm_head, weights.head)]
    pairs += [
        (theirs.mlp.down_proj, ours.down.weight)
        for theirs, ours in zip(oracle.model.layers, weights.layers, strict=True)
    ]
    for module, matrix in pairs:
        rounded = matrix.to(torch.float32)
        assert 0 < (rounded - module.weight).norm() < 0.2 * module.weight.norm()
        module.weight = torch.nn.Parameter(rounded, requires_grad=False)  # this unties it from the embedding
    logits = plain_logits(model, np.array(ids, dtype=np.int32))
    torch.testing.assert_close(logits, oracle(torch.tensor([ids])).logits[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("vocabulary", "ends"), [(216, "int8"), (211, "sixteen_bit")])
def test_a_tied_head_is_held_once_in_8_bits_if_it_fills_whole_cells(tmp_path, vocabulary, ends):
    folder = save_checkpoint(tmp_path, "llama", **SIZES | {"vocab_size": vocabulary, "tie_word_embeddings": True})
    model = allocate_model(read_config(folder, "int4"), 1, torch.device("cpu"), torch.float32)
    weights = model.weights
    fill_weights(folder, model.config, weights, no_progress)
    assert (format_of(weights.head).name, model.config.quantisation) == (ends, "int4")
    assert storage(weights.head).data_ptr() == storage(weights.embedding).data_ptr()
    stored, ids = load_oracle(folder).lm_head.weight, torch.tensor(random_ids(20))
    assert (gather_rows(weights.embedding, ids) - stored[ids]).norm() < 0.01 * stored[ids].norm()


@pytest.mark.parametrize("name", QUANTISATIONS)
def test_the_settings_accept_every_registered_format(name):
    """The daemon cannot import the registry, which needs torch, so it lists the names itself."""
    assert setting_values.quantization(name) == name

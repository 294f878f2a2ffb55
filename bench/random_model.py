"""Engines with seeded random weights, for speed and kernel checks at a model's real sizes."""

from pathlib import Path

import torch

from kogd_engine import Engine
from kogd_engine._backends.choose import BackendRequest
from kogd_engine._config import ModelConfig, read_config
from kogd_engine._devices import plan_pages, resolve_device, resolve_dtype, working_on
from kogd_engine._model import Model, allocate_model
from kogd_engine._progress import no_progress
from kogd_kernels.fp8 import Matrix, rows_of

# Plain random weights attend almost evenly, which would hide a wrong page. Much sharper queries and keys than this
# amplify 16-bit rounding from layer to layer, in plain PyTorch too.
QUERY_KEY_SCALE = 1.25
QUERY_KEY_SCALE_WITH_EXPERTS = 1.45  # beside their loud embedding, a page counts for less
_QUANTISED_AT_ONCE = 2**25  # weights; the 16-bit and float32 copies must stay small


def random_model(config: ModelConfig, device: torch.device, dtype: torch.dtype, pages: int) -> Model:
    """Made on the device. Each matrix keeps the variance of its input, so every sub-block matters to the logits."""
    model = allocate_model(config, pages, device, dtype)
    generator = torch.Generator(device).manual_seed(0)
    stacked, sharpened_rows = model.weights.stacked, config.lane_query_size + config.lane_kv_size
    for name, tensor in model.weights.named():
        if tensor is not None and "norm" in name:
            tensor.uniform_(0.8, 1.2, generator=generator)
        elif tensor is not None and "bias" in name:
            tensor.normal_(0, 0.1, generator=generator)
    # Routers must tell tokens apart, or every token takes the same experts. So the embedding stays loud in the stream.
    _fill(model.weights.embedding, 4 * config.hidden_size**0.5 if config.experts else 1, generator)
    for matrix in (
        model.weights.head,
        stacked.router,
        stacked.qkv.weight,
        stacked.output.weight,
        stacked.gate_up.weight,
    ):
        if matrix is not None and matrix is not model.weights.embedding:
            _fill(matrix, 1, generator)
    _fill(stacked.down.weight, 2 if config.experts else 1, generator)  # a mean of experts is quieter than one MLP
    if stacked.head_norms is None:
        _fill(rows_of(stacked.qkv.weight, slice(sharpened_rows)), QUERY_KEY_SCALE, generator)
    else:
        stacked.head_norms.mul_(QUERY_KEY_SCALE_WITH_EXPERTS if config.experts else QUERY_KEY_SCALE)
    return model


def _fill(matrix: Matrix, scale: float, generator: torch.Generator) -> None:
    deviation = scale * matrix.shape[-1] ** -0.5
    if isinstance(matrix, torch.Tensor):
        matrix.normal_(0, deviation, generator=generator)
    elif len(matrix.shape) > 2 and matrix.shape.numel() > _QUANTISED_AT_ONCE:
        for index in range(matrix.shape[0]):
            _fill(matrix[index], scale, generator)
    else:
        values = torch.empty(matrix.shape, device=generator.device, dtype=torch.bfloat16)
        matrix.copy_(values.normal_(0, deviation, generator=generator))


def random_engine(
    folder: Path,
    *,
    device: str,
    dtype: str,
    backend: str = "auto",
    quantize: str | None = None,
    kv_memory_bytes: int | None = None,
) -> Engine:
    config, torch_device = read_config(folder, quantize), resolve_device(device)
    with working_on(torch_device):
        torch_dtype = resolve_dtype(dtype, torch_device, config)
        pages = plan_pages(config, torch_device, torch_dtype, kv_memory_bytes)
        model = random_model(config, torch_device, torch_dtype, pages)
        return Engine(folder, model, BackendRequest(backend), no_progress)

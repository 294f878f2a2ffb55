"""Reads a checkpoint through its `CheckpointReader`: the config, a check of the tensors, and then the weights."""

import re
from pathlib import Path

import msgspec
import torch

from kogd_engine.core import Progress
from kogd_engine.errors import EngineError
from kogd_engine.loading.gguf.description import GgufModel
from kogd_engine.loading.reader import CheckpointReader
from kogd_engine.loading.safetensors_reader import SafetensorsReader
from kogd_engine.models.config import QUANTISATIONS, ModelConfig, formats_for
from kogd_engine.models.registry import parse_config, tensor_mappings
from kogd_engine.models.weights import Weights, allocate_weights
from kogd_kernels.formats import format_of
from kogd_kernels.formats.contract import CELL_OUTPUTS
from kogd_kernels.formats.sixteen_bit import SIXTEEN_BIT

_MTP_PREFIX = "mtp."  # a checkpoint's multi-token prediction layer, which does not change the logits
# Ignoring a layer, a bias or a scale would give wrong text and no error.
_NEVER_UNUSED = re.compile(r"model\.layers\..*\.weight|(model|lm_head)\.(.*\.)?(bias|weight_scale(_inv)?)")


def open_checkpoint(folder: Path) -> CheckpointReader:
    """The one place where a reader is chosen. It reads nothing yet, so the weights need not have been downloaded."""
    return SafetensorsReader(folder)


def read_config(folder: Path, quantize: str | None = None) -> ModelConfig:
    if quantize not in (None, *QUANTISATIONS):
        raise EngineError(f"The quantisation {quantize!r} is unknown. Choose {', '.join(QUANTISATIONS)}, or none.")
    if GgufModel.of(folder):
        raise EngineError(f"{folder} holds GGUF files, which are not supported. Name a safetensors checkpoint.")
    path = (reader := open_checkpoint(folder)).config_path
    try:
        config, stored = parse_config(reader.read_config()), reader.stored_format()
    except OSError as error:
        raise EngineError(f"Cannot read {path}: {error.strerror}. Name a folder that holds a checkpoint.") from error
    except (ValueError, msgspec.DecodeError) as error:
        raise EngineError(f"Cannot use {path}: {error}. Choose another model, or mend that file.") from error
    name = quantize if stored is SIXTEEN_BIT else stored.name
    config = config.with_formats(formats_for(name))
    if name and not config.fits_formats:
        cure = f"Leave out --quantize {name}" if stored is SIXTEEN_BIT else "Choose an unquantised checkpoint"
        need = f"{name.upper()} needs projections whose rows are multiples of {CELL_OUTPUTS}"
        raise EngineError(f"{need}, unlike {path}'s. {cure}.")
    return config


def check_checkpoint(folder: Path, config: ModelConfig) -> list[str]:
    """Refuses a bad checkpoint by its headers, before any memory is taken. Returns the names of unused tensors."""
    stored = (reader := open_checkpoint(folder)).read_headers()
    shapes: dict[str, list[int]] = {}
    quantised = {}  # the tensors that are stored in the very format in which we hold them
    whole = config.whole  # not this rank's shard, so that all ranks reach the same verdict
    for name, mapping in tensor_mappings(whole, allocate_weights(whole, torch.device("meta"), torch.float32)).items():
        shapes[name], held = list(mapping.shape), format_of(mapping.slices[0].target)
        if held is not SIXTEEN_BIT and name in stored and stored[name].format is held:
            quantised[name] = held
            shapes |= reader.scale_shapes(name, shapes[name])
    for name, tensor in stored.items():
        if name in shapes and (tensor.shape != shapes[name] or tensor.format is not quantised.get(name, SIXTEEN_BIT)):
            kind = f"{quantised[name].name.upper()} codes" if name in quantised else "16- or 32-bit floats"
            raise EngineError(
                f"{name} in {tensor.path} is {tensor.dtype} {tensor.shape}, but {reader.config_path.name} calls for "
                f"{kind} {shapes[name]}. Use the config and the weights of one model, {reader.supported_forms}."
            )
    if missing := [name for name in shapes if name not in stored]:
        raise EngineError(
            f"The checkpoint in {folder} lacks {len(missing)} of its tensors, such as {missing[0]}. "
            "Download the model again."
        )
    unused = sorted(name for name in stored.keys() - shapes.keys() if not name.startswith(_MTP_PREFIX))
    for name in filter(_NEVER_UNUSED.fullmatch, unused):
        raise EngineError(
            f"{stored[name].path} holds {name}, for which {reader.config_path.name} has no place. "
            "Use the config and the weights of one model."
        )
    return unused


def fill_weights(folder: Path, config: ModelConfig, weights: Weights, progress: Progress) -> None:
    """Copies one tensor at a time, and quantises it if need be, so loading needs little memory beyond the weights."""
    mappings = {name: mapping for name, mapping in tensor_mappings(config, weights).items() if mapping.slices}
    sizes_bytes = {name: sum(part.target.nbytes for part in mapping.slices) for name, mapping in mappings.items()}
    done_bytes, total_bytes = 0, sum(sizes_bytes.values())
    for name in open_checkpoint(folder).copy_tensors(mappings):
        progress("load", done_bytes := done_bytes + sizes_bytes[name], total_bytes)

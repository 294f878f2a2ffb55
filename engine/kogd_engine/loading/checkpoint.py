"""Copies a safetensors checkpoint, sharded or not, into the engine's weight layout."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import safetensors
import torch

from kogd_engine.errors import EngineError, first_line
from kogd_engine.models.config import ModelConfig
from kogd_engine.models.tensor_names import TensorMapping, TensorSlice, tensor_mappings
from kogd_engine.models.weights import Weights, allocate_weights
from kogd_engine.progress import Progress
from kogd_kernels.formats.fp8 import Fp8Matrix, scales_by_row

_FLOAT_TYPES = ("F32", "F16", "BF16")
_FP8_TYPE = "F8_E4M3"
_SCALES_SUFFIX = "_scale_inv"  # despite the name, they multiply
_DRAFT_MODEL_PREFIX = "mtp."  # Qwen3-Next's own drafting layer, which does not change the logits
# Leaving out a layer, a bias or a scale would give wrong text and no error.
_NEVER_UNUSED = re.compile(r"model\.layers\..*\.weight|(model|lm_head)\.(.*\.)?(bias|weight_scale(_inv)?)")


class _ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]


def weight_files(folder: Path) -> list[Path]:
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists() or not index.exists():  # Merging shards often leaves their index behind.
        return [single]
    try:
        names = msgspec.json.decode(index.read_text(encoding="utf-8-sig"), type=_ShardIndex).weight_map.values()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise EngineError(f"Cannot read {index}: {error}. Download the model again.") from error
    return [folder / name for name in sorted(set(names))]


class _Stored(NamedTuple):
    path: Path
    dtype: str
    shape: list[int]


def check_checkpoint(folder: Path, config: ModelConfig) -> list[str]:
    """Reads only the files' headers, so that a bad checkpoint is named before any memory is taken.

    Gives the names of the tensors that will not be used.
    """
    stored = _read_headers(folder)
    # Older quantisers describe their format in a file of their own, not in config.json.
    if packed := next((name for name in stored if name.endswith(".qweight")), None):
        raise EngineError(
            f"{stored[packed].path} holds GPTQ or AWQ weights, such as {packed}, which are not supported. "
            "Name an unquantised or a block FP8 checkpoint."
        )
    shapes: dict[str, list[int]] = {}
    fp8_names = set()
    whole = config.whole  # so that all ranks come to one verdict
    for name, mapping in tensor_mappings(whole, allocate_weights(whole, torch.device("meta"), torch.float32)).items():
        shape = shapes[name] = list(mapping.shape)
        # Each tensor's own type decides: the config's list of unconverted modules cannot be trusted.
        block, is_fp8 = config.stored_fp8_block, name in stored and stored[name].dtype == _FP8_TYPE
        if is_fp8 and block and isinstance(mapping.slices[0].target, Fp8Matrix) and len(shape) == len(block):
            fp8_names.add(name)
            shapes[name + _SCALES_SUFFIX] = [-(-size // side) for size, side in zip(shape, block, strict=True)]
    for name, (path, dtype, shape) in stored.items():
        if name in shapes and (shape != shapes[name] or (dtype not in _FLOAT_TYPES and name not in fp8_names)):
            kind = "FP8 codes" if name in fp8_names else "16- or 32-bit floats"
            raise EngineError(
                f"{name} in {path} is {dtype} {shape}, but config.json calls for {kind} {shapes[name]}. "
                "Use the config and the weights of one model, unquantised or in block FP8."
            )
    if missing := [name for name in shapes if name not in stored]:
        raise EngineError(
            f"The checkpoint in {folder} lacks {len(missing)} of its tensors, such as {missing[0]}. "
            "Download the model again."
        )
    unused = sorted(name for name in stored.keys() - shapes.keys() if not name.startswith(_DRAFT_MODEL_PREFIX))
    for name in filter(_NEVER_UNUSED.fullmatch, unused):
        raise EngineError(
            f"{stored[name].path} holds {name}, for which config.json has no place. "
            "Use the config and the weights of one model."
        )
    return unused


def fill_weights(folder: Path, config: ModelConfig, weights: Weights, progress: Progress) -> None:
    """One tensor at a time, so that loading needs little memory beyond the weights. FP8 places quantise what is not."""
    mappings = {name: mapping for name, mapping in tensor_mappings(config, weights).items() if mapping.slices}
    done_bytes, total_bytes = (
        0,
        sum(part_of.target.nbytes for mapping in mappings.values() for part_of in mapping.slices),
    )
    scales: dict[str, torch.Tensor] = {}  # small, and not always in the same shard as their codes
    for path in weight_files(folder):
        with _open(path) as file:
            names = {name + _SCALES_SUFFIX for name in mappings} & set(file.keys())
            scales |= {name.removesuffix(_SCALES_SUFFIX): file.get_tensor(name).clone() for name in names}
    for path in weight_files(folder):
        with _open(path) as file:
            for name in sorted(mappings.keys() & file.keys()):
                for part_of in mappings[name].slices:
                    _fill(config, mappings[name], part_of, file.get_slice(name), scales.get(name))
                    done_bytes += part_of.target.nbytes
                progress("load", done_bytes, total_bytes)


def _fill(
    config: ModelConfig, mapping: TensorMapping, part_of: TensorSlice, stored: Any, block_scales: torch.Tensor | None
) -> None:
    """The file is mapped, so only the piece's part of it is read."""

    def ordered(part: torch.Tensor) -> torch.Tensor:
        return part if part_of.order is None else part.index_select(max(part.dim() - 2, 0), part_of.order)

    part = stored[part_of.rows] if part_of.columns is None else stored[part_of.rows, part_of.columns]
    if part.dtype != torch.float8_e4m3fn:
        part_of.target.copy_(ordered(part.float() + 1 if mapping.adds_one else part))
        return
    assert isinstance(part_of.target, Fp8Matrix) and config.stored_fp8_block and block_scales is not None
    rows, columns = range(mapping.shape[0])[part_of.rows], range(mapping.shape[1])[part_of.columns or slice(None)]
    row_scales = scales_by_row(block_scales, config.stored_fp8_block, rows, columns)
    part_of.target.copy_codes_(ordered(part.view(torch.uint8)), ordered(row_scales))


def _read_headers(folder: Path) -> dict[str, _Stored]:
    stored = {}
    for path in weight_files(folder):
        with _open(path) as file:
            for name in sorted(file.keys()):
                part = file.get_slice(name)
                stored[name] = _Stored(path, part.get_dtype(), part.get_shape())
    return stored


@contextlib.contextmanager
def _open(path: Path) -> Iterator[Any]:
    if not path.exists():
        raise EngineError(f"The weights file {path} is missing. Name a model that has all its safetensors files.")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            yield file
    except (OSError, safetensors.SafetensorError) as error:
        # In the hub's cache the path is a link, and a new download would only link to the same damaged file.
        raise EngineError(
            f"The weights file {path} is cut off or damaged ({first_line(error)}). "
            f"Delete {path.resolve() if path.is_symlink() else 'it'} and download it again."
        ) from error

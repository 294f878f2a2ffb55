"""The `CheckpointReader` for a folder in transformers' layout, with unquantised or block-scaled FP8 weights."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import torch

from kogd_engine.errors import EngineError, first_line
from kogd_engine.loading.files import weight_files
from kogd_engine.loading.reader import StoredTensor
from kogd_engine.models.family import TensorMapping, TensorSlice
from kogd_kernels.formats.contract import CELL_COLUMNS, CELL_OUTPUTS, WeightFormat
from kogd_kernels.formats.fp8 import FP8, Fp8Matrix, scales_by_row
from kogd_kernels.formats.sixteen_bit import SIXTEEN_BIT

_SCALES_SUFFIX = "_scale_inv"  # despite the name, the codes are multiplied by them


class _QuantizationKeys(msgspec.Struct):
    quant_method: str = "quantised"
    fmt: str | None = None
    weight_block_size: tuple[int, int] | None = None


class _StorageKeys(msgspec.Struct):
    quantization_config: _QuantizationKeys | None = None


class SafetensorsReader:
    supported_forms = "unquantised or in block FP8"

    def __init__(self, folder: Path) -> None:
        self._folder, self.config_path = folder, folder / "config.json"

    def read_config(self) -> dict[str, Any]:
        return msgspec.json.decode(self.config_path.read_text(encoding="utf-8-sig"), type=dict[str, Any])

    def stored_format(self) -> WeightFormat:
        return FP8 if self._fp8_block else SIXTEEN_BIT

    def read_headers(self) -> dict[str, StoredTensor]:
        stored = {}
        for path in weight_files(self._folder):
            with _open(path) as file:
                for name in sorted(file.keys()):
                    dtype, shape = (part := file.get_slice(name)).get_dtype(), part.get_shape()
                    # Each tensor's own dtype decides: the config's list of unconverted modules cannot be trusted.
                    is_fp8 = dtype == "F8_E4M3" and self._fp8_block and len(shape) == len(self._fp8_block)
                    known = SIXTEEN_BIT if dtype in ("F32", "F16", "BF16") else FP8 if is_fp8 else None
                    stored[name] = StoredTensor(path, dtype, shape, known)
        # Older quantisers describe their format in a file of their own, not in config.json.
        if packed := next((name for name in stored if name.endswith(".qweight")), None):
            raise EngineError(
                f"{stored[packed].path} holds GPTQ or AWQ weights, such as {packed}, which are not supported. "
                "Name an unquantised or a block FP8 checkpoint."
            )
        return stored

    def scale_shapes(self, name: str, shape: list[int]) -> dict[str, list[int]]:
        return {name + _SCALES_SUFFIX: [-(-size // side) for size, side in zip(shape, self._fp8_block, strict=False)]}

    def copy_tensors(self, mappings: Mapping[str, TensorMapping]) -> Iterator[str]:
        scales: dict[str, torch.Tensor] = {}  # They are small, and not always in the same file as their codes.
        for path in weight_files(self._folder):
            with _open(path) as file:
                names = {name + _SCALES_SUFFIX for name in mappings} & set(file.keys())
                scales |= {name.removesuffix(_SCALES_SUFFIX): file.get_tensor(name).clone() for name in names}
        for path in weight_files(self._folder):
            with _open(path) as file:
                for name in sorted(mappings.keys() & file.keys()):
                    for part in mappings[name].slices:
                        self._copy(part, file.get_slice(name), mappings[name].shape, scales.get(name))
                    yield name

    def _copy(self, part: TensorSlice, stored: Any, shape: tuple[int, ...], scales: torch.Tensor | None) -> None:
        values = part.select(stored)  # The file is memory-mapped, so only this slice is read.
        if values.dtype != torch.float8_e4m3fn:
            part.copy_floats(values)
            return
        assert isinstance(part.target, Fp8Matrix) and self._fp8_block and scales is not None
        rows, columns = range(shape[0])[part.rows], range(shape[1])[part.columns or slice(None)]
        row_scales = scales_by_row(scales, self._fp8_block, rows, columns)
        part.target.copy_codes_(part.reorder(values.view(torch.uint8)), part.reorder(row_scales))

    @functools.cached_property
    def _fp8_block(self) -> tuple[int, int] | tuple[()]:
        """The rows and columns that share one scale. Empty if the checkpoint is not quantised."""
        if (keys := msgspec.convert(self.read_config(), _StorageKeys).quantization_config) is None:
            return ()
        if keys.quant_method != "fp8":
            raise ValueError(f"{keys.quant_method} weights are not supported (only 16- or 32-bit ones, and block FP8)")
        if keys.fmt not in (None, "e4m3"):
            raise ValueError(f"FP8 weights in the format {keys.fmt} are not supported (only e4m3)")
        if (block := keys.weight_block_size) is None:
            raise ValueError("FP8 weights without a weight_block_size are not supported (only block scales)")
        if min(block) < 1 or block[0] % CELL_OUTPUTS or block[1] % CELL_COLUMNS:
            raise ValueError(f"weight_block_size {list(block)} is not a multiple of [{CELL_OUTPUTS}, {CELL_COLUMNS}]")
        return block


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

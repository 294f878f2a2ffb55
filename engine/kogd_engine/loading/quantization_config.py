"""Parses the `quantization_config` of a config.json into the packings that its tensors may have."""

from typing import Any

import msgspec

from kogd_engine.loading import packings
from kogd_engine.loading.stored_rows import WHOLE_ROW
from kogd_kernels.formats.contract import CELL_COLUMNS, CELL_OUTPUTS
from kogd_kernels.formats.integer import Coding, narrowest_format

DESC_ACT_CURE = "a release without desc_act would work, as would AWQ or GGUF"
_COMPRESSED_FORMATS = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized")


class _CompressedWeightKeys(msgspec.Struct):
    num_bits: int = 8
    type: str = "int"
    symmetric: bool = True
    strategy: str | None = None
    group_size: int | None = None
    block_structure: tuple[int, int] | None = None
    actorder: str | bool | None = None


class _CompressedGroupKeys(msgspec.Struct):
    weights: _CompressedWeightKeys | None = None
    format: str | None = None


class _QuantizationKeys(msgspec.Struct):
    quant_method: str = "quantised"
    # FP8
    fmt: str | None = None
    weight_block_size: tuple[int, int] | None = None
    # AWQ and GPTQ
    bits: int = 4
    group_size: int | None = 128
    version: str | int | None = None
    zero_point: bool = True
    sym: bool = True
    desc_act: bool | None = False
    static_groups: bool = False
    checkpoint_format: str | None = None
    is_marlin_format: bool = False
    # compressed-tensors
    format: str | None = None
    config_groups: dict[str, _CompressedGroupKeys] = {}
    sparsity_config: dict[str, Any] | None = None
    transform_config: dict[str, Any] | None = None


class _StorageKeys(msgspec.Struct):
    quantization_config: _QuantizationKeys | None = None


def packings_of(config: dict[str, Any]) -> list[packings.Packing]:
    """Empty if the checkpoint is not quantised. Raises a `ValueError` that names what is not supported."""
    if (keys := msgspec.convert(config, _StorageKeys).quantization_config) is None:
        return []
    match keys.quant_method.lower():
        case "fp8":
            return [_block_fp8(keys)]
        case "awq":
            return [_awq(keys)]
        case "gptq":
            return [_gptq(keys)]
        case "compressed-tensors":
            return _compressed_tensors(keys)
    raise ValueError(
        f"{keys.quant_method} weights are not supported (only unquantised, FP8, AWQ, GPTQ, compressed-tensors and GGUF)"
    )


def _block_fp8(keys: _QuantizationKeys) -> packings.Packing:
    if keys.fmt not in (None, "e4m3"):
        raise ValueError(f"FP8 weights in the format {keys.fmt} are not supported (only e4m3)")
    if keys.weight_block_size is None:
        raise ValueError("FP8 weights without a weight_block_size are not supported (only block scales)")
    return packings.Fp8Packing(_whole_cells(keys.weight_block_size, "weight_block_size"), "weight_scale_inv")


def _awq(keys: _QuantizationKeys) -> packings.Packing:
    layout = str(keys.version or keys.format or "gemm").lower()
    if (keys.bits, layout, keys.zero_point) != (4, "gemm", True):
        raise ValueError(
            f"AWQ with {keys.bits} bits, version {layout} and zero_point {keys.zero_point} is not supported "
            "(only 4 bits, version gemm, with zero points)"
        )
    return packings.AwqPacking(_coding(keys.bits, keys.group_size, has_offsets=True))


def _gptq(keys: _QuantizationKeys) -> packings.Packing:
    layout = "marlin" if keys.is_marlin_format else keys.checkpoint_format or keys.format or "gptq"
    if layout not in ("gptq", "gptq_v2"):
        raise ValueError(f"GPTQ weights in the format {layout} are not supported (only gptq and gptq_v2)")
    coding = _coding(keys.bits, keys.group_size, has_offsets=not keys.sym)
    if keys.desc_act and not keys.static_groups and coding.group != WHOLE_ROW:
        raise ValueError(f"GPTQ with desc_act is not supported ({DESC_ACT_CURE})")
    return packings.GptqPacking(coding, zero_bias=int(layout == "gptq"))


def _compressed_tensors(keys: _QuantizationKeys) -> list[packings.Packing]:
    """Scales for activations and for the KV cache are left unused, since kogd does not quantise those."""
    if keys.transform_config:
        raise ValueError("compressed-tensors with a transform_config is not supported (only weights without rotations)")
    if (sparsity := (keys.sparsity_config or {}).get("format", "dense")) != "dense":
        raise ValueError(f"compressed-tensors in the format {sparsity} is not supported (only dense weights)")
    if not keys.config_groups and not keys.sparsity_config and keys.format != "dense":
        raise ValueError("its compressed-tensors weights are not described by any config_groups")
    groups = [group for group in keys.config_groups.values() if (group.format or keys.format) != "dense"]
    return [_compressed_group(group.weights, group.format or keys.format) for group in groups if group.weights]


def _compressed_group(keys: _CompressedWeightKeys, layout: str | None) -> packings.Packing:
    if keys.actorder in (True, "group", "dynamic"):
        raise ValueError("actorder 'group', which is desc_act, is not supported (only 'weight', or none)")
    strategy = keys.strategy or {None: "tensor", -1: "channel"}.get(keys.group_size, "group")
    if layout in _COMPRESSED_FORMATS and (keys.type, keys.num_bits, keys.symmetric) == ("float", 8, True):
        blocks = {"tensor": (WHOLE_ROW, WHOLE_ROW), "channel": (1, WHOLE_ROW)}
        if strategy == "block" and keys.block_structure:
            blocks["block"] = _whole_cells(keys.block_structure, "block_structure")
        if strategy in blocks:
            return packings.Fp8Packing(blocks[strategy], "weight_scale")
    elif layout in _COMPRESSED_FORMATS and keys.type == "int" and strategy in ("group", "channel"):
        group = keys.group_size if strategy == "group" else None
        coding = _coding(keys.num_bits, group, has_offsets=not keys.symmetric)
        if layout == "pack-quantized":
            return packings.CompressedPacking(coding)
        if keys.symmetric:
            return packings.SignedBytePacking(coding)
    raise ValueError(
        f"compressed-tensors with {keys.type}{keys.num_bits} weights by {strategy}, in the format {layout}, "
        "is not supported (only W4A16, W8A16, symmetric W8A8 and FP8)"
    )


def _coding(bits: int, group_size: int | None, *, has_offsets: bool) -> Coding:
    if bits not in (4, 8):
        raise ValueError(f"{bits}-bit weights are not supported (only 4- and 8-bit ones)")
    coding = Coding(bits, WHOLE_ROW if group_size is None or group_size <= 0 else group_size, has_offsets)
    try:
        narrowest_format(coding)
    except ValueError as error:
        raise ValueError(f"a group_size of {group_size} is not supported ({error})") from error
    return coding


def _whole_cells(block: tuple[int, int], key: str) -> tuple[int, int]:
    if min(block) < 1 or block[0] % CELL_OUTPUTS or block[1] % CELL_COLUMNS:
        raise ValueError(f"{key} {list(block)} is not a multiple of [{CELL_OUTPUTS}, {CELL_COLUMNS}]")
    return block

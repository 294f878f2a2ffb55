"""Which files hold a checkpoint's weights. This module needs no torch."""

from pathlib import Path

import msgspec

from kogd_engine.errors import EngineError
from kogd_engine.loading.gguf.description import GgufModel


class _ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]


def weight_files(folder: Path) -> list[Path]:
    """They need not have been downloaded yet."""
    if model := GgufModel.of(folder):
        return model.paths
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists() or not index.exists():  # Merging shards often leaves their index behind.
        return [single]
    try:
        names = msgspec.json.decode(index.read_text(encoding="utf-8-sig"), type=_ShardIndex).weight_map.values()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise EngineError(f"Cannot read {index}: {error}. Download the model again.") from error
    return [folder / name for name in sorted(set(names))]


def is_whole(folder: Path) -> bool:
    return all(path.exists() for path in (folder / "config.json", *weight_files(folder)))

"""Measures the memory that loading and serving take, on a checkpoint of a config's real names and sizes.

The files are sparse and all zeros, so they need no download and no disk space. Linux and a CUDA GPU only.
"""

import argparse
import itertools
import json
import math
import shutil
import struct
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

from kogd_engine import Engine, EngineError
from kogd_engine.loading.checkpoint import read_config
from kogd_engine.models.config import QUANTISATIONS
from kogd_engine.models.registry import tensor_mappings
from kogd_engine.models.weights import allocate_weights
from kogd_engine.native_core import NativeCore

SHARD_BYTES = 4 * 10**9
PROMPT_TOKENS = 4000


def write_sparse_checkpoint(config_folder: Path, folder: Path) -> None:
    config = read_config(config_folder)
    if config.quantisation:
        raise EngineError("Only 16-bit checkpoints are written. Name the 16-bit config, and add --quantize fp8.")
    shutil.copy(config_folder / "config.json", folder)
    places = tensor_mappings(config, allocate_weights(config, torch.device("meta"), torch.bfloat16))
    sizes_bytes = {name: math.prod(place.shape) * torch.bfloat16.itemsize for name, place in places.items()}
    ends = itertools.accumulate(sizes_bytes.values())
    weight_map = {name: f"{end // SHARD_BYTES}.safetensors" for name, end in zip(places, ends, strict=True)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    for shard, names in itertools.groupby(weight_map, weight_map.__getitem__):
        header, end = {}, 0
        for name in names:
            start, end = end, end + sizes_bytes[name]
            header[name] = {"dtype": "BF16", "shape": places[name].shape, "data_offsets": (start, end)}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with (folder / shard).open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            file.truncate(file.tell() + end)


def measure(folder: Path, quantize: str | None) -> dict[str, object]:
    process, host_peak_bytes, card_peak_bytes = psutil.Process(), 0, 0

    def sample(*_: object) -> None:
        nonlocal host_peak_bytes, card_peak_bytes
        memory, (free_bytes, total_bytes) = process.memory_info(), torch.cuda.mem_get_info()
        host_peak_bytes = max(host_peak_bytes, memory.rss - memory.shared)  # mapped files are the page cache's
        card_peak_bytes = max(card_peak_bytes, total_bytes - free_bytes)

    start_s = time.perf_counter()
    engine = Engine(core := NativeCore.load(folder, "cuda", dtype="auto", quantize=quantize, progress=sample))
    load_s = time.perf_counter() - start_s
    tokens = list(engine.generate([1] * min(PROMPT_TOKENS, engine.context_tokens // 2), 16))
    sample()
    weights_bytes, kv_bytes = core.model.weights.size_bytes, core.model.kv.nbytes
    return {
        "card": torch.cuda.get_device_name(),
        "backend": engine.backend,
        "load_s": round(load_s, 1),
        "tokens_served": len(tokens),
        "weights_gb": weights_bytes / 1e9,
        "kv_cache_gb": kv_bytes / 1e9,
        "card_peak_beyond_those_gb": (card_peak_bytes - weights_bytes - kv_bytes) / 1e9,
        "host_peak_gb": host_peak_bytes / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, metavar="DIR", help="a folder with a config.json")
    parser.add_argument("--quantize", choices=QUANTISATIONS)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no CUDA GPU. Run this on a machine that has one.")
    try:
        with tempfile.TemporaryDirectory(prefix="kogd-") as folder:
            write_sparse_checkpoint(arguments.model, Path(folder))
            print(json.dumps({"model": arguments.model.name} | measure(Path(folder), arguments.quantize)))
    except EngineError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

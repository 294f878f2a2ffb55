"""Converts a safetensors checkpoint of a dense family to a GGUF file in Q8_0, once, into the user's cache.

The file has no tokenizer, because the daemon reads the checkpoint's own and sends only token ids.
"""

import contextlib
import errno
import hashlib
import math
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import gguf
import numpy as np
import numpy.typing as npt
from gguf.utility import LocalTensor, SafetensorsLocal

from kogd_engine.core import Progress
from kogd_engine.errors import EngineError, UnconvertibleModelError, first_line
from kogd_engine.llama.dense_config import DenseConfig
from kogd_engine.loading.files import weight_files

_VERSION = 1  # raise it when the same checkpoint would give another file
_TYPES = gguf.GGMLQuantizationType
_STORED_TYPES = {"F32": _TYPES.F32, "F16": _TYPES.F16, "BF16": _TYPES.BF16}
_Q8_BLOCK_WEIGHTS = gguf.GGML_QUANT_SIZES[_TYPES.Q8_0][0]
_SLAB_WEIGHTS = 2**22  # converted at a time, so that a large embedding needs little memory
_LOCK_WAIT_S = 1.0


@dataclass(frozen=True)
class _PlannedTensor:
    name: str  # as llama.cpp spells it
    source: LocalTensor
    row_order: npt.NDArray[np.intp] | None

    @property
    def type(self) -> gguf.GGMLQuantizationType:
        if len(self.source.shape) == 1:
            return _TYPES.F32
        return _TYPES.F16 if self.source.shape[-1] % _Q8_BLOCK_WEIGHTS else _TYPES.Q8_0

    @property
    def size_bytes(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.source.shape, self.type))

    def converted(self) -> npt.NDArray[Any]:
        rows = self.source.mmap_bytes().reshape(self.source.shape[0], -1)
        rows = rows if self.row_order is None else rows[self.row_order]
        slabs = np.array_split(rows, min(len(rows), -(-math.prod(self.source.shape) // _SLAB_WEIGHTS)))
        floats = (gguf.dequantize(np.asarray(slab), _STORED_TYPES[self.source.dtype]) for slab in slabs)
        return np.concatenate([gguf.quantize(slab, self.type) for slab in floats])


def converted_file(folder: Path, config: DenseConfig, cache_folder: Path, progress: Progress) -> Path:
    """Converts only if the checkpoint is new or has changed, and then deletes what it was converted to before."""
    with _source_errors(folder):
        sources = [(path.stat().st_size, path.stat().st_mtime_ns) for path in weight_files(folder)]
    home = cache_folder / "converted" / _digest(str(folder.resolve()))
    target = home / f"{_digest(_VERSION, config, sources)}-Q8_0.gguf"
    if target.exists():
        return target
    tensors = _plan(folder, config)
    total_bytes = sum(tensor.size_bytes for tensor in tensors)
    try:
        home.mkdir(parents=True, exist_ok=True)
        with _exclusively(home, progress, total_bytes):
            if not target.exists():
                for outdated in home.glob("*.gguf*"):  # also what a process that was killed has left
                    outdated.unlink()
                if shutil.disk_usage(home).free < total_bytes:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                _write(target, config, tensors, progress)
    except OSError as error:
        cause = error.strerror or "the disk took only part of it"  # NumPy reports a short write without a reason
        raise EngineError(
            f"Cannot write the model's Q8_0 form, which takes {-(-total_bytes // 10**6):,} MB, to {home} "
            f"({cause}). Make room there, or name a GGUF file on another disk."
        ) from error
    return target


def _digest(*key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:24]


@contextlib.contextmanager
def _exclusively(home: Path, progress: Progress, total_bytes: int) -> Iterator[None]:
    """While another worker converts, this one keeps reporting, so that it is not taken for hung."""
    lock = filelock.FileLock(home / "lock", timeout=_LOCK_WAIT_S)
    while not lock.is_locked:
        with contextlib.suppress(filelock.Timeout):
            progress("convert", 0, total_bytes)
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _source_errors(place: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise EngineError(f"The weights file {error.filename} is missing. Download the model again.") from error
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        # In the hub's cache the path is a link, and a new download would only link to the same damaged file.
        raise EngineError(
            f"{place} is cut off or damaged ({first_line(error)}). Delete {place.resolve()} and download it again."
        ) from error


def _plan(folder: Path, config: DenseConfig) -> list[_PlannedTensor]:
    """Checks every tensor against the config before anything is written."""
    stored: dict[str, LocalTensor] = {}
    for path in weight_files(folder):
        with _source_errors(path):
            for name, tensor in SafetensorsLocal(path).tensors.items():
                _check_extent(name, tensor)
                stored[name] = tensor
    shapes = config.tensor_shapes()
    # Ignoring a layer or a bias would give wrong text and no error. A tied head, or RoPE's table, may be stored anyway.
    unused = {name for name in stored.keys() - shapes.keys() if name.startswith("model.") and "inv_freq" not in name}
    for name in sorted(unused) + list(shapes):
        if (found := stored[name].shape if name in stored else None) != shapes.get(name):
            raise EngineError(
                f"The checkpoint in {folder} has {name} as {found or 'nothing'}, but its config.json calls for "
                f"{shapes.get(name, 'nothing')}. Use the config and the weights of one model."
            )
    names = gguf.get_tensor_name_map(config.architecture, config.num_hidden_layers)
    return [
        _PlannedTensor(str(names.get_name(name, (".weight", ".bias"))), stored[name], config.row_order(name))
        for name in shapes
    ]


def _check_extent(name: str, tensor: LocalTensor) -> None:
    extent = tensor.data_range
    if tensor.dtype not in _STORED_TYPES:
        raise UnconvertibleModelError(f"{name} in {extent.filename} is stored as {tensor.dtype}")
    size_bytes = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape or (1,), _STORED_TYPES[tensor.dtype]))
    if extent.size != size_bytes or not 0 < extent.offset <= extent.filename.stat().st_size - size_bytes:
        raise ValueError(f"it does not hold all of {name}")


def _write(target: Path, config: DenseConfig, tensors: list[_PlannedTensor], progress: Progress) -> None:
    writer = gguf.GGUFWriter(None, gguf.MODEL_ARCH_NAMES[config.architecture])
    config.add_metadata(writer)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for tensor in tensors:
        writer.add_tensor_info(tensor.name, tensor.source.shape, np.dtype(np.float32), tensor.size_bytes, tensor.type)
    if (divisors := config.rope_divisors()) is not None:
        writer.add_tensor_info("rope_freqs.weight", divisors.shape, divisors.dtype, divisors.nbytes)
    done_bytes, total_bytes = 0, sum(tensor.size_bytes for tensor in tensors)
    with _named_when_whole(target) as unfinished, contextlib.closing(writer):
        writer.write_header_to_file(unfinished)
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors:
            writer.write_tensor_data(tensor.converted())
            progress("convert", done_bytes := done_bytes + tensor.size_bytes, total_bytes)
        if divisors is not None:
            writer.write_tensor_data(divisors)


@contextlib.contextmanager
def _named_when_whole(target: Path) -> Iterator[Path]:
    """Yields a path to write to. A worker is stopped by SIGKILL, which leaves nothing of a file that has no name.

    Only Linux can name such a file later. Elsewhere the next conversion deletes what a killed worker has left.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, folder := os.open(target.parent, os.O_RDONLY))
        try:
            descriptor = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
            unfinished = Path(f"/proc/self/fd/{descriptor}")
        except (AttributeError, OSError):
            unfinished = target.with_name(f"{target.name}.partial")
            descriptor = os.open(unfinished, os.O_CREAT | os.O_WRONLY, 0o666)
            stack.callback(unfinished.unlink, missing_ok=True)
        stack.callback(os.close, descriptor)
        yield unfinished
        os.fsync(descriptor)
        if unfinished.parent == target.parent:
            unfinished.replace(target)
        else:  # Python follows the link in /proc only when it is given a folder's descriptor.
            os.link(unfinished, target.name, dst_dir_fd=folder)

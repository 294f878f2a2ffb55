"""Compiles CUDA source with NVRTC, which needs neither a toolkit nor a GPU, and keeps the result on disk."""

import contextlib
import hashlib
import os
import zlib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import platformdirs
from cuda.bindings import nvrtc

from kogd_kernels.mono.interface import Specialisation, generated_header

# Lambdas and constexpr helpers are device code too. Line numbers cost nothing and serve the sanitizer.
_OPTIONS = (b"-arch=sm_90a", b"-std=c++17", b"-default-device", b"-lineinfo")


class KernelError(Exception):
    """The kernel could not be compiled, loaded or run."""


def checked(result: tuple[Any, ...]) -> Any:
    """The values of a call into CUDA's bindings, which return the status first."""
    status, *values = result
    if int(status):
        raise KernelError(status.name)
    return values[0] if len(values) == 1 else values


def monokernel_sources(specialisation: Specialisation) -> dict[str, str]:
    folder = resources.files("kogd_kernels.mono") / "cuda"
    sources = {file.name: file.read_text(encoding="utf-8") for file in folder.iterdir()}
    return sources | {"generated.cuh": generated_header(specialisation)}


def compile_monokernel(specialisation: Specialisation) -> bytes:
    sources = monokernel_sources(specialisation)
    key = repr((specialisation.program, sorted(sources.items()), _OPTIONS, checked(nvrtc.nvrtcVersion())))
    path = platformdirs.user_cache_path("kogd") / "kernels" / f"{hashlib.sha256(key.encode()).hexdigest()}.zlib"
    # zlib is for its checksum: the driver is not told a binary's length, and would read past the end of a cut one.
    with contextlib.suppress(OSError, zlib.error):
        return zlib.decompress(path.read_bytes())
    cubin = compile_cubin(specialisation.program, sources)
    with contextlib.suppress(OSError):  # Without a cache, the next start only takes a few seconds longer.
        _write_atomically(path, zlib.compress(cubin))
    return cubin


def compile_cubin(main: str, sources: Mapping[str, str]) -> bytes:
    texts, names = [text.encode() for text in sources.values()], [name.encode() for name in sources]
    program = checked(nvrtc.nvrtcCreateProgram(sources[main].encode(), main.encode(), len(names), texts, names))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(_OPTIONS), list(_OPTIONS))
        if int(status):
            log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise KernelError(log.rstrip(b"\0").decode() or status.name)
        cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _write_atomically(path: Path, data: bytes) -> None:
    """Several workers may compile the same kernel at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

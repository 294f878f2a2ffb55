"""The monokernel compiles, with no GPU."""

import pytest

from kogd_engine._backends.requirements import mono_sizes
from kogd_engine._config import read_config
from kogd_kernels.mono.interface import Specialisation
from tests.kernels.machines import CONFIGS, named_config, require_module


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    require_module("cuda.bindings")
    from kogd_kernels.mono import compiler

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return compiler


@pytest.mark.parametrize("folder", CONFIGS, ids=lambda folder: folder.name)
def test_the_monokernel_compiles_for_each_model(compiler, folder):
    sizes = mono_sizes(read_config(folder))
    assert sizes.obstacle(132) is None
    assert compiler.compile_monokernel(Specialisation(sizes, False, 132)).startswith(b"\x7fELF")


@pytest.mark.parametrize(("is_float16", "blocks", "rows"), [(True, 114, 1), (False, 66, 2)])
def test_it_compiles_for_other_grids_and_rows(compiler, is_float16, blocks, rows):
    sizes = mono_sizes(named_config("Qwen2.5-Coder-7B", head_norm=True))
    assert compiler.compile_monokernel(Specialisation(sizes, is_float16, blocks, rows, True)).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", ["Qwen2.5-Coder-1.5B", "laneformer-2b-it"])
def test_it_compiles_for_fp8(compiler, name):
    sizes = mono_sizes(named_config(name, is_fp8=True))
    assert compiler.compile_monokernel(Specialisation(sizes, False, 132)).startswith(b"\x7fELF")


def test_the_cache_is_keyed_by_what_shapes_the_binary(compiler, monkeypatch):
    compiled = []
    monkeypatch.setattr(compiler, "compile_cubin", lambda *_: compiled.append(1) or bytes([len(compiled)]))
    sizes = mono_sizes(named_config("Qwen2.5-Coder-0.5B"))
    binaries = [compiler.compile_monokernel(Specialisation(sizes, False, blocks)) for blocks in (132, 114, 132)]
    assert binaries == [b"\1", b"\2", b"\1"]

"""What every test folder shares: the pocket-fim model, and skipping where a GPU or a program is missing."""

import os
import shutil
import signal

import pytest

pytest_plugins = ["tests.daemon.fixtures"]

_SLOWEST_FOLDERS = ("editors", "kernels")  # they go first, so that no process is left with one at the end


def pytest_configure():
    # A shell's background jobs ignore Ctrl-C, and so would every process that the tests start. This must come before
    # pynvim's import, since it keeps restoring the handler that it found then.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def pocket_fim(tmp_path_factory):
    """The folder of a tiny trained fill-in-the-middle model."""
    from tests.pocket_fim.unpack import unpack  # imports torch

    return unpack(tmp_path_factory.mktemp("models") / "pocket-fim")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:  # before xdist reads the marks
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(_group_of(item)))
    items.sort(key=lambda item: item.path.parent.name not in _SLOWEST_FOLDERS)
    yield
    _skip_without_gpu(items)  # after -k and -m have deselected


def _group_of(item):
    """Tests of one group run in one process, in order. So a file's daemon starts once, and one test has the GPU."""
    if item.get_closest_marker("gpu"):
        return "gpu"
    return "editors" if item.path.parent.name == "editors" else f"{item.path.parent.name}.{item.path.stem}"


def _skip_without_gpu(items):
    gpu_tests = [item for item in items if item.get_closest_marker("gpu")]
    if not gpu_tests:
        return
    import torch  # takes seconds, which runs without GPU tests need not pay

    if not torch.cuda.is_available():
        for item in gpu_tests:
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture(scope="session")
def require_program():
    """Gives a program's path. Without it the test skips, or fails where KOGD_TEST_REQUIRE_PROGRAMS is set."""

    def require(name):
        if (path := shutil.which(name)) is None:
            give_up = pytest.fail if os.environ.get("KOGD_TEST_REQUIRE_PROGRAMS") else pytest.skip
            give_up(f"needs `{name}` on PATH: see docs/internals/development.md")
        return path

    return require

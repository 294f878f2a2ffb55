"""One daemon for the tests of both editors: pocket-fim completes, and SmolLM2-360M-Instruct refactors."""

import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.editors.harness import EditorDaemon, HoldingDaemon


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(items):
    """Keeps these tests in one process, so that they share the daemon and each editor starts once."""
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.xdist_group("editors"))


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory, pocket_fim):
    """For fixtures that outlive a test. It may be stopped; `daemon` starts it again."""
    runner = EditorDaemon(tmp_path_factory.mktemp("editors"), pocket_fim)
    yield runner
    runner.close()


@pytest.fixture
def daemon(shared_daemon):
    """The shared daemon, serving, whatever the test before did to it."""
    shared_daemon.serve()
    return shared_daemon


@pytest.fixture(scope="class")
def holding_daemon():
    """For the real language server, where a test must decide what the model says and when."""
    # pytest's own folders are too long for a socket's path.
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(HoldingDaemon(f"ipc://{folder}/daemon")) as daemon:
        yield daemon

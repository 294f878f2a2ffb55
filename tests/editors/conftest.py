"""One daemon for the tests of both editors: pocket-fim completes, and SmolLM2-360M-Instruct refactors."""

from pathlib import Path

import pytest

from tests.editors.harness import EditorDaemon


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

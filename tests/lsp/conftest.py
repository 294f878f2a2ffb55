import tempfile

import pytest

from tests.lsp.harness import ScriptedDaemon


@pytest.fixture
def address():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are too long for a socket's path
        yield f"ipc://{folder}/daemon"


@pytest.fixture(scope="module")
def daemon():
    with tempfile.TemporaryDirectory() as folder:
        daemon = ScriptedDaemon(f"ipc://{folder}/daemon")
        yield daemon
        daemon.close()

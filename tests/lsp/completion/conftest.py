"""The scripted daemon, and the user who types."""

from contextlib import closing

import pytest

from kogd_lsp.completion import completer, generation, suggester
from tests.lsp.completion.harness import NEVER_S, User
from tests.lsp.harness import ScriptedDaemon


@pytest.fixture
def own_daemon(address, monkeypatch):
    """No clock has a say unless a test gives it one."""
    for module, name in [(completer, "IDLE_S"), (completer, "SLOW_IDLE_S"), (generation, "SOFT_DEADLINE_S")]:
        monkeypatch.setattr(module, name, NEVER_S)
    monkeypatch.setattr(suggester, "LINGER_S", NEVER_S)
    monkeypatch.setattr(suggester, "SAMPLES_WAIT_S", NEVER_S)
    monkeypatch.setattr(generation, "_SLOW_CHARACTERS_PER_S", 0)
    with closing(ScriptedDaemon(address)) as daemon:
        yield daemon


@pytest.fixture
def user(own_daemon):
    return User(own_daemon)

import functools

import pytest

from tests.engine.checkpoints import save_checkpoint
from tests.engine.loading.families import FAMILIES, SIZES


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """What kogd derives from GGUF files stays out of the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """Gives the folder of a family's unquantised checkpoint."""
    return functools.cache(
        lambda family: save_checkpoint(tmp_path_factory.mktemp(family), family, **SIZES | FAMILIES[family])
    )

import pytest

from tests.providers.upstream.mock_server import MockUpstream


@pytest.fixture
def mock():
    with MockUpstream() as server:
        yield server

import pytest

from tests.upstream.mock_server import MockUpstream


@pytest.fixture
def mock():
    with MockUpstream() as server:
        yield server

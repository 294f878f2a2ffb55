from tests.frontends.zmq.conftest import command, home  # noqa: F401

"""A real daemon on a mock upstream, and the `kogd` command in this process."""

import contextlib
import io
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import httpx

from kogd import cli
from tests.lsp.harness import eventually
from tests.providers.upstream.mock_server import MockUpstream


@contextlib.contextmanager
def empty_home():
    """In which none of the developer's own settings hold."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("KOGD_")}
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are too long for a socket's path
        home = Path(folder).resolve()
        variables = kept | {"KOGD_HOME": str(home), "XDG_CONFIG_DIRS": str(home / "system")}
        with mock.patch.dict(os.environ, variables, clear=True):
            yield home


def run_kogd(*arguments):
    """The exit status, stdout and stderr."""
    status, printed, said = None, io.TextIOWrapper(io.BytesIO()), io.StringIO()
    with mock.patch.multiple(sys, argv=["kogd", *map(str, arguments)], stdout=printed, stderr=said):
        try:
            cli.main()
        except SystemExit as ending:
            status = ending.code
    printed.seek(0)
    return status or 0, printed.read(), said.getvalue()


def kogd(*arguments):
    """What a command that succeeds prints."""
    status, printed, said = run_kogd(*arguments)
    assert not status, said
    return printed


class Box:
    """Its daemon is still starting when it is made, so that an editor can start meanwhile."""

    def __init__(self, stack):
        self.home = stack.enter_context(empty_home())
        self.address = f"ipc://{self.home}/daemon"
        self.upstream = stack.enter_context(MockUpstream())
        with socket.create_server(("127.0.0.1", 0)) as probe:
            place = f"127.0.0.1:{probe.getsockname()[1]}"
        self.http = stack.enter_context(httpx.Client(base_url=f"http://{place}", trust_env=False, timeout=60))
        flags = ["--model", "none", "--upstream", self.upstream.url, "--listen", self.address, "--http", place]
        self._daemon = stack.enter_context(subprocess.Popen([sys.executable, "-m", "kogd", "serve", *flags]))
        stack.callback(self._daemon.kill)
        os.environ["KOGD_CONNECT"] = self.address

    def is_ready(self):
        assert self._daemon.poll() is None, "the daemon has exited"
        with contextlib.suppress(httpx.ConnectError):
            return self.http.get("/health").is_success
        return False

    def wait(self):
        eventually(self.is_ready)

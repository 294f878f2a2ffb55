"""The daemon that both editors talk to, and the environment that an editor runs in."""

import os
import sysconfig
from concurrent.futures import ThreadPoolExecutor

from tests.daemon.harness import Kogd, eventually

REFACTOR_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


class EditorDaemon(Kogd):
    """`kogd serve` in a private home. The refactor model loads on first use, and again after a restart."""

    def __init__(self, home, model, refactor_model=REFACTOR_MODEL):
        super().__init__(home, KOGD_MODEL=model, KOGD_REFACTOR_MODEL=refactor_model)

    def talk(self, conversation, **options):
        """In a thread, since Playwright keeps an event loop running in this one."""
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(super().talk, conversation, **options).result()

    def serve(self):
        """Starts the daemon unless it runs, and waits until it serves."""
        if self.report() is not None:
            return
        serving = self.start("serve")
        eventually(lambda: serving.poll() is not None or ((report := self.report()) and report.ready))
        assert serving.poll() is None, serving.stderr.read()

    def stop(self):
        result = self.run("stop")
        assert result.returncode == 0, result.stderr

    def editor_environment(self, folder):
        """Puts `kogd` on PATH and the editor's own files in `folder`.

        The address is given, so that the editor starts no daemon of its own while this one is stopped.
        """
        folders = {f"XDG_{kind}_HOME": str(folder / kind.lower()) for kind in ("CONFIG", "DATA", "STATE", "CACHE")}
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        return self.environment | folders | {"PATH": path, "KOGD_CONNECT": self.address}

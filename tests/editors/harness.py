"""The daemon that both editors talk to, and the environment that an editor runs in."""

import os
import queue
import sysconfig
from concurrent.futures import ThreadPoolExecutor

from kogd_comm.wire.messages import Chat, Chunk, Complete, Hello, Welcome
from tests.daemon.harness import Kogd, eventually
from tests.lsp.harness import WAIT_S, ScriptedDaemon
from tests.lsp.refactor.harness import fenced

REFACTOR_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

STUB = "def double(n):  \n    ‸pass"  # with blanks and an end that saving tidies
FILLED = "def double(n):\n    return 2 * n\n"
# What is left of these at the closer is a case of its own: it ends in another closer, or it does not.
PAST_THE_CLOSER = ["a, int):\n        return a", "a, int):\n        return str(a)"]
OPEN_CALL = "def f(a):\n    if isinstance(‸)\n"


class HoldingDaemon(ScriptedDaemon):
    """Serves chats too, and does nothing else until the test has called `answer_chat`."""

    def __init__(self, address):
        self._chat_answers = queue.Queue()
        super().__init__(address)

    def answer_chat(self, code):
        """With None, the chat stays open."""
        self._chat_answers.put(code)

    def held_completion(self, typed):
        """The request that was made after this was typed. `reason` must be None."""
        return self.latest(lambda request: isinstance(request, Complete) and request.typed.endswith(typed))

    def held_chat(self):
        return self.latest(lambda request: isinstance(request, Chat))

    def _replies(self, request):
        if isinstance(request, Chat):
            self.requests.put(request)
            if code := self._chat_answers.get(timeout=WAIT_S):
                yield Chunk(id=request.id, text=fenced(code))
                yield self._finished(request.id, "stop", output_tokens=1)
        elif isinstance(request, Hello):
            yield Welcome(id=request.id, purpose=request.purpose, **self.welcome)
        else:
            yield from super()._replies(request)


def scripted_environment(folder, daemon):
    """For an editor that needs no model. Its home and kogd's are in `folder`."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.defpath])
    places = {"HOME": str(folder), "KOGD_HOME": str(folder / "kogd"), "XDG_CONFIG_DIRS": str(folder / "system")}
    return places | {"PATH": path, "KOGD_CONNECT": daemon.address, "LANG": "C.UTF-8"}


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

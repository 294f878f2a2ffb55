"""A user who types into a `Completer`, with a scripted daemon on a real socket."""

import asyncio
import functools
import queue
from contextlib import closing
from pathlib import Path

from kogd_comm.wire.client import DaemonClient
from kogd_lsp.completion.completer import Completer
from kogd_lsp.completion.cursor import cursor_after, end_of
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.completion.suggester import EditorSession
from kogd_lsp.connection import DaemonConnection
from kogd_lsp.context.workspace import Workspace
from kogd_lsp.documents.document import Position
from kogd_lsp.preferences import Preferences
from tests.lsp.harness import WAIT_S

HEADER = "import os\n\n\ndef f(a):\n    "
BELOW = "\n\n\ndef g():\n    return 2\n"
BODY = "b = len(a) + 1\n    return b"
NEVER_S = 1000


class User:
    """One open file, with the cursor after `HEADER`."""

    def __init__(self, daemon):
        async def connect():
            return DaemonClient(daemon.address)

        self.daemon, self.shared = daemon, EditorSession(DaemonConnection(connect))
        self.fault = None  # of the settings
        self.completer = Completer(self.shared, lambda: self.fault)

    async def open(self, before=HEADER, after=BELOW, name="a.py", **preferences):
        preferences = Preferences(**preferences)
        self.source = SourceFile(Path("/project", name), before + after, Workspace(None, preferences), preferences)
        self.cursor = end_of(Position(0, 0), before.replace("\r\n", "\n"))
        self.completer.opened(self.source)
        await self.shared.connection.link()

    def type(self, text, over=0):
        self.source.edit(self.cursor, self.cursor._replace(column=self.cursor.column + over), text)
        self.cursor = cursor_after(self.cursor, text)
        self.completer.edited(self.source, self.cursor)

    def erase(self):
        end, self.cursor = self.cursor, self.cursor._replace(column=self.cursor.column - 1)
        self.source.edit(self.cursor, end, "")
        self.completer.edited(self.source, self.cursor)

    def ask(self, manual=False):
        async def texts():
            hits = await self.completer.suggest(self.source, self.cursor, manual=manual)
            return [hit.suggestion.text for hit in hits]

        return asyncio.create_task(texts())

    async def heard(self, text):
        """Waits until the running request has read this."""
        await until(lambda: self.shared.request_log.records[-1].model_text == text)

    async def sent(self):
        """The requests that have reached the daemon, once all that were under way have."""
        await asyncio.sleep(0)
        await self.shared.connection.now()[0].status()
        return [self.daemon.requests.get() for _ in range(self.daemon.requests.qsize())]


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def next_in(items: queue.Queue):
    await until(items.qsize)
    return items.get()


def in_loop(test):
    @functools.wraps(test)
    def run(user, **fixtures):
        async def main():
            with closing(user.shared.connection):
                await asyncio.wait_for(test(user, **fixtures), WAIT_S)

        asyncio.run(main())

    return run

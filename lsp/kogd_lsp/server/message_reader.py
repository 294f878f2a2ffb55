"""LSP's framing of incoming messages. pygls's reader takes several turns of the event loop for each."""

import asyncio
import os
import re
import stat
import sys
from collections.abc import Callable

_READ_BYTES = 2**16  # with a larger buffer, malloc would map and unmap memory for each read
_HEADER = re.compile(rb"^Content-Length: (\d{1,18})\r\n(?:.*\n)*?[^\S\n]*\n", re.MULTILINE)


class MessageReader:
    """Cuts a stream into LSP's messages, and calls `on_body` for each, in the loop's turn that has read it."""

    def __init__(self, on_body: Callable[[bytes], None]) -> None:
        self.unread = bytearray()
        self._on_body = on_body
        self._is_paused = False
        self._ended = asyncio.Event()

    async def read(self, descriptor: int) -> None:
        """Returns once the stream has ended, and all of its whole messages have been handled."""
        mode = os.fstat(descriptor).st_mode
        if sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            await self._read_on_loop(descriptor)
            await self._delivered()
        else:  # the loop cannot watch it
            while not self._ended.is_set():
                self._feed(await asyncio.to_thread(os.read, descriptor, _READ_BYTES))
                await self._delivered()  # a thread that waits for input would keep the process alive after `exit`

    def stop(self) -> None:
        self._ended.set()

    async def _delivered(self) -> None:
        while self._is_paused:
            await asyncio.sleep(0)

    async def _read_on_loop(self, descriptor: int) -> None:
        loop = asyncio.get_running_loop()

        def read_some() -> None:
            try:
                data = os.read(descriptor, _READ_BYTES)
            except BlockingIOError:
                return
            except OSError:
                data = b""
            self._feed(data)

        loop.add_reader(descriptor, read_some)
        try:
            await self._ended.wait()
        finally:
            loop.remove_reader(descriptor)

    def _feed(self, data: bytes) -> None:
        self.unread += data
        if not data:
            self.stop()
        elif not self._is_paused:
            self._deliver()

    def _deliver(self) -> None:
        self._is_paused = False
        while (header := _HEADER.search(self.unread)) and (end := header.end() + int(header[1])) <= len(self.unread):
            body = bytes(self.unread[header.end() : end])
            del self.unread[:end]
            if body:
                self._on_body(body)
            # A request's task must begin before the next message is handled. Otherwise an edit that arrived with the
            # request would overtake it, and its position would be read in the wrong text.
            if b'"id"' in body:
                self._is_paused = True
                asyncio.get_running_loop().call_soon(self._deliver)
                return

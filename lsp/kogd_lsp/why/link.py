"""Lets the user's own terminal ask a running language server for its report, which contains source text.

Each server listens on the loopback interface, which every platform has. It writes its port and a random password to an
endpoint file that only the user can read. The file is valid for as long as the server holds its lock.
"""

import asyncio
import contextlib
import hashlib
import hmac
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Literal

import filelock
import msgspec

TIMEOUT_S = 3.0
_LOOPBACK = "127.0.0.1"
_MAX_ANSWER_BYTES = 16 * 2**20


class _Endpoint(msgspec.Struct):
    version: Literal[1]
    pid: int
    port: int
    password: str


class _WhyQuery(msgspec.Struct):
    password: str
    count: int
    full: bool


class WhyReply(msgspec.Struct):
    text: str
    active_at_s: float = 0.0  # of the latest request, on `time.time`


@contextlib.asynccontextmanager
async def answering(folder: Path, answer: Callable[[int, bool], WhyReply]) -> AsyncIterator[None]:
    """`answer` gets the number of requests to show, and whether in full. Raises `OSError` on entry."""
    password = secrets.token_hex(16)

    async def reply(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError, RecursionError):
            async with asyncio.timeout(TIMEOUT_S):
                query = msgspec.json.decode(await reader.readline(), type=_WhyQuery)
                if hmac.compare_digest(query.password.encode(), password.encode()):
                    writer.write(msgspec.json.encode(answer(query.count, query.full)) + b"\n")
                    await writer.drain()

    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    _live_endpoints(folder)
    path = folder / f"{_host()}-{secrets.token_hex(8)}.json"
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(contextlib.closing(await asyncio.start_server(reply, _LOOPBACK, 0)))
        stack.callback(_remove, path)
        stack.enter_context(_lock(path))
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(msgspec.json.encode(_Endpoint(1, os.getpid(), server.sockets[0].getsockname()[1], password)))
        yield


async def ask_all(folder: Path, count: int, full: bool) -> list[WhyReply]:
    """The answer of each running server, with the one that was used last at the end."""
    answers = await asyncio.gather(*(_ask(path, count, full) for path in _live_endpoints(folder)))
    return sorted(filter(None, answers), key=lambda answer: answer.active_at_s)


async def _ask(path: Path, count: int, full: bool) -> WhyReply | None:
    try:
        endpoint = msgspec.json.decode(path.read_bytes(), type=_Endpoint)
    except (OSError, ValueError):  # it is being written or removed, or is another version's
        return None
    try:
        async with asyncio.timeout(TIMEOUT_S):
            reader, writer = await asyncio.open_connection(_LOOPBACK, endpoint.port, limit=_MAX_ANSWER_BYTES)
            with contextlib.closing(writer):
                writer.write(msgspec.json.encode(_WhyQuery(endpoint.password, count, full)) + b"\n")
                return msgspec.json.decode(await reader.readline(), type=WhyReply)
    except (OSError, ValueError):  # it is suspended, or runs in a container
        return WhyReply(f"language server {endpoint.pid} does not answer this terminal; use its editor's why command")


def _live_endpoints(folder: Path) -> list[Path]:
    """Also deletes the files of servers that were killed, whose ports may belong to other programs by now."""
    live = []
    for path in sorted(folder.glob(f"{_host()}-*.json")):
        try:
            with _lock(path):
                pass
        except filelock.Timeout:
            live.append(path)
        else:
            _remove(path)
    return live


def _lock(endpoint: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(endpoint.with_suffix(".lock"), mode=0o600, blocking=False)


def _remove(endpoint: Path) -> None:
    for path in (endpoint, endpoint.with_suffix(".lock")):
        with contextlib.suppress(OSError):
            path.unlink()


def _host() -> str:
    """A hash of the host's name, since several machines may share a home folder."""
    return hashlib.sha256(os.fsencode(socket.gethostname())).hexdigest()[:8]

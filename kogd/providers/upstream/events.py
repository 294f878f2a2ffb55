"""Reads a reply's body in bounded memory."""

import contextlib
import re
from collections.abc import AsyncGenerator

import httpx

MAX_EVENT_BYTES = 2**20
_LINE_END = re.compile(rb"\r\n|\n|\r(?!\Z)")  # a last CR may be half of a CRLF


class OversizeEventError(Exception):
    pass


async def read_start(response: httpx.Response, limit_bytes: int) -> bytes:
    content = bytearray()
    async for block in response.aiter_raw():
        content += block
        if len(content) >= limit_bytes:
            break
    return bytes(content[:limit_bytes])


async def server_events(response: httpx.Response) -> AsyncGenerator[bytes]:
    """The data of each server-sent event."""
    data = bytearray()
    async with contextlib.aclosing(body_lines(response)) as lines:
        async for line in lines:
            field, _, value = line.partition(b":")
            if field in (b"data", b"error"):  # older llama.cpp servers send the second
                data += (value if field == b"data" else b'{"error":%b}' % value) + b"\n"
            elif not line and data:
                yield bytes(data.strip())
                data.clear()
            if len(data) > MAX_EVENT_BYTES:
                raise OversizeEventError


async def body_lines(response: httpx.Response) -> AsyncGenerator[bytes]:
    """httpx's own lines are unbounded, and also end at U+2028 within JSON."""
    unfinished = b""
    async for block in response.aiter_raw():
        *lines, unfinished = _LINE_END.split(unfinished + block)
        for line in lines:
            yield line
        if len(unfinished) > MAX_EVENT_BYTES:
            raise OversizeEventError

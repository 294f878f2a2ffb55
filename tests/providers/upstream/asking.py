"""One request through a fresh `Upstream`."""

import asyncio
import contextlib

from kogd.config.settings import UpstreamSettings
from kogd.providers.upstream.client import Upstream
from kogd_comm.wire.messages import Chat, Complete


def complete(**fields):
    return Complete(**{"path": "m.py", "prefix": ("P\n",), "typed": "T", "suffix": "S"} | fields)


def chat(content="hello", **fields):
    return Chat(**{"turns": ({"role": "user", "content": content},)} | fields)


def using(url, action, **settings):
    async def run():
        async with contextlib.aclosing(Upstream(UpstreamSettings(url, **settings))) as upstream:
            return await action(upstream)

    return asyncio.run(run())


async def collect(upstream, request):
    *chunks, finished = [reply async for reply in upstream.stream(request)]
    return "".join(chunk.text for chunk in chunks), finished


def ask(url, request, **settings):
    """The answer's text, and its `Finished`."""
    return using(url, lambda upstream: collect(upstream, request), **settings)


def welcome(url, purpose="complete", **settings):
    return using(url, lambda upstream: upstream.welcome(purpose), **settings)

"""The real listener on real sockets, in the test's own process, before a daemon that only echoes."""

import asyncio
import contextlib
import dataclasses
import functools
import inspect

import msgspec
import zmq
import zmq.asyncio

from kogd.config.settings import load_settings
from kogd.frontends.zmq.listener import Listener
from kogd.keys import KeyStore
from kogd.keys.membership import Membership, save_membership
from kogd_comm.wire.client import DaemonClient
from kogd_comm.wire.codec import decode_reply, encode
from kogd_comm.wire.curve import ClientKeys, public_key_of
from kogd_comm.wire.loop import run
from kogd_comm.wire.messages import Chunk, Complete, Finished, Report, Status, Stop, Work
from tests.daemon.harness import PATIENCE_S, collect, free_port

COUNTS = {"prompt_tokens": 1, "cached_tokens": 0, "output_tokens": 1, "first_token_ms": 0.0, "decode_ms": 0.0}
REPORT = Report(ready=True, pid=1, kogd_version="0", automatic=False, state="ready", model="echo")
NEVER_ENDS = 77  # as a seed


class Box:
    def __init__(self):
        self.port = free_port()
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.store = KeyStore()
        self.settings = load_settings({"listen": self.address})
        self.report = REPORT
        self.heard, self.gone = [], []
        self.cleanup = contextlib.ExitStack()
        self.context = zmq.asyncio.Context()
        self.start()

    def start(self):
        self.listener = Listener(self.settings, self._on_request, self.gone.append)

    def restart(self):
        self.listener.close()
        self.start()

    def close(self):
        self.cleanup.close()
        self.context.destroy(linger=0)
        self.listener.close()

    def keys(self, user):
        return ClientKeys(public_key_of(self.store.secret_key()), self.store.add_key(user))

    def join(self):
        save_membership(Membership(user="ann", address=self.address, **dataclasses.asdict(self.keys("ann"))))

    def client(self, keys, address=None, **options):
        client = DaemonClient(address or self.address, keys=keys, **options)
        self.cleanup.callback(client.close)
        return client

    def dealer(self, keys, address=None, **options):
        """A bare socket, for what kogd's client would never send."""
        dealer = self.context.socket(zmq.DEALER)
        dealer.linger = 0
        dealer.reconnect_ivl = -1
        for name, value in options.items():
            setattr(dealer, name, value)
        if keys is not None:
            keys.secure(dealer)
        dealer.connect(address or self.address)
        self.cleanup.callback(dealer.close)
        return dealer

    async def echoes(self, client, request):
        """Whether the daemon was handed exactly this request."""
        await collect(client, request)
        return msgspec.structs.replace(self.heard[-1][1], id=0) == request

    def _on_request(self, peer, request):
        self.heard.append((peer, request))
        if isinstance(request, Status | Stop):
            self.listener.send(peer, msgspec.structs.replace(self.report, id=request.id))
        elif isinstance(request, Work):
            text = request.typed[-10:] if isinstance(request, Complete) else ""
            self.listener.send(peer, Chunk(id=request.id, text=text))
            if request.seed != NEVER_ENDS:
                self.listener.send(peer, Finished(id=request.id, reason="stop", **COUNTS))


def with_box(scenario):
    """Makes a test of a coroutine function whose first argument is a `Box`."""

    @functools.wraps(scenario)
    def test(**fixtures):
        async def main():
            faults = []
            asyncio.get_running_loop().set_exception_handler(lambda _, context: faults.append(context))
            with contextlib.closing(Box()) as box:
                await asyncio.wait_for(scenario(box, **fixtures), PATIENCE_S)
            assert not faults

        run(main())

    test.__signature__ = inspect.Signature(list(inspect.signature(scenario).parameters.values())[1:])
    return test


async def ask(dealer, message):
    await dealer.send(message if isinstance(message, bytes) else encode(message))
    return decode_reply(await dealer.recv())


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)

"""The client against a daemon scripted on a real socket."""

import asyncio
import contextlib
import tempfile

import pytest
import zmq
import zmq.asyncio

from kogd_comm.wire.client import DaemonClient, DaemonError, DaemonLostError, NoDaemonError
from kogd_comm.wire.codec import MAX_MESSAGE_BYTES, decode_request, encode
from kogd_comm.wire.messages import Cancel, Chunk, Complete, Failed, Finished, Hello, Progress, Unloaded, Welcome
from tests.daemon.harness import PATIENCE_S

REQUEST = Complete(path="a.py", prefix=("x = 1\n",), typed="y", suffix="")
COUNTS = {"prompt_tokens": 1, "cached_tokens": 0, "output_tokens": 1, "first_token_ms": 0.0, "decode_ms": 0.0}


class Script:
    def __init__(self, address):
        self.address = address
        self.listen()

    def listen(self):
        self.context = zmq.asyncio.Context()
        self.socket = self.context.socket(zmq.ROUTER)
        self.socket.bind(self.address)

    def vanish(self):
        self.context.destroy(linger=1000)

    async def receive(self):
        self.peer, frame = await self.socket.recv_multipart()
        return decode_request(frame)

    async def send(self, message):
        await self.socket.send_multipart([self.peer, message if isinstance(message, bytes) else encode(message)])


def scripted(scenario):
    async def main(address):
        daemon = Script(address)
        with contextlib.closing(DaemonClient(address)) as client:
            try:
                await asyncio.wait_for(scenario(daemon, client), PATIENCE_S)
            finally:
                daemon.vanish()

    def test():
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(main(f"ipc://{folder}/s"))

    return test


async def collect(client, request=REQUEST):
    return [reply async for reply in client.complete(request)]


@scripted
async def test_interleaved_replies_reach_their_own_requests(daemon, client):
    tasks = [asyncio.create_task(collect(client)) for _ in range(2)]
    ids = [(await daemon.receive()).id for _ in tasks]
    for number in range(300):
        await daemon.send(Chunk(id=ids[number % 2], text=str(number)))
    for request_id in ids:
        await daemon.send(Finished(id=request_id, reason="stop", **COUNTS))
    for start, task in enumerate(tasks):
        *chunks, last = await task
        assert [chunk.text for chunk in chunks] == [str(number) for number in range(start, 300, 2)]
        assert last.reason == "stop"


@scripted
async def test_chunks_that_wait_together_can_come_as_one(daemon, client):
    replies = client.complete(REQUEST, joins_chunks=True)
    first = asyncio.ensure_future(anext(replies))
    request = await daemon.receive()
    await daemon.send(Chunk(id=request.id, text="a"))
    assert (await first).text == "a"
    for reply in (Chunk(id=request.id, text="b"), Chunk(id=request.id, text="c")):
        await daemon.send(reply)
    await daemon.send(finished := Finished(id=request.id, reason="stop", **COUNTS))
    greeting = asyncio.create_task(client.hello())  # once it is answered, all of that has arrived
    await daemon.send(Welcome(id=(await daemon.receive()).id, model="m", context_bytes=1))
    await greeting
    assert [reply async for reply in replies] == [Chunk(id=request.id, text="bc"), finished]


@scripted
async def test_hello_reports_progress_and_is_cached_until_the_model_unloads(daemon, client):
    seen = []
    for model in ("first", "second"):
        task = asyncio.create_task(client.hello(seen.append))
        hello = await daemon.receive()
        assert isinstance(hello, Hello)
        await daemon.send(Progress(id=hello.id, model=model, stage="load", done=1, total=2))
        await daemon.send(Welcome(id=hello.id, model=model, context_bytes=10))
        assert (await task).model == (await client.hello()).model == seen[-1].model == model

        task = asyncio.create_task(collect(client))
        request = await daemon.receive()
        await daemon.send(Unloaded())
        await daemon.send(Finished(id=request.id, reason="stop", **COUNTS))
        await task


@scripted
async def test_a_request_goes_out_unread_and_still_finishes_after_one_cancellation(daemon, client):
    replies = client.complete(REQUEST)
    request = await daemon.receive()
    for _ in range(2):
        client.cancel(request.id)
    client.complete(REQUEST)
    assert await daemon.receive() == Cancel(id=request.id)
    assert (await daemon.receive()).id == request.id + 1
    await daemon.send(finished := Finished(id=request.id, reason="cancelled", **COUNTS))
    assert [reply async for reply in replies] == [finished]


@scripted
async def test_leaving_early_cancels(daemon, client):
    task = asyncio.create_task(collect(client))
    request = await daemon.receive()
    task.cancel()
    assert await daemon.receive() == Cancel(id=request.id)

    replies = client.complete(REQUEST)
    task = asyncio.ensure_future(anext(replies))
    request = await daemon.receive()
    await daemon.send(Chunk(id=request.id, text="a"))
    await task
    await replies.aclose()
    assert await daemon.receive() == Cancel(id=request.id)


@scripted
async def test_a_lost_daemon_fails_the_request_which_its_successor_never_sees(daemon, client):
    task = asyncio.create_task(collect(client))
    await daemon.receive()
    daemon.vanish()
    with pytest.raises(DaemonLostError):
        await task
    with pytest.raises(NoDaemonError, match="kogd serve"):
        await collect(client)

    daemon.listen()
    task = asyncio.create_task(client.hello())
    assert isinstance(await daemon.receive(), Hello)
    task.cancel()


@scripted
async def test_last_words_win_over_the_lost_connection(daemon, client):
    task = asyncio.create_task(collect(client))
    await daemon.send(Failed(id=(await daemon.receive()).id, error="out of cheese"))
    daemon.vanish()
    with pytest.raises(DaemonError, match="out of cheese"):
        await task


@scripted
async def test_replies_that_cannot_be_understood_fail_the_request(daemon, client):
    for reply, words in [
        (b"\xc1", "malformed"),
        (Chunk(id=1, text="", version=99), "version 99"),
        (Failed(id=0, error="unreadable"), "unreadable"),
    ]:
        task = asyncio.create_task(collect(client))
        await daemon.receive()
        await daemon.send(reply)
        with pytest.raises(DaemonError, match=words):
            await task


@scripted
async def test_requests_that_cannot_be_sent_are_refused_by_the_client(daemon, client):
    for typed, words in [("\ud800", "surrogate"), ("x" * MAX_MESSAGE_BYTES, "over the limit")]:
        with pytest.raises(DaemonError, match=words):
            await collect(client, Complete(path="a", prefix=(), typed=typed, suffix=""))
    with pytest.raises(DaemonError, match="nonsense"):
        await DaemonClient("nonsense").hello()


@scripted
async def test_closing_as_the_daemon_exits_leaves_later_clients_working(daemon, client):
    for _ in range(300):
        task = asyncio.create_task(client.hello())
        await daemon.send(Welcome(id=(await daemon.receive()).id, model="m", context_bytes=1))
        await task
        daemon.socket.close(linger=0)
        client.close()
        daemon.vanish()
        daemon.listen()

"""An older client keeps working: version 1's frames are pinned, and what a later daemon may add breaks nothing."""

import json
from pathlib import Path

import msgspec
import pytest

from kogd_comm.wire.client import DaemonError
from kogd_comm.wire.codec import decode_reply, encode
from kogd_comm.wire.messages import Chunk, Complete, Finished, Report
from tests.daemon.harness import collect, request
from tests.frontends.zmq.harness import COUNTS, ask, until, with_box

FRAMES = json.loads((Path(__file__).parents[2] / "surface/formats/frames-1.json").read_text())


def keeps(now, then):
    """Whether every field of `then` is in `now`, with the same value."""
    if isinstance(then, dict):
        return all(name in now and keeps(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(keeps, now, then))
    return now == then


def fields(message):
    return msgspec.msgpack.decode(encode(message))


@with_box
async def test_the_daemon_understands_the_first_clients_requests(box):
    dealer, frames = box.dealer(box.keys("ann")), [bytes.fromhex(frame) for frame in FRAMES["requests"]]
    for frame in frames:
        await dealer.send(frame)
    await until(lambda: len(box.heard) == len(frames))
    sent = [msgspec.msgpack.decode(frame) for frame in frames]
    assert [each["type"] for each in sent[2:5]] == ["Complete", "Packed", "Packed"]
    assert isinstance(sent[4]["suffix"][0], int)  # a hash, so the hash function is pinned too
    sent[3:5] = sent[2], sent[2]
    assert keeps([fields(heard) for _, heard in box.heard], sent)


@pytest.mark.parametrize("frame", list(map(bytes.fromhex, FRAMES["replies"])), ids=range(len(FRAMES["replies"])))
def test_replies_keep_every_field_that_the_first_client_reads(frame):
    assert keeps(fields(decode_reply(frame)), msgspec.msgpack.decode(frame))


def answer_with(box, *replies):
    def answer(peer, asked):
        for reply in replies:
            box.listener.send(peer, {"id": asked.id, "version": 1} | reply)

    box.listener._on_request = answer


@with_box
async def test_a_later_daemons_fields_replies_and_values_break_nothing(box):
    client = box.client(box.keys("ann"))
    answer_with(
        box,
        {"type": "Weather", "id": 0},
        {"type": "Unloaded", "id": 0, "purpose": "embed"},
        {"type": "Position", "ahead": 3},
        {"type": "Chunk", "text": "a", "odds": [0.5]},
        {"type": "Finished", "reason": "bored", "joules": 2} | COUNTS,
    )
    assert await collect(client, request()) == ("a", Finished(id=1, reason="bored", **COUNTS))

    worker = {"purpose": "embed", "model": "m", "state": "napping"}
    answer_with(box, fields(box.report) | {"id": 2, "version": 9, "state": "napping", "workers": [worker], "fans": 4})
    assert (await client.status()).state == "napping"

    answer_with(box, {"type": "Failed", "error": "too hot", "code": "thermal"})
    with pytest.raises(DaemonError, match="too hot"):
        await collect(client, request())

    answer_with(box, {"type": "Chunk", "version": 2, "words": []})
    with pytest.raises(DaemonError, match=r"daemon speaks protocol version 2.*upgrade the client's kogd"):
        await collect(client, request())


@with_box
async def test_a_later_clients_fields_are_ignored_and_its_messages_refused_by_name(box):
    dealer = box.dealer(box.keys("ann"))
    reply = await ask(dealer, msgspec.msgpack.encode({"type": "Embed", "id": 4}))
    assert (reply.id, reply.code) == (4, "version") and "does not know the message Embed" in reply.error
    assert isinstance(await ask(dealer, msgspec.msgpack.encode({"type": "Status", "version": 9})), Report)
    assert isinstance(await ask(dealer, msgspec.msgpack.encode(fields(request()) | {"mood": "good"})), Chunk)
    assert isinstance(box.heard[-1][1], Complete)

"""Context that the daemon holds travels as hashes."""

import argparse
import asyncio
import contextlib
import inspect

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.harness.relay import Relay
from kogd.frontends.zmq import router_socket as door
from kogd_comm.wire.codec import WireError, decode_request, encode
from kogd_comm.wire.messages import Complete, ContextFile, Packed
from kogd_comm.wire.packing import Packer, TextCache, hash_of, unpack
from tests.daemon.harness import collect, request
from tests.frontends.zmq.harness import NEVER_ENDS, ask, until, with_box

CODE = inspect.getsource(argparse)
FILES = tuple(ContextFile(f"src/package/file_{n}.py", CODE[n * 1500 :][:1500]) for n in range(4))
PARTS = tuple(CODE[6000 + n * 1000 :][:1000] for n in range(6))
WHOLE = request(files=FILES, prefix=PARTS, suffix=CODE[12_000:16_000])


def anchored(key):
    return msgspec.structs.replace(WHOLE, typed=CODE[20_000 : 20_000 + key])


def unanchored(key):
    """The cursor moves on through the file: the last part grows, and the suffix changes at both of its ends."""
    cursor = 12_000 + 29 * key
    return request(files=FILES, prefix=(*PARTS[:3], CODE[9000:cursor]), suffix=CODE[cursor : cursor + 4000])


@pytest.mark.parametrize("keystroke", [anchored, unanchored])
@with_box
async def test_a_keystroke_costs_one_round_trip_and_under_2_kb(box, keystroke, monkeypatch):
    monkeypatch.setattr(door, "_SILENCE_MS", 10**6)  # the heartbeats of both sides would count as turns
    box.restart()
    with contextlib.closing(Relay(box.port, round_trip_s=0.040, bits_per_s=5e6)) as relay:
        client = box.client(box.keys("ann"), await relay.start(), silence_timeout_s=1000)
        assert await box.echoes(client, keystroke(0)) and relay.byte_count("up") > 15_000
        for key in range(1, 30):
            relay.turns.clear()
            assert await box.echoes(client, keystroke(key))
            assert [turn.direction for turn in relay.turns] == ["up", "down"]
            assert relay.byte_count("up") + relay.byte_count("down") < 2000


@with_box
async def test_a_miss_is_mended_unseen(box):
    client = box.client(box.keys("ann"))
    await collect(client, WHOLE)
    client.close()
    box.restart()
    answers = await asyncio.gather(*(collect(client, anchored(key)) for key in (1, 2, 3)))
    assert [text for text, _ in answers] == [anchored(key).typed for key in (1, 2, 3)]
    assert [msgspec.structs.replace(heard, id=0) for _, heard in box.heard[1:]] == [anchored(key) for key in (1, 2, 3)]


@with_box
async def test_a_miss_keeps_a_promotion_and_does_not_revive_what_was_cancelled(box):
    client = box.client(box.keys("ann"))
    await collect(client, WHOLE)
    client.close()
    box.restart()
    dropped = asyncio.create_task(collect(client, anchored(1)))
    await asyncio.sleep(0)
    dropped.cancel()
    speculative = msgspec.structs.replace(anchored(2), priority="speculative", seed=NEVER_ENDS)
    replies = client.complete(speculative, on_sent=client.promote)
    await anext(replies)
    await replies.aclose()
    await client.status()
    (mended,) = [heard for _, heard in box.heard[1:] if isinstance(heard, Complete)]
    assert (mended.typed, mended.priority) == (speculative.typed, "interactive")


@with_box
async def test_one_users_text_is_not_anothers_to_name(box):
    await collect(box.client(box.keys("ann")), WHOLE)
    named = Packed(id=1, request=request(), files=(), prefix=(), suffix=(hash_of(WHOLE.suffix),), typed=())
    assert (await ask(box.dealer(box.keys("bob")), named)).code == "missing"
    await ask(box.dealer(box.keys("ann")), named)
    assert len(box.heard) == 2 and box.heard[1][1].suffix == WHOLE.suffix

    box.store.revoke("ann")
    await until(lambda: len(box.gone) == 2)
    assert (await ask(box.dealer(box.keys("ann")), named)).code == "missing"


@with_box
async def test_hashes_cannot_swell_past_the_limit(box):
    dealer, text = box.dealer(box.keys("ann")), "x" * 100_000
    for pieces, words in [((text, *[hash_of(text)] * 9000), "characters"), (("",) * 20_000, "pieces")]:
        reply = await ask(dealer, Packed(id=1, request=request(), files=(), prefix=(), suffix=pieces, typed=()))
        assert reply.id == 1 and words in reply.error
    assert not box.heard


def test_memory_is_bounded_and_keeps_what_is_in_use():
    memory, texts = TextCache(10_000), [f"{number:1000}" for number in range(100)]
    for text in texts:
        memory.remember(text)
        assert memory.recall(hash_of(texts[0])) == texts[0]
    assert [text for text in texts if memory.recall(hash_of(text))] == [texts[0], *texts[-7:]]


TEXTS = st.lists(st.sampled_from([CODE[:700], "x" * 900, "漢😀" * 40, "\n", "\r\n", "\f", "é", ""]), max_size=5).map(
    "".join
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(TEXTS, TEXTS, TEXTS), max_size=5), st.booleans())
def test_any_series_of_requests_arrives_whole_with_one_miss_at_most(series, is_forgetful):
    packer, memory = Packer(), TextCache(2**20)
    for first, second, third in series:
        sent = request(files=(ContextFile("b", third),), prefix=(first, second), suffix=third + first, typed=second)
        try:
            arrived = unpack(decode_request(encode(packer.pack(sent))), memory)
        except WireError as error:
            assert error.code == "missing"
            assert is_forgetful
            packer.forget()
            arrived = unpack(decode_request(encode(packer.pack(sent))), memory)
        assert arrived == sent
        if is_forgetful:
            memory = TextCache(2**20)

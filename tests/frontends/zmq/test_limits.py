"""Sizes, nesting, rates, connections and fuzzed messages, against a listener of the test's own."""

import asyncio
import contextlib
import fcntl
import math
import random
import resource
import socket
import sys
import time

import msgspec
import pytest
import zmq

from bench.harness.relay import Relay
from kogd.config.settings import address_of
from kogd.frontends.http.limits import Limits
from kogd.frontends.zmq import listener
from kogd.frontends.zmq import router_socket as door
from kogd.processes import allow_open_files
from kogd.worker.link import DaemonLink
from kogd_comm.wire.client import DaemonError
from kogd_comm.wire.codec import MAX_MESSAGE_BYTES, MAX_NESTING, decode_reply, encode
from kogd_comm.wire.messages import MAX_PARTS, Cancel, Chat, Chunk, Failed, Hello, Promote, Report, Status
from kogd_comm.wire.packing import Packer
from kogd_comm.wire.worker_messages import Interrupt, framed
from tests.daemon.harness import PATIENCE_S, collect, request
from tests.frontends.zmq.harness import NEVER_ENDS, ask, until, with_box


def nested(depth):
    return {"role": "user", "content": nested(depth - 1)} if depth else ""


@with_box
async def test_a_value_out_of_range_is_refused_by_name(box):
    dealer = box.dealer(box.keys("ann"))
    for name, values in {
        "max_tokens": [-1, 2**40],
        "temperature": [-0.1, math.nan, math.inf],
        "top_p": [0.0, 1.5, math.nan],
        "top_k": [-1, 2**63],
        "min_indent": [-1],
        "priority": ["urgent"],
        "prefix": [("",) * (MAX_PARTS + 1)],
    }.items():
        for value in values:
            reply = await ask(dealer, request(id=4, **{name: value}))
            assert (reply.id, reply.code) == (4, "invalid") and name in reply.error
    for turn in (nested(MAX_NESTING), {"content": b"bytes"}, {"content": {1: 2}}, {"content": [0] * 2**16}):
        assert "JSON" in (await ask(dealer, Chat(id=4, turns=(turn,)))).error
    assert (await ask(dealer, msgspec.msgpack.encode(request(suffix="x" * MAX_MESSAGE_BYTES)))).code == "too_long"
    assert not box.heard
    assert isinstance(await ask(dealer, Chat(id=4, turns=(nested(MAX_NESTING - 1),))), Chunk)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a connection's bytes")
@pytest.mark.parametrize("frames", [[2 * MAX_MESSAGE_BYTES], [2**16] * 400], ids=["one frame", "many frames"])
@with_box
async def test_an_oversize_message_cuts_its_connection_before_it_is_all_there(box, frames, monkeypatch):
    monkeypatch.setattr(door, "MAX_BACKLOG_BYTES", 2**18)
    with contextlib.closing(Relay(box.port, round_trip_s=0, bits_per_s=2e7)) as relay:
        dealer = box.dealer(box.keys("ann"), await relay.start())
        await ask(dealer, Status())
        await dealer.send_multipart([bytes(size) for size in frames])
        await until(lambda: box.gone)
    assert len(box.heard) == 1


@with_box
async def test_past_the_rate_a_user_can_only_cancel_and_others_go_on(box, monkeypatch):
    monkeypatch.setattr(listener, "BURST_MESSAGES", 10)
    monkeypatch.setattr(listener, "MESSAGES_PER_S", 0.001)
    monkeypatch.setattr(listener, "MESSAGES_PER_READING_S", 0)
    first, second = box.dealer(box.keys("ann")), box.dealer(box.keys("ann"))
    replies = [await ask(dealer, Status(id=1)) for dealer in (first, second) * 6]
    assert [type(reply) for reply in replies] == [Report] * 10 + [Failed] * 2
    await first.send(encode(Cancel(id=2**63)))
    reply = await ask(first, request(id=8))
    assert (reply.id, reply.code) == (8, "busy") and box.heard[-1][1] == Cancel(id=2**63)
    assert (await box.client(box.keys("bob")).status()).ready


@with_box
async def test_messages_that_are_slow_to_read_count_for_more(box, monkeypatch):
    monkeypatch.setattr(listener, "MESSAGES_PER_S", 0.001)
    dealer, crumbs = box.dealer(box.keys("ann")), encode(Chat(id=1, turns=({"content": [{}] * 16_000},)))
    for _ in range(900):  # by their size alone, a burst could have 1,000
        if isinstance(reply := await ask(dealer, crumbs), Failed):
            break
        await dealer.recv()
    assert reply.code == "busy"


@with_box
async def test_a_backlog_leaves_the_loop_its_turns(box):
    dealer = box.dealer(None, address_of(box.settings.socket), sndhwm=0, rcvhwm=0)
    await ask(dealer, Status())
    for _ in range(2000):  # the loop gets no turn meanwhile
        dealer.send(encode(Status()))
    time.sleep(0.1)
    while (before := len(box.heard)) <= 2000:
        await asyncio.sleep(0)
        assert len(box.heard) - before <= 128


@with_box
async def test_a_client_that_falls_silent_just_after_a_request_is_dropped(box, monkeypatch):
    monkeypatch.setattr(door, "_SILENCE_MS", 600)
    box.restart()
    with contextlib.closing(Relay(box.port, round_trip_s=0)) as relay:
        client = box.client(box.keys("ann"), await relay.start(), silence_timeout_s=2)
        while not box.heard:  # a busy machine can seem silent too soon
            with contextlib.suppress(DaemonError):
                await client.status()
        relay.freeze()
        await until(lambda: box.gone)


@with_box
async def test_where_ends_go_unseen_as_on_macos_a_client_in_use_is_not_forgotten(box, monkeypatch):
    monkeypatch.setattr(zmq, "SRCFD", -1)  # which raises, as it does there for an ipc socket
    monkeypatch.setattr(door, "MAX_CONNECTIONS", 4)
    editor = box.client(None, address := address_of(box.settings.socket))
    for _ in range(10):
        await editor.status()
        with contextlib.closing(box.client(None, address)) as visitor:
            await visitor.status()
    await until(lambda: len(box.gone) >= 7)
    assert box.heard[0][0].connection.descriptor is None and box.heard[0][0] not in box.gone


@with_box
async def test_connections_are_limited_for_each_user_and_in_all(box, monkeypatch):
    monkeypatch.setattr(listener, "MAX_USER_CONNECTIONS", 2)
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 3)
    ann, bob = [[box.client(box.keys(user)) for _ in range(3)] for user in ("ann", "bob")]
    for client in (*ann[:2], bob[0]):
        await client.status()
    for client, words in [(ann[2], "you have 2 connections"), (bob[1], "the daemon has 3 connections")]:
        with pytest.raises(DaemonError, match=words):
            await client.status()
    assert (await box.client(None, address_of(box.settings.socket)).status()).ready
    ann[0].close()
    await until(lambda: box.gone)
    assert (await ann[2].status()).ready


@with_box
async def test_every_allowed_connection_has_a_descriptor_under_the_usual_limit(box):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    box.cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    box.restart()
    allowed = door.MAX_CONNECTIONS + door.MAX_UNIDENTIFIED_CONNECTIONS + Limits().connections
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 2 * allowed


def test_a_worker_takes_orders_through_a_high_descriptor():
    allow_open_files(listener.OPEN_FILES)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        link = DaemonLink(fcntl.fcntl(theirs, fcntl.F_DUPFD, 1024))
        with link._socket:
            assert not link.has_command()
            ours.sendall(framed(Interrupt(number=3)))
            assert link.has_command() and link.receive() == Interrupt(number=3)


@with_box
async def test_idle_strangers_make_room_for_a_user(box, monkeypatch):
    monkeypatch.setattr(door, "MAX_UNIDENTIFIED_CONNECTIONS", 4)
    monkeypatch.setattr(door, "_HANDSHAKE_MS", 10**6)
    box.restart()
    strangers = [await asyncio.open_connection("127.0.0.1", box.port) for _ in range(10)]
    assert (await box.client(box.keys("ann")).status()).ready
    for reader, _ in strangers[:6]:
        await reader.read()  # returns when the daemon hangs up
    for _, writer in strangers:
        writer.close()


@pytest.mark.parametrize("is_remote", [True, False])
@with_box
async def test_a_client_that_stops_reading_is_dropped_and_told_so(box, is_remote, monkeypatch):
    monkeypatch.setattr(door, "_UNREAD_REPLIES", 10)
    box.restart()
    place = (box.keys("ann"), None) if is_remote else (None, address_of(box.settings.socket))
    dealer = box.dealer(*place, rcvhwm=1)
    await ask(dealer, request(seed=NEVER_ENDS))
    monitor = box.cleanup.enter_context(dealer.get_monitor_socket(zmq.EVENT_DISCONNECTED))
    while box.listener.send(box.heard[0][0], Chunk(text="x" * 10_000)):
        pass
    await until(lambda: box.gone)
    while not await monitor.poll(1):
        if await dealer.poll(0):
            await dealer.recv()
    dealer.disable_monitor()


@pytest.mark.parametrize("is_remote", [True, False])
@with_box
async def test_a_client_that_dies_in_a_burst_does_not_take_a_busy_daemon_with_it(box, is_remote):
    place = (box.keys("ann"), None) if is_remote else (None, address_of(box.settings.socket))
    for visits in range(1, 9):
        dealer = box.dealer(*place, heartbeat_ivl=1, heartbeat_timeout=60_000)
        await ask(dealer, Status())
        for _ in range(20):  # the loop gets no turn meanwhile, so the messages pile up, with heartbeats among them
            for _ in range(5):
                dealer.send(encode(Status()))
            time.sleep(0.001)
        dealer.close()
        time.sleep(0.02)
        await until(lambda visits=visits: len(box.gone) == visits)


@with_box
async def test_a_client_that_dies_behind_thousands_of_unread_messages_harms_nobody(box):
    """In ZeroMQ's own framing, so that a heartbeat surely follows the message at which a queue would fill."""
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"NULL".ljust(52, b"\0")
    ready, heartbeat = b"\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06DEALER", b"\x04\x07\x04PING\0\0"
    message = bytes([0, len(cancel := encode(Cancel()))]) + cancel
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(box.settings.socket))
        client.setblocking(False)
        client.sendall(greeting + ready)
        answer = b""
        while b"READY" not in answer:
            answer += await asyncio.get_running_loop().sock_recv(client, 256)
        client.sendall(message)
        await until(lambda: box.heard)
        client.settimeout(PATIENCE_S)
        client.sendall(message * 4000 + (message + heartbeat) * 200)  # the loop gets no turn meanwhile
        time.sleep(0.05)
    time.sleep(0.05)
    await until(lambda: box.gone)
    assert (await box.client(None, address_of(box.settings.socket)).status()).ready


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a connection's bytes")
@with_box
async def test_a_flood_that_outruns_the_daemon_is_cut_off(box, monkeypatch):
    monkeypatch.setattr(door, "MAX_BACKLOG_BYTES", 2**16)
    monkeypatch.setattr("kogd_comm.wire.channel._MESSAGES_PER_ITERATION", 1)
    steady, flooder = box.client(box.keys("ann")), box.dealer(box.keys("bob"))
    await ask(flooder, Status())
    while not box.gone:
        for _ in range(200):
            if await flooder.poll(0, zmq.POLLOUT):
                await flooder.send(encode(Cancel()))
        assert (await steady.status()).ready
    assert [peer.user for peer in box.gone] == ["bob"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a connection's bytes")
@pytest.mark.parametrize(
    "frames",
    [[encode(Cancel())], [encode(request(suffix="x" * 2**16))], [bytes(2**12)] * 100],
    ids=["small messages", "large messages", "many frames"],
)
@with_box
async def test_a_flood_of_the_private_socket_is_cut_off_and_others_go_on(box, monkeypatch, frames):
    monkeypatch.setattr(door, "MAX_PRIVATE_BACKLOG_BYTES", 2**20)
    monkeypatch.setattr("kogd_comm.wire.channel._MESSAGES_PER_ITERATION", 1)
    private = f"ipc://{box.settings.socket}"
    steady, flooder = box.client(None, private), box.dealer(None, private, sndhwm=0)
    await ask(flooder, Status())
    (flooding_peer, _), count = box.heard[0], 2**22 // (sum(map(len, frames)) + 128)
    for _ in range(count):
        await flooder.send_multipart(frames)
    time.sleep(0.2)  # the daemon is busy meanwhile
    await until(lambda: box.gone)
    assert box.gone == [flooding_peer] and len(box.heard) < count
    assert (await steady.status()).ready and (await box.client(None, private).status()).ready


@with_box
async def test_a_client_that_awaits_its_replies_may_send_the_private_socket_any_amount(box, monkeypatch):
    monkeypatch.setattr(door, "MAX_PRIVATE_BACKLOG_BYTES", 2**20)
    monkeypatch.setattr(listener, "_WATCH_INTERVAL_S", 0.001)
    monkeypatch.setattr("kogd.frontends.zmq.descriptors._COUNTDOWN_START", 2**22)
    box.restart()
    client = box.client(None, f"ipc://{box.settings.socket}")
    for _ in range(50):
        assert await box.echoes(client, request(suffix="x" * 2**18))
    assert not box.gone


ODD_VALUES = [None, True, -1, 2**64 - 1, -(2**63), math.nan, "", "\0\n" * 300, b"\xff", [], [[]], {}, {1: 2}, [2**40]]


def mutated(chooser, value):
    """`value` with one thing, at any depth, replaced or left out."""
    if not (value and isinstance(value, dict | list | tuple)) or chooser.random() < 0.1:
        return chooser.choice(ODD_VALUES)
    copy = dict(value) if isinstance(value, dict) else list(value)
    place = chooser.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[place] = mutated(chooser, copy[place])
    if chooser.random() < 0.1:
        del copy[place]
    return copy


@with_box
async def test_fuzzed_messages_are_each_handed_on_or_refused_in_one_line(box, monkeypatch):
    monkeypatch.setattr(listener, "MESSAGES_PER_S", 10**9)
    chooser, dealer = random.Random(6), box.dealer(box.keys("ann"))
    long = request(prefix=("line\n" * 30,) * 2)
    samples = [Hello(), Cancel(), Promote(), long, Packer().pack(long), Chat(turns=(nested(2),), tools=({"a": [1]},))]
    refusals = 0
    for _ in range(30):
        for _ in range(100):
            sample = chooser.choice(samples)
            frame = bytearray(encode(sample))
            match chooser.randrange(4):
                case 0:
                    frame[chooser.randrange(len(frame))] = chooser.randrange(256)
                case 1:
                    frame[chooser.randrange(len(frame)) :] = chooser.randbytes(chooser.randrange(9))
                case _:
                    frame = msgspec.msgpack.encode(mutated(chooser, msgspec.to_builtins(sample)))
            await dealer.send(bytes(frame))
        await dealer.send(encode(Status(id=123_456)))
        while not isinstance(reply := decode_reply(await dealer.recv()), Report):
            if isinstance(reply, Failed):
                refusals += 1
                assert reply.code and reply.error.isprintable() and len(reply.error) < 300
    assert refusals + len(box.heard) == 30 * 101 and 500 < refusals < 2900 and not box.gone


@with_box
async def test_noise_in_place_of_a_handshake_harms_nobody(box):
    chooser, client = random.Random(6), box.client(box.keys("ann"))
    await client.status()
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"CURVE".ljust(52, b"\0")
    for number in range(60):
        with socket.create_connection(("127.0.0.1", box.port)) as stranger:
            opening = (b"", greeting[: chooser.randrange(64)], greeting, greeting + b"\x04\xc8\x05HELLO\x01\x00")
            stranger.sendall(opening[number % 4] + chooser.randbytes(chooser.randrange(300)))
            assert (await collect(client, request()))[0] == "y"
    assert {peer.user for peer, _ in box.heard} == {"ann"} and not box.gone

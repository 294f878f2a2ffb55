"""One warm daemon, given good and bad messages. Each test ends by checking that it still serves."""

import os
import random
import signal
import stat
from pathlib import Path
from socket import AF_UNIX

import msgspec
import psutil
import pytest
import zmq

from kogd_comm.wire.client import DaemonClient, DaemonError, DaemonLostError
from kogd_comm.wire.codec import MAX_MESSAGE_BYTES, decode_reply, encode
from kogd_comm.wire.messages import Cancel, Chunk, Failed, Finished, Hello, Report, Status
from kogd_kernels.layout import MAX_ROWS
from tests.daemon.harness import PATIENCE_S, Kogd, collect, error_line, eventually, request
from tests.daemon.team import ENDLESS, Stream, until


@pytest.fixture(scope="module")
def warm(request, backend, tmp_path_factory, tiny_model):
    if backend == "torch":
        yield request.getfixturevalue("warm")  # the session's
        return
    runner = Kogd(tmp_path_factory.mktemp(backend), KOGD_BACKEND=backend)
    runner.start("serve", "--model", tiny_model)
    runner.wait_for("ready")
    yield runner
    runner.close()


@pytest.fixture(autouse=True)
def still_serves(warm):
    pid = warm.report().pid
    yield
    text, finished = warm.complete()
    assert text and finished.reason == "length"
    assert (warm.report().pid, warm.report().active_requests) == (pid, 0)


@pytest.fixture
def dealer(warm):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, PATIENCE_S * 1000
        socket.connect(warm.address)
        yield socket


def endings(dealer, count):
    replies = (decode_reply(frame) for frame in iter(dealer.recv, None))
    last_replies = (reply for reply in replies if not isinstance(reply, Chunk))
    return [next(last_replies) for _ in range(count)]


def test_a_keystroke_reuses_the_prompt(warm, real_source):
    fields = {"prefix": (real_source[:3000] + "\n",), "suffix": real_source[3000:3500]}
    _, cold = warm.complete(typed="total = fir", **fields)
    _, again = warm.complete(typed="total = firs", **fields)
    assert cold.cached_tokens < 10 and again.cached_tokens > again.prompt_tokens - 4 > 1000
    assert again.output_tokens == 8


def test_status(warm, backend, tiny_model):
    status = warm.json("status")
    assert (status["ready"], status["model"], status["backend"]) == (True, str(tiny_model), backend)
    assert psutil.Process(status["worker_pid"]).ppid() == status["pid"]
    shown = warm.run("status").stdout
    assert f"pid {status['pid']}" in shown and ("Q8_0" in shown if backend == "llama" else "\nweights" not in shown)


@pytest.mark.skipif(not psutil.LINUX, reason="reads memory maps")
def test_only_the_worker_holds_torch(warm, backend):
    def holds_torch(pid):
        return any("libtorch" in region.path for region in psutil.Process(pid).memory_maps())

    assert holds_torch(warm.report().worker_pid) == (backend == "torch") and not holds_torch(warm.report().pid)


def test_the_worker_has_no_socket_but_its_link_to_the_daemon(warm):
    assert warm.complete()[0]
    sockets = psutil.Process(warm.report().worker_pid).net_connections("all")
    assert [(each.family, each.laddr) for each in sockets] == [(AF_UNIX, "")]


def test_the_socket_is_private(warm):
    socket = Path(warm.address.removeprefix("ipc://"))
    assert [stat.S_IMODE(path.stat().st_mode) for path in (socket.parent, socket)] == [0o700, 0o600]


def test_a_second_daemon_is_refused(warm):
    assert f"pid {warm.report().pid}" in error_line(warm.run("serve"))


def test_connect_reaches_a_daemon_from_another_home(warm, kogd, place):
    assert kogd.json("complete", place, KOGD_CONNECT=warm.address)["document"].startswith("total = 1\nresult = total")
    assert kogd.report() is None


def test_cancelling_ends_running_and_queued_requests_once(dealer):
    *running, queued, following = range(1, MAX_ROWS + 3)
    for request_id in (*running, queued):
        dealer.send(encode(request(id=request_id, max_tokens=ENDLESS)))
    dealer.recv()
    for request_id in (queued, *running, 1, 99):
        dealer.send(encode(Cancel(id=request_id)))
    dealer.send(encode(request(id=following)))
    first, *others, last = endings(dealer, following)
    assert (first.id, first.reason, first.output_tokens) == (queued, "cancelled", 0)
    assert [(each.id, each.reason) for each in others] == [(request_id, "cancelled") for request_id in running]
    assert (last.id, last.reason, last.output_tokens) == (following, "length", 8)


def test_one_client_cannot_cancel_anothers_request(warm, dealer):
    dealer.send(encode(request(id=1, max_tokens=ENDLESS)))
    dealer.recv()
    with dealer.context.socket(zmq.DEALER) as other:
        other.connect(warm.address)
        other.send(encode(Cancel(id=1)))
        other.send(encode(Status(id=2)))
        assert decode_reply(other.recv()).active_requests == 1
    dealer.close()
    eventually(lambda: warm.report().active_requests == 0)


@pytest.mark.parametrize(
    ("frames", "request_id", "words"),
    [
        ([b""], 0, "malformed"),
        ([b"GET / HTTP/1.1\r\n"], 0, "malformed"),
        ([encode(Hello()), b"more"], 0, "one frame"),
        ([encode(request(id=5))[:-3]], 0, "malformed"),
        ([msgspec.msgpack.encode({"type": "Shout\n" * 999, "id": 5})], 5, "malformed"),
        ([msgspec.msgpack.encode({"type": "Complete", "id": 5, "path": 1})], 5, "path"),
        ([b"\x82\xa4type\xa5Hello\xa1x" + b"\x91" * 100_000 + b"\xc0"], 0, "malformed"),
        ([encode(Hello(id=5, version=2))], 5, "version 2"),
        ([msgspec.msgpack.encode({"type": "Refactor", "id": 5, "version": 7})], 5, "version 7"),
        ([msgspec.msgpack.encode(request(id=5, suffix="x" * MAX_MESSAGE_BYTES))], 5, "over the limit"),
        ([encode(request(id=5, max_tokens=-1))], 5, "max_tokens"),
        ([encode(request(id=5, temperature=float("nan")))], 5, "temperature"),
        ([encode(request(id=5, top_p=2.0))], 5, "top_p"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_gets_one_line(dealer, frames, request_id, words):
    dealer.send_multipart(frames)
    reply = decode_reply(dealer.recv())
    assert isinstance(reply, Failed) and reply.id == request_id
    assert words in reply.error and "\n" not in reply.error and len(reply.error) < 300


def test_any_version_may_ask_for_status(dealer):
    dealer.send(encode(Status(id=1, version=99)))
    assert isinstance(decode_reply(dealer.recv()), Report)


def test_damaged_messages_each_get_an_answer_and_spare_the_worker(warm, dealer):
    worker_pid = warm.report().worker_pid
    chooser = random.Random(0)
    extremes = request(id=1, max_tokens=2, temperature=1e-300, top_k=2**64 - 1, top_p=1e-300, seed=2**64 - 1)
    dealer.send(encode(extremes))
    assert isinstance(endings(dealer, 1)[0], Finished | Failed)
    for _ in range(150):
        frame = bytearray(encode(request(id=1, max_tokens=2, temperature=0.5)))
        for _ in range(chooser.randrange(1, 3)):
            frame[chooser.randrange(len(frame))] = chooser.randrange(256)
        dealer.send(frame)
        assert isinstance(endings(dealer, 1)[0], Finished | Failed)
    assert warm.report().worker_pid == worker_pid


def test_a_frozen_daemon_does_not_hang_its_client(warm):
    pid = warm.report().pid

    async def freeze(client):
        await client.status()
        os.kill(pid, signal.SIGSTOP)
        with pytest.raises(DaemonLostError):
            await collect(client, request())

    try:
        warm.talk(freeze, silence_timeout_s=1.0)
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_killed_worker_fails_its_requests_and_is_replaced(warm):
    async def kill(client: DaemonClient):
        running = [await Stream(client, max_tokens=ENDLESS).started() for _ in range(MAX_ROWS)]
        queued = Stream(client)
        report = await until(client, lambda report: report.activity["waiting_requests"])
        os.kill(report.worker_pid, signal.SIGKILL)
        for stream in running:
            with pytest.raises(DaemonError, match=r"the worker died .* ask again"):
                await stream.task
        assert (await queued.task).reason == "length"
        assert (await client.status()).worker_pid != report.worker_pid

    warm.talk(kill)

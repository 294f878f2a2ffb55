"""Bad input: sizes, times, rates and connections, and seeded fuzzing."""

import asyncio
import contextlib
import gc
import json
import random
import socket
import tracemalloc

import pytest
from uvicorn.protocols.http.h11_impl import H11Protocol

from kogd.errors import KogdError
from kogd.frontends.http import serving_http
from kogd.frontends.http.bodies import decode_json
from kogd.frontends.http.limits import (
    MAX_BODY_BYTES,
    MAX_HEADER_BYTES,
    MAX_JSON_DEPTH,
    MAX_JSON_VALUES,
    MAX_PIPELINED_BYTES,
)
from tests.daemon.harness import eventually
from tests.frontends.http.llama_vim import COMPLETION
from tests.frontends.http.scripted import HANG, raw_post, refusal, status_of
from tests.frontends.http.test_chat import TOOLS, tagged

COMPLETIONS = "/v1/completions"
HEAD = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"


def wait_until_closed(connection):
    """Raises `TimeoutError` if it stays open."""
    with contextlib.suppress(ConnectionError):
        while connection.recv(2**20):
            pass


def test_a_large_body_is_refused_before_it_is_sent(server):
    with server.raw(HEAD + b"Content-Length: %d\r\n\r\n" % (MAX_BODY_BYTES + 1)) as connection:
        assert status_of(connection) == 413
    undeclared = server.client.post(COMPLETIONS, content=iter([b" " * 2**20] * 9))
    assert refusal(undeclared, 413)["code"] == "request_entity_too_large"
    assert server.client.post(COMPLETIONS, content=b'{"prompt": "x"}'.ljust(MAX_BODY_BYTES)).status_code == 200


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b"[1]", "not a JSON object"),
        (b'{"prompt": "\xe9"}', "UTF-8"),
        ('{"prompt": "x"}'.encode("utf-16"), "UTF-8"),
        (b'{"prompt": "\\ud800"}', "not valid JSON"),
        (b'{"prompt": "x", "seed": ' + b"9" * 5000 + b"}", "not valid JSON"),
        (b'{"prompt": "x", "extra": ' + b"[" * MAX_JSON_DEPTH + b"]" * MAX_JSON_DEPTH + b"}", "nested"),
        (b'{"prompt": [' + b"1," * MAX_JSON_VALUES + b"1]}", "values"),
    ],
    ids=range(8),
)
def test_a_faulty_body_is_explained(server, body, cause):
    assert cause in refusal(server.client.post(COMPLETIONS, content=body), 400)["message"]


def test_brackets_in_text_and_a_byte_order_mark_are_no_fault(server):
    prompt = '\\"[{,' * MAX_JSON_VALUES + "\\"
    body = json.dumps({"prompt": prompt, "user": "[" * 100}).encode("utf-8-sig")
    assert server.client.post(COMPLETIONS, content=body).status_code == 200
    assert server.service.jobs[0].request.prompt == prompt


@pytest.mark.parametrize("unit", [b"[", b"[],", b"{},", b'"', b'"[]', b'\\"', b"]"])
def test_refusing_a_body_takes_bounded_memory(unit):
    body = b"[" + unit * (MAX_BODY_BYTES // len(unit))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError):
            decode_json(body)
        assert tracemalloc.get_traced_memory()[1] < 6 * MAX_BODY_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (HEAD + b"X: " + b"a" * 2 * MAX_HEADER_BYTES, 431),
        (HEAD + b"X: " + b"a" * MAX_HEADER_BYTES + b"\r\n\r\n", 431),
        (HEAD + b"Content-Length: many\r\n\r\n", 400),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\nnot a size\r\n", 400),
        (HEAD + b"Content-Encoding: gzip\r\n\r\n", 415),
        (b"\x16\x03\x01\x02\x00", 400),
    ],
    ids=range(6),
)
def test_faulty_http_gets_a_4xx(server, data, status):
    with server.raw(data) as connection:
        assert status_of(connection) == status


def test_slow_senders_run_out_of_time_and_slow_models_do_not(own_server):
    server = own_server(header_timeout_s=0.5, body_timeout_s=0.5)
    server.service.script = [HANG]
    with (
        server.raw(raw_post(prompt="x")) as patient,
        server.raw() as silent,
        server.raw(HEAD) as in_headers,
        server.raw(raw_post(prompt="x")[:-1]) as in_body,
    ):
        assert (status_of(in_headers), status_of(in_body), silent.recv(1)) == (408, 408, b"")
        server.play(eventually(lambda: server.service.jobs)[0], "a")
        assert status_of(patient) == 200
        patient.sendall(HEAD)  # the clock runs for later requests too
        assert b" 408 " in b"".join(iter(lambda: patient.recv(2**16), b""))


def test_pipelined_requests_are_answered_but_not_hoarded(own_server):
    server = own_server()

    def answer_soon():
        server.loop.call_later(0.01, lambda: server.service.jobs[-1].play(["a"]))

    server.service.script = [answer_soon, HANG]
    request = raw_post(prompt="x")
    with server.raw(request * 3) as connection:
        received = b""
        while received.count(b"HTTP/1.1 200") < 3:
            received += (more := connection.recv(2**16))
            assert more
        with pytest.raises(ConnectionError):
            connection.sendall(request * (32 * MAX_PIPELINED_BYTES // len(request)))
    assert len(server.service.jobs) < 1000


def test_a_connection_that_is_reset_leaves_nothing_behind(own_server):
    server = own_server(idle_timeout_s=3600)

    def count_in_memory():
        gc.collect()
        return sum(H11Protocol in type(each).__mro__ and each.loop is server.loop for each in gc.get_objects())

    with server.raw(raw_post(prompt="x")) as connection:
        eventually(lambda: connection.recv(2**16, socket.MSG_PEEK).endswith(b"}"))  # closing on unread bytes resets
        assert count_in_memory() == 1
    eventually(lambda: not count_in_memory())


@pytest.mark.parametrize("limit", ["connections", "connections_per_address"])
def test_connections_are_limited(own_server, monkeypatch, limit):
    monkeypatch.setattr("kogd.frontends.http.server.is_loopback", lambda host: limit == "connections")
    server = own_server(**{limit: 3})
    with server.raw(), server.raw(), server.raw():
        assert "connections" in refusal(server.client.get("/health"), 429)["message"]
    eventually(lambda: server.client.get("/health").status_code == 200)


@pytest.mark.parametrize(
    "limits", [{"open_requests": 2}, {"open_body_bytes": 40}, {"request_burst": 2, "requests_per_s": 1e-6}]
)
def test_one_users_excess_is_refused_and_costs_others_nothing(own_server, limits):
    server = own_server(**limits)
    ann, bob = server.keys.add_token("ann"), server.keys.add_token("bob")

    def status(token):
        with server.raw(raw_post(token=token, prompt="x")) as connection:
            return status_of(connection)

    server.service.script = [HANG]
    with server.raw(raw_post(token=ann, prompt="x")), server.raw(raw_post(token=ann, prompt="x")):
        eventually(lambda: len(server.service.jobs) == 2)
        server.service.script = ["a"]
        assert (status(ann), status(bob)) == (429, 200)
    if "request_burst" not in limits:
        eventually(lambda: status(ann) == 200)


@pytest.mark.parametrize("limits", [{"write_timeout_s": 600}, {"write_timeout_s": 0.1, "unread_bytes": 2**40}])
def test_a_reader_that_stalls_loses_its_work(own_server, limits):
    server = own_server(**limits)
    server.service.script = ["a", HANG]
    with server.raw(raw_post(prompt="x", stream=True, max_tokens=10**6)):
        job = eventually(lambda: server.service.jobs)[0]
        eventually(lambda: server.play(job, "a" * 2**20, HANG) or job.end)
        assert job.end == "cancelled"


def test_stopping_lets_an_ending_reply_leave_and_cancels_the_rest(own_server):
    server = own_server()
    server.service.script = [HANG]
    with server.raw(raw_post(prompt="x")) as ending:
        eventually(lambda: server.service.jobs)
        with server.raw(raw_post(prompt="x")) as stuck:
            eventually(lambda: len(server.service.jobs) == 2)
            server.play(server.service.jobs[0], "a")
            server.close()
            assert status_of(ending) == 200
            wait_until_closed(stuck)
    assert [job.end for job in server.service.jobs] == ["stop", "cancelled"]


def test_a_port_in_use_is_one_line(server):
    async def serve_again():
        async with serving_http(server.settings, server.service):
            pass

    with pytest.raises(KogdError, match=rf"127.0.0.1:{server.port} \(Address already in use\)"):
        asyncio.run(serve_again())


SHARED = {"model": "m", "stream": True, "stop": ["z"], "seed": 1, "n": 1, "top_k": 3, "top_p": 0.5, "temperature": 1}
SHARED |= {"max_tokens": 8, "stream_options": {"include_usage": True}, "logprobs": None, "response_format": None}
PAST_CALL = {"id": "1", "function": {"name": "edit", "arguments": "{}"}}
MESSAGES = [
    {"role": "user", "content": [{"type": "text", "text": "x"}]},
    {"role": "assistant", "tool_calls": [PAST_CALL]},
]
SEEDS = [
    (COMPLETIONS, SHARED | {"prompt": "x\ny", "suffix": "z"}),
    (COMPLETIONS, SHARED | {"prompt": [[1, 2], "x"], "stream": False}),
    ("/v1/chat/completions", SHARED | {"messages": MESSAGES, "tools": TOOLS, "tool_choice": "auto"}),
    ("/infill", SHARED | COMPLETION),
]
ODDITIES = [
    None,
    True,
    0,
    -1,
    2**31,
    2**63,
    10**400,
    1e308,
    -0.5,
    "",
    "1",
    "inf",
    "nan",
    "`",
    "\0\n",
    "é😀",
    [],
    [[]],
    {},
]
ODDITIES += [{"": None}, [None], " - at `$.", "a" * 300]


def mutated(value, generator):
    if not isinstance(value, dict | list) or not value or generator.random() < 0.1:
        return generator.choice(ODDITIES)
    copy = value.copy()
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key = generator.choices(keys, [len(repr(value[key])) + 10 for key in keys])[0]
    if generator.random() < 0.1:
        del copy[key]
    else:
        copy[key] = mutated(value[key], generator)
    return copy


def with_noise(data, generator):
    place = generator.randrange(len(data))
    return data[:place] + generator.randbytes(generator.randrange(3)) + data[place + generator.randrange(4) :]


def test_fuzzed_bodies_never_crash_or_hang(server, caplog):
    server.service.script = ["a\n", tagged(path=1, line=1, scale=1, tags=1, place=1, level=1)]
    generator, statuses = random.Random(6), []
    for _ in range(1000):
        path, fields = generator.choice(SEEDS)
        for _ in range(generator.randrange(1, 4)):
            fields = mutated(fields, generator)
        body = json.dumps(fields).encode()
        response = server.client.post(path, content=with_noise(body, generator) if generator.random() < 0.15 else body)
        statuses.append(response.status_code)
        if response.status_code != 200:
            refusal(response, 400)
    assert min(statuses.count(200), statuses.count(400)) > 100
    assert all(job.end for job in server.service.jobs) and "unexpected" not in caplog.text


def test_fuzzed_http_never_crashes_or_hangs(server, caplog):
    generator = random.Random(6)
    for _ in range(300):
        with server.raw(with_noise(raw_post(prompt="x") * 2, generator)) as connection:
            connection.shutdown(socket.SHUT_WR)
            with contextlib.suppress(ConnectionError):
                assert not connection.recv(10).startswith(b"HTTP/1.1 5")
    assert server.post(COMPLETIONS, prompt="x").status_code == 200
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []

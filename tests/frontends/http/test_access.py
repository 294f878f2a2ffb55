"""Tokens, Host and Origin."""

import pytest
from starlette.requests import Request

from kogd.daemon.service import OWNER
from kogd.errors import KogdError
from kogd.frontends.http.access import LOOPBACK_USER, AccessControl
from kogd.frontends.http.errors import ApiError
from kogd.keys import KeyStore
from kogd.keys.store import user_name
from kogd.keys.uses import last_use
from tests.daemon.harness import eventually
from tests.frontends.http.scripted import HANG, events_of, raw_post, refusal, status_of

GUARDED = ["/v1/models", "/v1/models/x", "/metrics", "/v1/completions", "/v1/chat/completions", "/infill"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def complete(server, headers=None):
    return server.post("/v1/completions", headers, prompt="x")


def test_until_a_key_exists_loopback_is_one_user_that_is_nobody_else(server):
    for headers in (None, bearer("anything"), {"Authorization": "Basic eDp5"}):
        assert complete(server, headers).status_code == 200
    assert {job.user for job in server.service.jobs} == {LOOPBACK_USER} != {OWNER}
    with pytest.raises(KogdError):
        user_name(LOOPBACK_USER)


def test_keys_take_effect_without_a_restart(own_server):
    server = own_server()
    assert complete(server).status_code == 200
    token = server.keys.add_token("ann")
    assert complete(server, {"Authorization": f"bearer  {token}"}).status_code == 200
    assert server.service.jobs[-1].user == "ann"
    server.keys.revoke("ann")
    for headers in (None, bearer("unlisted"), bearer(token), {"Authorization": b"Bearer \xff"}):
        for path in GUARDED:
            response = server.client.request("GET" if path in GUARDED[:3] else "POST", path, headers=headers)
            assert refusal(response, 401)["code"] == "invalid_api_key"
            assert response.headers["www-authenticate"] == "Bearer"
    assert len(server.service.jobs) == 2
    assert [server.client.get(path).status_code for path in ("/health", "/")] == [200, 200]


def test_a_metrics_token_opens_nothing_else_and_its_use_is_recorded(own_server):
    server = own_server()
    headers = bearer(server.keys.add_token("prometheus", metrics_only=True))
    for path in {*GUARDED, "/completion", "/metrics/", "/v1/models/../../metrics/x"} - {"/metrics"}:
        response = server.client.request("GET" if path in GUARDED[:3] else "POST", path, headers=headers)
        assert "for /metrics alone" in refusal(response, 403)["message"]
    assert server.client.get("/metrics", headers=headers).text == "kogd_requests_total 3\n"
    eventually(lambda: last_use(server.keys, server.keys.credentials()[0]))
    assert not server.service.jobs and server.keys.user_count() == 0


def test_revoking_ends_a_waiting_request_and_a_stream(own_server):
    server = own_server()
    token, other_token = server.keys.add_token("ann"), server.keys.add_token("bob")
    server.service.script = [HANG]
    with server.raw(raw_post(token=token, prompt="x")) as waiting:
        eventually(lambda: server.service.jobs)
        with server.raw(raw_post(token=other_token, prompt="x")) as other:
            eventually(lambda: len(server.service.jobs) == 2)
            server.service.script = ["a", HANG]
            fields = {"prompt": "x", "stream": True}
            with server.client.stream("POST", "/v1/completions", json=fields, headers=bearer(token)) as response:
                server.keys.revoke("ann")
                server.play(server.service.jobs[2], "withheld", HANG)
                response.read()
            assert status_of(waiting) == 401
            assert [job.end for job in server.service.jobs] == ["cancelled", None, "cancelled"]
            server.play(server.service.jobs[1], "b")
            assert status_of(other) == 200
    first, error, _ = events_of(response)
    assert (first["choices"][0]["text"], error["error"]["code"]) == ("a", "invalid_api_key")


@pytest.mark.parametrize("damage", [b"", b"{}", b"\xff{"])
def test_a_damaged_key_file_closes_the_door(own_server, caplog, damage):
    server = own_server()
    token = server.keys.add_token("ann")
    sound = server.keys.path.read_bytes()
    server.keys.path.write_bytes(damage)
    for headers in (None, bearer(token)):
        assert str(server.keys.path) in refusal(complete(server, headers), 503)["message"]
    assert str(server.keys.path) not in refusal(complete(server, {"X-Forwarded-For": "192.0.2.1"}), 503)["message"]
    assert server.client.get("/health").json() == {"status": "damaged_keys"}
    assert not server.service.jobs and server.keys.path.read_bytes() == damage
    assert caplog.text.count(str(server.keys.path)) == 1
    server.keys.path.write_bytes(sound)
    assert complete(server, bearer(token)).status_code == 200


@pytest.mark.parametrize(
    "headers", [{"X-Forwarded-For": "127.0.0.1"}, {"Forwarded": "for=192.0.2.1"}, {"Host": "192.0.2.7:8012"}]
)
def test_a_proxied_request_is_not_loopback(server, headers):
    refusal(complete(server, headers), 401)


def test_a_caller_beyond_loopback_needs_a_token_whatever_it_claims(tmp_path):
    access = AccessControl(KeyStore(tmp_path / "keys.json"), "0.0.0.0", ())

    def request(peer):
        return Request({"type": "http", "client": (peer, 1), "headers": [(b"host", b"localhost:8012")]})

    assert access.user_of(request("::1")) == LOOPBACK_USER
    with pytest.raises(ApiError, match="needs a token"):
        access.user_of(request("192.0.2.1"))


def test_named_hosts_are_served_and_always_need_a_token(own_server):
    server = own_server(hosts=("Kogd.Example",))
    refusal(complete(server), 401)  # a proxy may have rewritten the Host
    signed = bearer(server.keys.add_token("ann")) | {"Origin": "https://kogd.example"}
    assert complete(server, signed).status_code == 200
    assert complete(server, signed | {"Host": "kogd.example"}).status_code == 200
    refusal(complete(server, signed | {"Host": "kogd.example", "Origin": "https://kogd.example:8888"}), 403)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "127.0.0.1.other.example", "Origin": "http://127.0.0.1.other.example"},
        {"Host": "localhost@other.example"},
        {"Host": ""},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_other_sites_cannot_use_the_api(server, headers):
    for response in (complete(server, headers), server.client.options("/infill", headers=headers)):
        refusal(response, 403)
        assert "access-control-allow-origin" not in response.headers
    assert not server.service.jobs


@pytest.mark.parametrize("host", ["localhost:9000", "LOCALHOST.", "[::1]:8012", "0.0.0.0:8012"])
def test_our_own_pages_can(server, host):
    assert complete(server, {"Host": host, "Origin": f"http://{host}"}).status_code == 200
